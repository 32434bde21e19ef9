import sys

for step in (1, 2, 1):
    print("step", step, "loss", 3 * int(sys.argv[1]) * step)
