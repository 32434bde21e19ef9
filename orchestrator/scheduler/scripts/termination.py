"""Ending a script so that its checkpoints stay whole, and it can write one more."""

from __future__ import annotations

import contextlib
import subprocess
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from orchestrator.scheduler.folders.open_files import being_written
from orchestrator.scheduler.processes import end_marked, marked_processes

_SHELLS = ("sh", "bash", "dash", "zsh")


def end_script(
    process: subprocess.Popen[bytes], mark: tuple[str, str], folder: Path, grace: float
) -> None:
    """`mark` is a variable and its value, which only this script's processes have."""
    started = time.monotonic()

    def wait(until: Callable[[], bool], seconds: float) -> None:
        while not until() and time.monotonic() < started + seconds:
            time.sleep(0.05)

    marked = _marked(*mark)
    wait(lambda: not being_written(folder, marked), grace / 2)
    # A shell passes no signal on, while torchrun or a data loader's parent must get it alone.
    for each in marked:
        with contextlib.suppress(psutil.Error):
            if all(parent.name() in _SHELLS for parent in each.parents() if parent in marked):
                each.terminate()
    if process.pid not in {each.pid for each in marked}:
        process.terminate()
    wait(lambda: process.poll() is not None and not _alive(marked), grace)
    process.kill()
    end_marked(*mark)


def _marked(variable: str, value: str) -> list[psutil.Process]:
    """Children first, while their parents can still be told."""
    found = []
    for process in marked_processes(variable, value):
        with contextlib.suppress(psutil.Error):
            found.append((len(process.parents()), process))
    return [process for _, process in sorted(found, key=lambda pair: -pair[0])]


def _alive(processes: Iterable[psutil.Process]) -> bool:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                return True
    return False
