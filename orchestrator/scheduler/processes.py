"""Finding and ending the processes that a cluster or a worker started, wherever they moved to."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import psutil

CLUSTER_MARK = "ORCH_CLUSTER"
WORKER_MARK = "ORCH_WORKER"
OOM_SECONDS = 3
CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
_OOM_KILLS = re.compile(r"^oom_kill (\d+)$", re.MULTILINE)


def our_descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def marked_processes(variable: str, value: str) -> list[psutil.Process]:
    """The other processes that have this in their environment."""
    found = []
    for process in psutil.process_iter():
        # On macOS, reading the environment of a process that is ending raises the other two.
        with contextlib.suppress(psutil.Error, OSError, SystemError):
            if process.pid != os.getpid() and process.environ().get(variable) == value:
                found.append(process)
    return found


def end_marked(variable: str, value: str, descendants: bool = False) -> None:
    """Kills every process whose environment has this unique mark, and optionally our descendants.

    The mark survives `setsid` and the death of a parent. Ancestry covers processes that have
    overwritten their environment with a title, as Ray's do.
    """
    while True:
        doomed = set(our_descendants()) if descendants else set()
        doomed.update(marked_processes(variable, value))
        killed = 0
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                if process.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DISK_SLEEP):
                    killed += 1
                process.kill()
        if not killed:
            return


def control_groups(controller: str) -> Iterator[Path]:
    """This process's groups and those above them, in version 2's tree or version 1's."""
    with contextlib.suppress(FileNotFoundError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (CGROUPS / controllers / group for group in (own, *own.parents))


def oom_kills() -> int:
    """How many processes the kernel has killed for memory in this one's control group.

    That leaves out other people's jobs, sessions and containers. Without a group it is the host's
    count, and without Linux 0.
    """
    with contextlib.suppress(OSError):
        if (file := _oom_counter()) and (count := _OOM_KILLS.search(file.read_text())):
            return int(count[1])
    return 0


class OomWatch:
    def __init__(self) -> None:
        self._counts = deque([(time.monotonic(), oom_kills())])

    def kill_just_now(self) -> bool:
        """Ask at every poll. A dying process's memory takes a while to free, hence the window."""
        now = time.monotonic()
        while len(self._counts) > 1 and self._counts[1][0] < now - OOM_SECONDS:
            self._counts.popleft()
        self._counts.append((now, oom_kills()))
        return self._counts[-1][1] > self._counts[0][1]


@functools.cache
def _oom_counter() -> Path | None:
    names = ("memory.events", "memory.oom_control")
    files = [group / name for group in control_groups("memory") for name in names]
    files.append(Path("/proc/vmstat"))
    return next((f for f in files if f.exists() and _OOM_KILLS.search(f.read_text())), None)
