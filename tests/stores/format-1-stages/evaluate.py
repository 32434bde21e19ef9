from orchestrator import Examples


def evaluate(base, split: str):
    assert (base.dir / "notes.txt").read_text() == "lr 2"
    return {"accuracy": Examples([number < base.kept() for number in range(40)])}
