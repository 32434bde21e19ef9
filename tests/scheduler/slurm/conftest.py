import os
import pwd
import shutil
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.lab import Lab, wait_for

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


# Only the backfill scheduler shows the reason of a partition that does not fit, so it runs often.
PARTITIONS = """
SchedulerParameters=batch_sched_delay=0,sched_interval=600,bf_interval=1
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=hidden Nodes=ALL Hidden=YES MaxTime=30 DefMemPerCPU=2000
PartitionName=short Nodes=ALL MaxTime=1 DefMemPerCPU=2000 PriorityTier=0
PartitionName=spot Nodes=n1 MaxTime=30 DefMemPerCPU=2000 GraceTime=600
PartitionName=urgent Nodes=n1 MaxTime=30 DefMemPerCPU=2000 PriorityTier=3
"""

# In the site's own mount namespace, the folder $1 holds only its child $2 and is open to all.
OPEN_FOLDER = """
held=$(mktemp -d) && mount --rbind "$2" "$held" && mount -t tmpfs -o mode=755 none "$1" &&
mkdir "$2" && mount --move "$held" "$2" && rmdir "$held"
"""


def closed_folders():
    """The folders above Python and the checkout that only root may enter, each with its child."""
    needed = {Path(sys.base_prefix), Path(sys.prefix), Path(__file__).resolve().parent}
    children = {child for path in needed for child in (path, *path.parents)}
    return [(c.parent, c) for c in sorted(children) if not c.parent.stat().st_mode & stat.S_IXOTH]


@pytest.fixture(scope="module")
def controller(shared, root):
    """A real Slurm of three nodes, in namespaces of its own: how to enter, and its settings."""
    if shutil.which("slurmctld") is None:
        pytest.skip("needs Debian's slurmctld, slurmd, slurm-client and munge")
    held = ["unshare", "--mount", shared / "tools/slurm", "sh", "-c", "echo $$ $SLURM_CONF; cat"]
    with subprocess.Popen(
        held,
        env=os.environ | {"SLURM_EXTRA": PARTITIONS},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as slurm:
        pid, settings = slurm.stdout.readline().split()
        enter = ["nsenter", "--target", pid, "--net", "--mount"]
        Path(settings).parent.chmod(0o755)
        for parent, child in closed_folders():
            subprocess.run([*enter, "sh", "-c", OPEN_FOLDER, "sh", parent, child], check=True)
        yield enter, Path(settings)


@pytest.fixture
def site(controller):
    """An ordinary user's folder on the login node, since root sees what users do not.

    It holds a workload that counts slowly and checkpoints.
    """
    enter, settings = controller
    user = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, user.pw_uid, user.pw_gid)
        lab = Lab(Path(folder))
        lab.prefix = [*enter, f"--setuid={user.pw_uid}", f"--setgid={user.pw_gid}"]
        lab.prefix += ["env", f"--chdir={folder}", "--unset=RAY_AUTH_TOKEN_PATH"]
        lab.environment = {
            "HOME": folder,
            "ORCH_CACHE": f"{folder}/.cache",
            "SLURM_CONF": str(settings),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        }
        lab.write("count.py", COUNTING)
        lab.slurm = lambda *words: lab.finish(lab.start(command=list(map(str, words)))).stdout
        lab.queue = lambda *more: lab.slurm("squeue", "--all", "-h", "--format=%i", *more).split()
        lab.controller = psutil.Process(int((settings.parent / "controller.pid").read_text()))
        yield lab
        lab.controller.resume()
        lab.close()
        lab.slurm("scancel", f"--user={user.pw_name}")
        wait_for(lambda: not lab.queue(), "the queue to empty")
