"""All the processes of one script: waiting for those that outlive it, and ending them."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import psutil

from orchestrator.scheduler.folders.open_files import being_written
from orchestrator.scheduler.processes import end_marked, marked_processes
from orchestrator.trial import Trial

Mark = tuple[str, str]
"""An environment variable and its value, which only one script's processes have."""

SECOND_SIGNAL_SECONDS = 5
"""A script that has probably had a SIGTERM gets this long before another interrupts its handler."""
IDLE_SECONDS = (10, 60)
"""The least and the most time for which processes in the background may do nothing."""
BUSY_CORES = 0.25
"""Training uses more than this, even on a GPU, and a monitor such as TensorBoard uses less."""
LOOK_SECONDS = 0.1
NOTICE_SECONDS = 5
_SHELLS = ("sh", "bash", "dash", "zsh")


class Background:
    """Decides whether a trial goes on after its command has exited, as with `python train.py &`.

    It does while what the command left running computes or reports metrics. Between two metrics it
    may be idle for twice the longest gap so far.
    """

    def __init__(self, mark: Mark, trial: Trial) -> None:
        self.left: list[psutil.Process] = []
        self._mark = mark
        self._notice = ""
        self._trial = trial
        self._metrics = len(trial.values)
        self._reported = time.monotonic()
        self._longest_gap: float | None = None
        self._exited: float | None = None
        self._idle_since = self._cpu_then = self._look_at = 0.0

    def note_metrics(self) -> None:
        """Call it whenever the script's logs have been read."""
        if len(self._trial.values) != self._metrics:
            now = time.monotonic()
            self._longest_gap = max(self._longest_gap or 0, now - self._reported)
            self._metrics, self._reported = len(self._trial.values), now

    def at_work(self) -> bool:
        """Call it again and again once the command has exited."""
        now = time.monotonic()
        if now < self._look_at:
            return True
        self._look_at = now + LOOK_SECONDS
        if not _any_alive(self.left):
            self.left = marked_processes(*self._mark)
        if not self.left:
            return False
        if self._exited is None:
            self._exited = self._idle_since = now
            self._cpu_then = _cpu_seconds(self.left)
        if now - self._exited > NOTICE_SECONDS and not self._notice:
            names = ", ".join(sorted(set(_ask(self.left, psutil.Process.name).values())))
            self._trial.warning = self._notice = (
                f"The command exited and left {names} running. A trial goes on while "
                "such processes compute or report metrics, and then ends them. To leave no "
                "doubt, have the command wait for them or end them."
            )
            print(f"orch: {self._notice}", file=sys.stderr)
        if now - max(self._idle_since, self._reported) < self._patience():
            return True
        self.left = marked_processes(*self._mark)
        cpu = _cpu_seconds(self.left)
        cores = abs(cpu - self._cpu_then) / (now - self._idle_since)
        self._idle_since, self._cpu_then = now, cpu
        return cores > BUSY_CORES

    def _patience(self) -> float:
        least, most = IDLE_SECONDS
        return most if self._longest_gap is None else min(most, max(least, 2 * self._longest_gap))


def end_script(
    process: subprocess.Popen[bytes], mark: Mark, folder: Path, grace: float, *, signalled: bool
) -> None:
    """Ends it so that its checkpoints stay whole, and it can write one more.

    `signalled`: this process has had a SIGTERM, which was probably sent to every process.
    """
    started = time.monotonic()

    def wait(until: Callable[[], bool], seconds: float) -> None:
        while not until() and time.monotonic() < started + seconds:
            time.sleep(0.05)

    def has_ended() -> bool:
        return process.poll() is not None and not _any_alive(marked)

    marked = _children_first(marked_processes(*mark))
    if signalled:
        wait(has_ended, min(SECOND_SIGNAL_SECONDS, grace / 2))
    wait(lambda: not being_written(folder, marked), grace / 2)
    # A shell passes no signal on, while torchrun or a data loader's parent must get it alone.
    for each in marked:
        with contextlib.suppress(psutil.Error):
            if all(parent.name() in _SHELLS for parent in each.parents() if parent in marked):
                each.terminate()
    if process.pid not in {each.pid for each in marked}:
        process.terminate()
    wait(has_ended, grace)
    process.kill()
    end_marked(*mark)


def _children_first(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """In this order each one still has its parents when it is looked at."""
    parents = _ask(processes, psutil.Process.parents)
    return sorted(parents, key=lambda process: -len(parents[process]))


def _any_alive(processes: Iterable[psutil.Process]) -> bool:
    statuses = _ask(processes, psutil.Process.status).values()
    return any(status != psutil.STATUS_ZOMBIE for status in statuses)


def _cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """With that of their children which have ended."""
    times = _ask(processes, psutil.Process.cpu_times).values()
    return float(sum(t.user + t.system + t.children_user + t.children_system for t in times))


def _ask(
    processes: Iterable[psutil.Process], question: Callable[[psutil.Process], Any]
) -> dict[psutil.Process, Any]:
    """The answers of those that are still there."""
    answers = {}
    for process in processes:
        with contextlib.suppress(psutil.Error):
            answers[process] = question(process)
    return answers
