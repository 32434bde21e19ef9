"""The files on its node through which a busy worker is watched and stopped.

A trial occupies its actor's only thread, may hold the interpreter's lock, and may crash. So the
worker writes down all that others need to know, and its node's agent reads that for the driver.
"""

from __future__ import annotations

import contextlib
import pickle
import struct
import tempfile
from pathlib import Path
from typing import NamedTuple

from orchestrator.scheduler.messages import TrialProgress

NOTES = struct.Struct("4Q")


class CrashNotes(NamedTuple):
    """What explains a worker's death. Each field can be overwritten in place."""

    attempt: int = 0
    """The attempt that it last began."""
    oom_kills: int = 0
    """The kernel's count of kills for memory, when the worker was last known to live."""
    signalled: int = 0
    pid: int = 0


class WorkerFiles:
    """Names a worker's files. They outlive a crash, and go once it has been explained."""

    def __init__(self, worker: str) -> None:
        self.folder = Path(tempfile.gettempdir()) / f"orch-{worker}"
        self.output = self.folder / "output"
        self.progress = self.folder / "progress"
        self.notes = self.folder / "notes"
        self.hang = self.folder / "hang"
        """The stack of a function that passed its `timeout`."""
        self.stop = self.folder / "stop"
        """The agent creates this one, to ask the worker to stop."""

    def metrics(self, attempt: int) -> Path:
        return self.folder / f"metrics-{attempt}"

    def read_notes(self) -> CrashNotes:
        with contextlib.suppress(FileNotFoundError, struct.error):
            return CrashNotes(*NOTES.unpack(self.notes.read_bytes()))
        return CrashNotes()

    def write_progress(self, progress: TrialProgress) -> None:
        draft = self.progress.with_suffix(".new")
        draft.write_bytes(pickle.dumps(progress))
        draft.replace(self.progress)

    def read_progress(self, attempt: int) -> TrialProgress:
        with contextlib.suppress(FileNotFoundError):
            progress: TrialProgress = pickle.loads(self.progress.read_bytes())
            if progress.attempt == attempt:
                return progress
        return TrialProgress(attempt)
