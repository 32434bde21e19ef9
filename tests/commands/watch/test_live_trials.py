"""What status, logs and export show of trials that have no result."""

import json
import os
import threading

import polars as pl
import pytest

from orchestrator.terminal import shown_lines
from tests.lab import wait_for

WORKLOAD = """
    import ctypes, os, time
    from orchestrator import workload

    @workload(eval_only=["target"])
    def train(trial, does: str, state: int = 7, target: int = 0):
        for step in range(99):
            trial.log(step=step, loss=1 / (step + 1))
        if does == "raise":
            raise RuntimeError("the last evaluation failed")
        time.sleep(1)
        for cell in trial.cells:
            trial.log(step=99, cell=cell, error=cell.target / 10)
        trial.log(step=99, loss=float("nan") if does == "grip" else 0.01)
        trial.log(phase="hot")
        print("before", does)
        if does == "crash":
            ctypes.string_at(0)
        if does == "grip":
            # Unlike CDLL, this keeps the interpreter's lock, so no thread of the worker runs.
            ctypes.PyDLL(None).open(b"pipe", os.O_RDONLY)
        while does == "wait":
            time.sleep(0.05)
        print("after", does)
"""
GRID = """
    workload: w.py:train
    params: {state: 8}
    axes: {does: [grip, wait, raise, crash, end], target: [1, 2]}
    grace: 1s
"""


def following(lab, *words):
    """The lines of `orch logs -f`, which grow as it prints them."""
    process, lines = lab.start("logs", "-f", *words), []
    reader = threading.Thread(target=lambda: lines.extend(map(str.rstrip, process.stdout)))
    reader.start()
    return lines, lambda: (reader.join(), process.wait())[1]


def running(lab):
    if not list(lab.folder.glob("results/grids/*.json")):
        return {}
    return {each["settings"].split()[0]: each["metrics"] for each in lab.status()["running_trials"]}


@pytest.mark.slow
def test_trials_are_seen_while_they_run_and_after_they_fail_or_stop(cluster_lab):
    lab = cluster_lab
    lab.write("w.py", WORKLOAD)
    lab.write("g.yaml", GRID)
    os.mkfifo(lab.folder / "pipe")
    submit = lab.start("submit", "g.yaml")
    wait_for(lambda: [m.get("phase") for m in running(lab).values()] == ["hot", "hot"])
    wait_for(lambda: (lab.status()["failed"], lab.status()["done"]) == (2, 1))
    assert running(lab)["does=grip"] == {
        "loss": "NaN",
        "error[target=1]": 0.1,
        "error[target=2]": 0.2,
        "phase": "hot",
    }
    json.loads(lab.read("status", "--json"), parse_constant=pytest.fail)
    assert "NaN" in lab.read("status") and "orch watch" not in lab.read("status")
    wait_for(lambda: ": running\nbefore grip" in lab.read("logs", "--where", "does=grip"))
    seen = lab.export("--steps", "--unfinished").filter(does="grip", target=2)
    assert set(seen["orch.state"]) == {"running"} and seen["step"].to_list() == list(range(100))

    lines, finish = following(lab)
    wait_for(lambda: "[does=wait seed=0] before wait" in lines)
    (lab.folder / "pipe").write_text("")
    wait_for(lambda: lab.status()["done"] == 2)
    lab.orch("stop")
    assert "orch watch g" in lab.finish(submit, 130).stderr
    assert finish() == 0
    assert [line for line in lines if line.startswith("[does=grip")] == [
        "[does=grip seed=0] before grip",
        "[does=grip seed=0] after grip",
    ]
    assert len([line for line in lines if line.startswith("==")]) == 2

    steps = lab.export("--steps", "--unfinished").filter(target=1)
    ends = steps.group_by("does", "orch.state").agg(pl.len(), pl.col("error").last())
    assert sorted(ends.rows()) == [
        ("crash", "failed", 100, 0.1),
        ("end", "done", 100, 0.1),
        ("grip", "done", 100, 0.1),
        ("raise", "failed", 99, None),
        ("wait", "stopped", 100, 0.1),
    ]
    assert set(steps["state"]) == {8}
    assert set(lab.export("--steps")["does"]) == {"end", "grip"}
    assert lab.export("--summary").filter(does="raise")["n"].sum() == 0
    assert len(list(lab.folder.glob("results/live/*"))) == 1


@pytest.mark.slow
def test_a_script_is_followed_and_what_it_logged_outlives_a_killed_submit(cluster_lab):
    lab = cluster_lab
    lab.write(
        "script.py",
        r"""
        import json, os, time
        with open(os.environ["ORCH_METRICS"], "a") as metrics:
            print(json.dumps({"step": 3, "acc": 0.5}), file=metrics)
        print("\r 1/9\r\x1b[32m 3/9 é\x1b[0m", end="")
        while not os.path.exists("go"):
            time.sleep(0.05)
        """,
    )
    lab.write("g.yaml", "command: python script.py\nseeds: 1")
    submit = lab.start("submit", "g.yaml")
    wait_for(lambda: running(lab) == {"seed=0": {"acc": 0.5}})
    lines, finish = following(lab, "--trial", lab.status()["running_trials"][0]["trial"][:6])
    wait_for(lambda: lines == [" 3/9 é"])
    submit.kill()
    assert finish() == 0
    assert ": cut off" in lab.read("logs")
    assert lab.export("--unfinished").select("step", "state", "acc").rows() == [(3, "stopped", 0.5)]

    lab.write("go", "")
    lab.orch("submit", "g.yaml")
    assert lab.export("--unfinished")["state"].to_list() == ["done"]
    assert not list(lab.folder.glob("results/live/*"))


@pytest.mark.parametrize(
    ("output", "lines"),
    [
        ("", []),
        ("a\r\n\nb", ["a", "", "b"]),
        ("\r1%\r2%\r\n", ["2%"]),
        ("\x1b[1mbold\x1b[0m \x1b]0;title\x07\n", ["bold \\x1b]0;title\\x07"]),
    ],
)
def test_output_is_shown_as_a_terminal_would_leave_it_and_commands_none(output, lines):
    assert shown_lines(output) == lines
