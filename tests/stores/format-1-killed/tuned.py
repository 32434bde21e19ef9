from orchestrator import workload


@workload(prerequisites=lambda depth: {"base": {"depth": 0}} if depth else {})
def train(trial, depth: int):
    if depth == 0:
        return trial.keep(100)
    return {"score": trial.prerequisite("base") + depth}
