# ruff: noqa: PTH110, PTH123
import os
import time


def train(trial, width: int = 5):
    for step in range(trial.restore() or 1, 10):
        with open("steps", "a") as log:
            print(width, step, file=log)
        trial.log(step=step, loss=abs(width - 1.8) + 1 / step)
        while width == 2 and step == 5 and not os.path.exists("go"):
            if trial.checkpoint_due:
                trial.save(step + 1)
            time.sleep(0.05)
