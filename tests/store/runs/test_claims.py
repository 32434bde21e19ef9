"""Claims on file systems whose `flock` is missing, or holds on one node only."""

import contextlib
import subprocess
import sys

import pytest

from orchestrator.errors import InputError
from orchestrator.store.files import open_files
from orchestrator.store.runs import claims
from orchestrator.store.runs.claims import Claim, live_run

NO_FLOCK = """
import errno, fcntl
def flock(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")
fcntl.flock = flock
"""
OTHER_NODE = """
import fcntl, socket
fcntl.flock = lambda *_: None
socket.gethostname = lambda: "node2"
"""
CLAIM = """
import sys
from orchestrator.errors import InputError
from orchestrator.store.runs.claims import Claim
from orchestrator.store.files import open_files
print(flush=True)
input()
try:
    with Claim(open_files(sys.argv[1]), "grid"):
        print("held", flush=True)
        input()
except InputError:
    print("refused", flush=True)
"""


@contextlib.contextmanager
def claimants(store, *setups):
    """Processes that claim the grid at once, and what each got. They end by SIGKILL."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    started = [subprocess.Popen([sys.executable, "-c", s + CLAIM, store], **pipes) for s in setups]
    try:
        for process in started:
            process.stdout.readline()
        for process in started:
            process.stdin.write("\n")
        yield sorted(process.stdout.readline().strip() for process in started)
    finally:
        for process in started:
            process.kill()
            process.communicate()


def test_without_flock_one_claimant_wins_and_its_death_frees_the_grid(tmp_path):
    with claimants(tmp_path, NO_FLOCK, NO_FLOCK) as got:
        assert got == ["held", "refused"]
    with claimants(tmp_path, NO_FLOCK) as got:
        assert got == ["held"]


def test_a_run_on_another_node_holds_although_its_lock_does_not_show(tmp_path, monkeypatch):
    files = open_files(tmp_path)
    with claimants(tmp_path, OTHER_NODE):
        assert live_run(files, "grid").host == "node2"
        with pytest.raises(InputError, match="on node2"), Claim(files, "grid"):
            pass
    monkeypatch.setattr(claims, "LEASE_SECONDS", 1)
    with Claim(files, "grid") as claim:
        assert live_run(files, "grid").id == claim.run.id
