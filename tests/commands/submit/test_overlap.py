from orchestrator.store.runs.overlap import WORTH_SECONDS
from tests.lab import wait_for

SHARED = f"""
import os, time
from orchestrator import workload

@workload(prerequisites=lambda kind: {{"base": {{"kind": "base"}}}} if kind == "user" else {{}})
def run(trial, kind: str):
    with open("starts", "a") as starts:
        print(kind, trial.restore() or "new", file=starts)
    long_enough = time.monotonic() + (kind == "base") * {WORTH_SECONDS + 0.1}
    trial.save("resumed")
    while time.monotonic() < long_enough or not os.path.exists("go-" + kind):
        time.sleep(0.05)
    trial.keep(7)
    return trial.prerequisite("base") if kind == "user" else 0
"""


def test_overlapping_grids_train_a_trial_once_and_go_on_from_a_dead_rivals_checkpoint(cluster_lab):
    lab = cluster_lab
    lab.write("shared.py", SHARED)
    lab.write(
        "first.yaml", "workload: shared.py:run\naxes: {kind: [base, long]}\nkeep_models: true"
    )
    lab.write("second.yaml", "workload: shared.py:run\naxes: {kind: [long, own, user]}")
    lab.write("go-own", "")
    lab.write("go-user", "")
    first = lab.start("submit", "first.yaml", "--workers", 2)
    wait_for(lambda: len(list(lab.folder.glob("results/checkpoints/*"))) == 2)
    second = lab.start("submit", "second.yaml", "--workers", 1)
    wait_for(lambda: len(lab.lines("starts")) == 3)
    lab.write("go-base", "")
    wait_for(lambda: len(lab.lines("starts")) == 4 or second.poll() is not None)
    assert sorted(lab.lines("starts")) == ["base new", "long new", "own new", "user new"]

    first.kill()
    wait_for(lambda: len(lab.lines("starts")) == 5)
    lab.write("go-long", "")
    assert "Another submit is running some of the same trials" in lab.finish(second).stderr
    assert lab.lines("starts")[4:] == ["long resumed"]
    assert lab.export("second")["value"].to_list() == [0, 0, 7]
