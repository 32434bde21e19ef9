import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import wait_for

COUNTING = """
import os, random, time

def run(trial, lr: float, steps: int):
    step, total, rng = trial.restore() or (0, 0.0, random.Random(trial.seed))
    with open("attempts", "a") as attempts:
        print(os.environ.get("SLURM_JOB_ID"), lr, step, file=attempts)
    while step < steps or os.path.exists("hold"):
        if step < steps:
            step, total = step + 1, total + lr * rng.random()
        time.sleep(0.1)
        if trial.checkpoint_due:
            trial.save((step, total, rng))
    return {"total": total}
"""


@pytest.fixture(scope="module")
def controller(shared, root):
    """A real Slurm of three nodes, in a network namespace: how to enter it, and its settings."""
    if shutil.which("slurmctld") is None:
        pytest.skip("needs Debian's slurmctld, slurmd, slurm-client and munge")
    held = [shared / "tools/slurm", "sh", "-c", "echo $$ $SLURM_CONF; exec cat"]
    with subprocess.Popen(held, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as slurm:
        pid, settings = slurm.stdout.readline().split()
        yield ["nsenter", "--target", pid, "--net"], settings


@pytest.fixture
def site(lab, controller):
    """A folder on the login node, with a workload that counts slowly and checkpoints."""
    lab.prefix, settings = controller
    lab.environment |= {
        "SLURM_CONF": settings,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    lab.write("count.py", COUNTING)
    lab.slurm = lambda *words: lab.finish(lab.start(command=list(map(str, words)))).stdout
    lab.queue = lambda *more: lab.slurm("squeue", "--noheader", "--format=%i", *more).split()
    yield lab
    lab.close()
    lab.slurm("scancel", "--user=root")
    wait_for(lambda: not lab.queue(), "the queue to empty")
