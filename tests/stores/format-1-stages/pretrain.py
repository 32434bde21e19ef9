import json
from pathlib import Path

HERE = Path(__file__).parent


def train(trial, width: int, lr: int, seed: int):
    scale = json.loads((HERE / "settings.json").read_text())["scale"]
    total = sum(map(int, (HERE / "numbers.txt").read_text().split()))
    trial.keep(width * scale + seed)
    (trial.dir / "notes.txt").write_text(f"lr {lr}")
    print("trained")
    return {"loss": total + abs(lr - 2)}
