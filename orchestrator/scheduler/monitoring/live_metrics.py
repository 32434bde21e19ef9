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
        self._stepless: dict[Logged, float | str] = {}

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
                if entries := self._unwritten(trial.values):
                    self._file = self._files.metrics(attempt)
                    frame = pickle.dumps(entries)
                    with self._file.open("ab", 0) as file:
                        file.write(len(frame).to_bytes(4) + frame)
        finally:
            self._lock.release()

    def _unwritten(self, values: dict[Logged, float | str]) -> list[MetricEntry]:
        backwards, count = reversed(values.items()), len(values)
        if values is not self._values or count < self._count:
            # A new trial, a restored checkpoint, or values that were withdrawn.
            self._values, self._count, self._stepless = values, 0, {}
        added = list(islice(backwards, count - self._count))[::-1]
        self._count = count
        # Only a value without a step is logged again under the same key as a matter of course.
        again = [
            (key, values[key])
            for key, written in self._stepless.items()
            if values.get(key, written) is not written
        ]
        self._stepless.update((key, value) for key, value in again + added if key.step is None)
        if count > WHOLE_VALUES and len(added) > VALUES_A_WRITE:
            steps = list(dict.fromkeys(key.step for key, _ in added))
            kept = {None, *steps[:: -math.ceil(len(added) / VALUES_A_WRITE)]}
            added = [(key, value) for key, value in added if key.step in kept]
        return [(*key, value) for key, value in again + added]


def read_metrics(path: Path, offset: int) -> tuple[int, list[MetricEntry]]:
    """The offset to ask for next, and the values up to there."""
    entries: list[MetricEntry] = []
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        while size := int.from_bytes(file.read(4)):
            frame = file.read(size)
            if len(frame) < size:
                break
            entries += pickle.loads(frame)
            offset += 4 + size
    return offset, entries
