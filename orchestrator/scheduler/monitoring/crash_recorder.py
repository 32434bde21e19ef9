"""What a worker notes as it goes, so that its death can be explained afterwards."""

from __future__ import annotations

import faulthandler
import os
import re
import struct
from pathlib import Path

from orchestrator.scheduler.messages import Ending, Outcome
from orchestrator.scheduler.monitoring.worker_files import NOTES, CrashNotes, WorkerFiles
from orchestrator.scheduler.processes import oom_kills

_FIELD = struct.Struct("Q")


class CrashRecorder:
    """Keeps the worker's `CrashNotes` up to date, and enforces a function's `timeout`."""

    def __init__(self, files: WorkerFiles) -> None:
        self._notes = os.open(files.notes, os.O_WRONLY | os.O_CREAT)
        self._hang = os.open(files.hang, os.O_WRONLY | os.O_CREAT)
        self._has_timeout = False
        os.write(self._notes, NOTES.pack(*CrashNotes(oom_kills=oom_kills(), pid=os.getpid())))

    def note(self, field: str, value: int) -> None:
        os.pwrite(self._notes, _FIELD.pack(value), CrashNotes._fields.index(field) * _FIELD.size)

    def set_timeout(self, seconds: float | None) -> None:
        """Ends this process after that time, even inside a call that holds the GIL. None: never.

        Only the worker knows whether a trial has finished: its driver may be paused or far away.
        """
        if seconds is not None:
            faulthandler.dump_traceback_later(seconds, file=self._hang, exit=True)
        elif self._has_timeout:
            faulthandler.cancel_dump_traceback_later()
        self._has_timeout = seconds is not None


def explain_death(files: WorkerFiles, output: str, timeout: float | None) -> Outcome:
    """Why a worker died, as far as its files show."""
    hang = files.hang.read_text(errors="replace") if files.hang.exists() else ""
    if hang and timeout is not None:
        return Outcome.timed_out(timeout, _trial_stack(hang))
    if fatal := re.search(r"(?s).*(Fatal Python error: ([^\n]+).*)", output):
        stack = fatal[1].partition("\nExtension modules")[0]
        return Outcome.of(Ending.CRASH, f"its process died: {fatal[2][:300]}", stack)
    if oom_kills() > files.read_notes().oom_kills:
        return Outcome.of(Ending.HOST_MEMORY, "the kernel ended its process for lack of memory")
    return Outcome.of(
        Ending.CRASH, "its process died without a traceback (os._exit, or a signal such as SIGKILL)"
    )


def _trial_stack(dump: str) -> str:
    """The workload's own frames, from a dump in which the main thread comes last."""
    frames = dump.strip().rpartition("\n\n")[2].splitlines()[1:]
    own = str(Path(__file__).parents[2])
    last = next((i for i, line in enumerate(frames) if "in attempt" in line and own in line), None)
    users = [line for line in reversed(frames[:last]) if own not in line]
    return "\n".join(["It was here (most recent call last):", *users]) if users else ""
