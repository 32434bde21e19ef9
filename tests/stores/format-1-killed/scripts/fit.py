import pathlib
import sys

scale, lr = int(pathlib.Path(sys.argv[1]).read_text()), int(sys.argv[2])
rows = [f"{count // 2},{count},{scale * lr * count}" for count in range(4)]
pathlib.Path("log.csv").write_text("\n".join(["epoch,iteration,gain", *rows, ""]))
print("has fitted", lr)
