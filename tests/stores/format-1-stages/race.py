import os
import time


def train(trial, width: int = 3):
    if width != 3 and "HANG" in os.environ:
        time.sleep(600)
    for step in range(1, 10):
        trial.log(step=step, loss=width / step)
