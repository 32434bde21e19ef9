import sys

UNUSED = 1

for step in (1, 2, 1):
    print("step", step, "loss", 1 * int(sys.argv[1]) * step)
