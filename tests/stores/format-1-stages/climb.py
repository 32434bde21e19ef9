import os
import time


def train(trial, height: int):
    start = trial.restore() or 0
    with (trial.dir / "starts.txt").open("a") as file:
        print(start, file=file)
    for step in range(start, 3):
        trial.log(step=step, level=height + step)
        trial.save(step + 1)
        if (height, step) == (20, 1) and "HANG" in os.environ:
            time.sleep(600)
    return {"start": start}
