from orchestrator import workload


@workload(eval_only=["target"])
def train(trial, size: int, kind: str = "é", target: float = 0.0):
    print("training", size)
    if size == 3:
        raise ValueError("three fails")
    weight = trial.kept() or size + trial.seed
    trial.keep(weight)
    for cell in trial.cells:
        for step in (1, 2):
            trial.log(step=step, cell=cell, error=weight / step + cell["target"], val=step)
    trial.points("cloud", x=[0, 1, 2], y=[0, 1, 0])
    return {"verdict": "fine"}
