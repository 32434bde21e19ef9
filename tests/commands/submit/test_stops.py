"""Stops, signals and timeouts lose no work that could be kept, and name what they do lose."""

import contextlib
import signal
import subprocess

import psutil
import pytest

from orchestrator.grid.file.spec import Execution
from tests.lab import wait_for

pytestmark = pytest.mark.slow

SAVING = """
import os, subprocess, time
from pathlib import Path

def run(trial, kind: str):
    step = trial.restore() or 0
    with open("starts", "a") as starts:
        print(kind, min(step, 1), file=starts)
    Path(f"pid-{kind}").write_text(str(os.getpid()))
    while not Path("finish").exists():
        step += 1
        trial.progress(step, 10**6)
        time.sleep(0.02)
        if trial.checkpoint_due and kind != "deaf":
            Path("saving").touch()
            while kind == "slow" and not Path("saved").exists():
                time.sleep(0.02)
            trial.save(step)
"""


def start(lab, kinds, *words):
    lab.write("saving.py", SAVING)
    lab.write("grid.yaml", f"workload: saving.py:run\naxes: {{kind: [{', '.join(kinds)}]}}")
    submit = lab.start("submit", "grid.yaml", "--workers", len(kinds), *words)
    wait_for(lambda: all(lab.lines(f"pid-{kind}") for kind in kinds) or submit.poll() is not None)
    return submit


def checkpoints(lab):
    return list((lab.folder / "results/checkpoints").glob("*"))


def test_sigterm_to_every_process_at_once_leaves_a_checkpoint(lab):
    submit = start(lab, ["quick"], "--set", "grace=5m")
    family = psutil.Process(submit.pid).children(recursive=True)
    for process in [*family, psutil.Process(submit.pid)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    assert "missed" not in lab.finish(submit, 130).stderr
    assert (lab.status()["failed"], len(checkpoints(lab))) == (0, 1)
    assert not psutil.wait_procs(family, 60)[1]


def test_a_stop_waits_for_grace_and_names_the_trial_that_missed_it(cluster_lab):
    lab = cluster_lab
    submit = start(lab, ["deaf"], "--set", "grace=1s")
    submit.terminate()
    said = lab.finish(submit, 130).stderr
    assert "missed its checkpoint: it did not save within 1 s" in said and "`grace`" in said

    submit = start(lab, ["slow"], "--set", "grace=5m")
    submit.terminate()
    wait_for((lab.folder / "saving").exists)
    with pytest.raises(subprocess.TimeoutExpired):
        submit.wait(Execution.grace + 1)
    lab.write("saved", "")
    assert "missed" not in lab.finish(submit, 130).stderr
    assert len(checkpoints(lab)) == 1


def test_a_worker_that_alone_gets_sigterm_checkpoints_and_the_run_goes_on(cluster_lab):
    lab = cluster_lab
    submit = start(lab, ["quick"], "--set", "grace=5m")
    psutil.Process(int(lab.lines("pid-quick")[0])).terminate()
    wait_for(lambda: len(lab.lines("starts")) == 2)
    lab.write("finish", "")
    lab.finish(submit)
    assert lab.lines("starts") == ["quick 0", "quick 1"]


def test_a_trial_that_finishes_while_the_driver_is_paused_is_not_timed_out(cluster_lab):
    lab = cluster_lab
    lab.write(
        "pausing.py",
        """
        import os, signal
        from pathlib import Path

        def run(seed: int):
            os.kill(int(Path("driver").read_text()), signal.SIGSTOP)
            return 1
        """,
    )
    lab.write("grid.yaml", "workload: pausing.py:run\ntimeout: 2s")
    submit = lab.start("submit", "grid.yaml")
    lab.write("driver", str(submit.pid))
    driver = psutil.Process(submit.pid)
    wait_for(lambda: driver.status() == psutil.STATUS_STOPPED)
    with pytest.raises(psutil.TimeoutExpired):
        driver.wait(3)
    submit.send_signal(signal.SIGCONT)
    lab.finish(submit)
    assert lab.export()["value"].to_list() == [1]
