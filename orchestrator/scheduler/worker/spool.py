"""What a running trial has logged, in a file of its node that another process reads.

So its curve can be seen while the trial holds the interpreter's lock, and after it has crashed.
"""

from __future__ import annotations

import contextlib
import math
import pickle
import threading
import time
from itertools import islice
from pathlib import Path
from typing import Self

from orchestrator.scheduler.worker.crash_recorder import worker_folder
from orchestrator.trial import Logged, Trial

Values = dict[Logged, float | str]
Entry = tuple[int | None, int | None, str, float | str]
"""A value's key, and the value."""

TICK_SECONDS = 0.5
WRITES_A_TICK = 25
"""So many calls of `log` are written at once. Further ones wait for the next tick."""
WHOLE_VALUES = 200_000
VALUES_A_WRITE = 1000
"""Past `WHOLE_VALUES`, a write holds an even sample of this size. The result is never sampled."""


def _spool_file(worker: str, attempt: int) -> Path:
    return worker_folder(worker) / f"values-{attempt}"


class MetricSpool:
    """A worker's. The credit is the worker's too, so very short trials hardly ever write."""

    def __init__(self, worker: str) -> None:
        self.credit = WRITES_A_TICK
        self._worker = worker
        self._lock = threading.Lock()
        self._following: tuple[int, Trial] | None = None
        self._file: Path | None = None
        self._values: Values | None = None
        threading.Thread(target=self._keep_writing, daemon=True).start()

    def begin(self, attempt: int, trial: Trial) -> Self:
        self._following = attempt, trial
        return self

    def end(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.unlink(missing_ok=True)
            self._following = self._file = self._values = None

    def write(self) -> None:
        """Appends what is new in the trial's values. Any thread may call it, and none waits."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            self.credit -= 1
            # RuntimeError: the trial logged meanwhile, so the next call has it all.
            with contextlib.suppress(OSError, RuntimeError):
                if self._following and (entries := self._news(self._following[1].values)):
                    self._file = _spool_file(self._worker, self._following[0])
                    frame = pickle.dumps(entries)
                    with self._file.open("ab", 0) as file:
                        file.write(len(frame).to_bytes(4) + frame)
        finally:
            self._lock.release()

    def _keep_writing(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            self.write()
            self.credit = WRITES_A_TICK

    def _news(self, values: Values) -> list[Entry]:
        if values is not self._values:
            # A new trial, or one that has restored a checkpoint.
            self._values, self._count = values, 0
            self._stepless: Values = {}
        backwards, count = reversed(values.items()), len(values)
        added = list(islice(backwards, count - self._count))[::-1]
        self._count = count
        # Only a value without a step is logged again under the same key as a matter of course.
        again = [(k, values[k]) for k, value in self._stepless.items() if values[k] is not value]
        self._stepless.update(item for item in again + added if item[0][1] is None)
        if count > WHOLE_VALUES and len(added) > VALUES_A_WRITE:
            steps = list(dict.fromkeys(key[1] for key, _ in added))
            kept = {None, *steps[:: -math.ceil(len(added) / VALUES_A_WRITE)]}
            added = [item for item in added if item[0][1] in kept]
        return [(*key, value) for key, value in again + added]


def spooled_since(worker: str, attempt: int, offset: int) -> tuple[int, list[Entry]]:
    """The offset to ask for next, and the values up to there."""
    entries: list[Entry] = []
    with contextlib.suppress(FileNotFoundError), _spool_file(worker, attempt).open("rb") as file:
        file.seek(offset)
        while (size := int.from_bytes(file.read(4))) and len(frame := file.read(size)) == size:
            entries += pickle.loads(frame)
            offset += 4 + size
    return offset, entries


def left_in_spool(worker: str, attempt: int) -> Values:
    """What a dead worker's attempt had logged."""
    _, entries = spooled_since(worker, attempt, 0)
    return {Logged(*entry[:3]): entry[3] for entry in entries}
