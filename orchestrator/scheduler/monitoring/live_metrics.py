"""What a running trial has logged, appended to a file so that it can be seen and survives a crash.

The trial's result does not come from here, but from the outcome that the worker returns.
"""

from __future__ import annotations

import contextlib
import math
import pickle
import threading
from itertools import islice
from pathlib import Path

from orchestrator.scheduler.messages import MetricEntry
from orchestrator.scheduler.monitoring.worker_files import WorkerFiles
from orchestrator.trial import Logged, Trial

WRITES_A_TICK = 12
"""So many calls of `log` are written at once. Further ones wait for the next tick."""
WHOLE_VALUES = 200_000
VALUES_A_WRITE = 500
"""Past `WHOLE_VALUES`, a write holds an even sample of this size."""


class LiveMetrics:
    """Follows one trial after another. They share its credit, so very short ones rarely write."""

    def __init__(self, files: WorkerFiles) -> None:
        self.credit = WRITES_A_TICK
        """How many more times `write` may be called before the next `tick`."""
        self._files = files
        self._lock = threading.Lock()
        self._following: tuple[int, Trial] | None = None
        self._file: Path | None = None
        self._values: dict[Logged, float | str] | None = None
        self._count = 0

    def begin(self, attempt: int, trial: Trial) -> None:
        self._following = attempt, trial

    def end(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.unlink(missing_ok=True)
            self._following = self._file = self._values = None

    def tick(self) -> None:
        self.write()
        self.credit = WRITES_A_TICK

    def write(self) -> None:
        """Appends what is new in the trial's values. Any thread may call it, and none waits."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            self.credit -= 1
            if self._following is None:
                return
            attempt, trial = self._following
            # RuntimeError: the trial logged meanwhile, so the next call has it all.
            with contextlib.suppress(OSError, RuntimeError):
                self._append(attempt, trial.values)
        finally:
            self._lock.release()

    def _append(self, attempt: int, values: dict[Logged, float | str]) -> None:
        # Where rows go or move, the log puts a new object in place of its values.
        written = self._count if values is self._values else 0
        backwards, count = reversed(values.items()), len(values)
        added = list(islice(backwards, count - written))[::-1]
        if count > WHOLE_VALUES and len(added) > VALUES_A_WRITE:
            steps = list(dict.fromkeys(key.step for key, _ in added))
            kept = {None, *steps[:: -math.ceil(len(added) / VALUES_A_WRITE)]}
            added = [(key, value) for key, value in added if key.step in kept]
        if added:
            replaces = self._file is not None and not written
            frame = pickle.dumps((replaces, [(*key, value) for key, value in added]))
            self._file = self._files.metrics(attempt)
            with self._file.open("ab", 0) as file:
                file.write(len(frame).to_bytes(4) + frame)
            self._values, self._count = values, count


def read_metrics(path: Path, offset: int) -> tuple[int, list[MetricEntry], bool]:
    """The offset to ask for next, the values up to there, and whether they replace all others."""
    entries: list[MetricEntry] = []
    any_replaces = False
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        while size := int.from_bytes(file.read(4)):
            frame = file.read(size)
            if len(frame) < size:
                break
            replaces, added = pickle.loads(frame)
            if replaces:
                entries, any_replaces = [], True
            entries += added
            offset += 4 + size
    return offset, entries, any_replaces
