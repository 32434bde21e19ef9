"""Finding and ending the processes that a cluster or a worker started, wherever they moved to."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import psutil

CLUSTER_MARK = "ORCH_CLUSTER"
WORKER_MARK = "ORCH_WORKER"


def end_marked(variable: str, value: str, descendants: bool = False) -> None:
    """Kills every process whose environment has this unique mark, and optionally our descendants.

    The mark survives `setsid` and the death of a parent. Ancestry covers processes that have
    overwritten their environment with a title, as Ray's do.
    """
    while True:
        doomed = set(psutil.Process().children(recursive=True)) if descendants else set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get(variable) == value:
                    doomed.add(process)
        killed = 0
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                if process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DISK_SLEEP):
                    killed += 1
                process.kill()
        if not killed:
            return


def oom_kills() -> int:
    """How many processes the kernel has killed for memory since it started. 0 except on Linux."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0
