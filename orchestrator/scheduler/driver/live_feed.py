"""Writes what running trials log and print to the store, on its own thread."""

from __future__ import annotations

import codecs
import json
import logging
import math
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from typing import Any

import polars as pl

from orchestrator.request import Shard
from orchestrator.scheduler.messages import (
    Assignment,
    CellSpec,
    Ending,
    MetricEntry,
    News,
    Outcome,
    params_of,
)
from orchestrator.store.files import Files, file_name
from orchestrator.store.runs.live import COLUMNS, LiveWriter
from orchestrator.terminal import settings

log = logging.getLogger(__name__)

WRITE_SECONDS = 2.0
MOST_METRICS = 100
LONGEST_TEXT = 200


class _RunningAttempt:
    """Turns one attempt's news into rows, and remembers the latest value of each metric."""

    def __init__(self, assignment: Assignment) -> None:
        self.latest: dict[str, float | str] = {}
        self._assignment = assignment
        self._suffixes = _suffixes(assignment.cells)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def take(self, news: News) -> list[tuple[Any, ...]]:
        # A new mapping, since the driver's thread reads the old one.
        latest = dict(self.latest)
        for cell, _, name, value in news.metrics:
            shown = name if cell is None else name + self._suffixes[cell]
            if shown in latest or len(latest) < MOST_METRICS:
                latest[shown] = value
        self.latest = {name: _as_json(value) for name, value in latest.items()}

        rows = _rows(self._assignment, news.metrics)
        if text := self._decoder.decode(news.output):
            state = self._assignment.checkpoint
            rows.append((state.trial, state.attempt, None, news.cursor.output, None, None, text))
        return rows


class LiveFeed:
    """Keeps the store's `live/` folder in step with the trials that have no result yet."""

    def __init__(self, files: Files, grid: str, shard: Shard | None) -> None:
        self._open_writer = partial(LiveWriter, files, grid, file_name(str(shard or "")))
        self._arrivals: deque[tuple[Assignment, News | Outcome | None]] = deque()
        """News of an attempt, the outcome of one without a result, or None for one with."""
        self._running: dict[int, _RunningAttempt] = {}
        self._unwritten: list[tuple[Any, ...]] = []
        self._done: set[str] = set()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)
        self._thread.start()

    def add(self, assignment: Assignment, news: News) -> None:
        self._arrivals.append((assignment, news))

    def ended(self, assignment: Assignment, outcome: Outcome) -> None:
        self._arrivals.append((assignment, None if outcome.ending == Ending.DONE else outcome))

    def latest(self, assignment: Assignment) -> dict[str, float | str]:
        """The latest value of each metric of a running attempt, as JSON can hold it."""
        running = self._running.get(assignment.checkpoint.attempt)
        return {} if running is None else running.latest

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    @cached_property
    def _writer(self) -> LiveWriter:
        return self._open_writer()

    def _keep_writing(self) -> None:
        closed = False
        while not closed:
            closed = self._closed.wait(WRITE_SECONDS)
            # Nothing here may end a run, and rows that could not be written are tried again.
            try:
                for _ in range(len(self._arrivals)):
                    self._take(*self._arrivals.popleft())
                self._write()
                if closed:
                    self._writer.close()
            except Exception as error:
                log.warning(f"the curves of running trials could not be stored: {error}")

    def _take(self, assignment: Assignment, arrival: News | Outcome | None) -> None:
        attempt = assignment.checkpoint.attempt
        if isinstance(arrival, News):
            if attempt not in self._running:
                self._running[attempt] = _RunningAttempt(assignment)
            self._unwritten += self._running[attempt].take(arrival)
            return
        self._running.pop(attempt, None)
        if arrival is None:
            self._done.add(assignment.checkpoint.trial)
        else:
            entries = ((*key, value) for key, value in arrival.values.items())
            self._unwritten += _rows(assignment, entries)

    def _write(self) -> None:
        if self._unwritten:
            self._writer.add(pl.DataFrame(self._unwritten, COLUMNS, orient="row"))
            self._unwritten.clear()
        self._writer.forget(self._done)
        self._done.clear()
        self._writer.merge(self._running.keys())


def _rows(assignment: Assignment, entries: Iterable[MetricEntry]) -> list[tuple[Any, ...]]:
    state, cells = assignment.checkpoint, assignment.cells
    return [
        (state.trial, state.attempt, None if cell is None else cells[cell].id, step, name)
        + ((None, value) if isinstance(value, str) else (value, None))
        for cell, step, name, value in entries
    ]


def _suffixes(cells: Sequence[CellSpec]) -> list[str]:
    """What tells each cell's metrics from the others', such as `[target=30]`."""
    params = params_of(cells)
    names = dict.fromkeys(name for each in params for name in each)
    telling = [name for name in names if any(p.get(name) != params[0].get(name) for p in params)]
    return [
        f"[{settings({name: json.dumps(each.get(name)) for name in telling})}]" if telling else ""
        for each in params
    ]


def _as_json(value: float | str) -> float | str:
    if isinstance(value, str):
        return value[:LONGEST_TEXT]
    return value if math.isfinite(value) else json.dumps(value)
