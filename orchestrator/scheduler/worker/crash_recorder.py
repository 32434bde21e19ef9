"""What a worker notes on its node as it goes, so that its death can be explained afterwards."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import re
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

from orchestrator.scheduler.messages import SIGTERM_CAUSE, Ending, Outcome
from orchestrator.scheduler.processes import oom_kills

_NOTES = struct.Struct("3Q")
"""The attempt last begun, the out-of-memory kills seen while alive, and whether SIGTERM came."""
_NUMBER = struct.Struct("Q")


def worker_folder(worker: str) -> Path:
    """The worker's own files on its node. They outlive a crash, and go once it is explained."""
    return Path(tempfile.gettempdir()) / f"orch-{worker}"


class CrashRecorder:
    def __init__(self, worker: str) -> None:
        folder = worker_folder(worker)
        folder.mkdir(mode=0o700)
        self._notes = os.open(folder / "notes", os.O_WRONLY | os.O_CREAT)
        self._hang = os.open(folder / "hang", os.O_WRONLY | os.O_CREAT)
        os.write(self._notes, _NOTES.pack(0, oom_kills(), 0))

    def begin(self, attempt: int) -> None:
        os.pwrite(self._notes, _NUMBER.pack(attempt), 0)

    def alive(self) -> None:
        """The kernel's kills up to now were not of this process."""
        os.pwrite(self._notes, _NUMBER.pack(oom_kills()), _NUMBER.size)

    def terminated(self) -> None:
        os.pwrite(self._notes, _NUMBER.pack(1), 2 * _NUMBER.size)

    @contextlib.contextmanager
    def within(self, timeout: float | None) -> Iterator[None]:
        """Ends this process if the block takes longer, even inside a call that holds the GIL.

        Only the worker knows whether a trial has finished: its driver may be paused or far away.
        """
        if timeout is None:
            yield
            return
        faulthandler.dump_traceback_later(timeout, file=self._hang, exit=True)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()


def begun_attempt(worker: str) -> int:
    """0 if there is none."""
    return _notes(worker)[0]


def explain_death(worker: str, output: str, timeout: float | None) -> Outcome:
    """Why a worker that nobody killed has died."""
    _, kills_seen, terminated = _notes(worker)
    folder = worker_folder(worker)
    hang = (folder / "hang").read_text(errors="replace") if (folder / "hang").exists() else ""
    if terminated:
        return Outcome.of(Ending.STOPPED, SIGTERM_CAUSE)
    if hang and timeout is not None:
        return Outcome.timed_out(timeout, _trial_stack(hang))
    if fatal := re.search(r"(?s).*(Fatal Python error: ([^\n]+).*)", output):
        stack = fatal[1].partition("\nExtension modules")[0]
        return Outcome.of(Ending.CRASH, f"its process died: {fatal[2][:300]}", stack)
    if oom_kills() > kills_seen:
        return Outcome.of(Ending.HOST_MEMORY, "the kernel ended its process for lack of memory")
    return Outcome.of(
        Ending.CRASH, "its process died without a traceback (os._exit, or a signal such as SIGKILL)"
    )


def _notes(worker: str) -> tuple[int, int, int]:
    try:
        return _NOTES.unpack((worker_folder(worker) / "notes").read_bytes())
    except (FileNotFoundError, struct.error):
        return 0, 0, 0


def _trial_stack(dump: str) -> str:
    """The workload's own frames, from a dump in which the main thread comes last."""
    frames = dump.strip().rpartition("\n\n")[2].splitlines()[1:]
    own = str(Path(__file__).parents[2])
    last = next((i for i, line in enumerate(frames) if "in attempt" in line and own in line), None)
    users = [line for line in reversed(frames[:last]) if own not in line]
    return "\n".join(["It was here (most recent call last):", *users]) if users else ""
