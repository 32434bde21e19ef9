import time
from pathlib import Path


def train(trial, rate: int):
    print("walking at", rate)
    notes = trial.dir / "notes.txt"
    with notes.open("a") as file:
        file.write(f"rate {rate}\n")
    for step in range(1, 4):
        trial.log(step=step, loss=rate * step + trial.seed)
        while rate == 2 and not Path(__file__).with_name("go").exists():
            time.sleep(0.1)
