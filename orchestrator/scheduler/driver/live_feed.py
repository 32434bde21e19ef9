"""Writes what running trials log and print to the store, on its own thread."""

from __future__ import annotations

import codecs
import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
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
from orchestrator.threads import repeating

log = logging.getLogger(__name__)

WRITE_SECONDS = 2.0
MOST_METRICS = 100
LONGEST_TEXT = 200


Row = tuple[Any, ...]


class _RunningAttempt:
    """Turns one attempt's news into rows, and remembers the latest value of each metric."""

    def __init__(self, assignment: Assignment) -> None:
        self.step: int | None = None
        self.latest: dict[str, float | str] = {}
        self._cells = assignment.cells
        self._trial, self._attempt = assignment.checkpoint.trial, assignment.checkpoint.attempt
        self._curves = self._attempt
        """The number that its curves are stored under. Only a trial's highest counts."""
        self._suffixes = _suffixes(assignment.cells)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def take(self, news: News) -> list[Row]:
        if news.replaces:
            self.step, self.latest = None, {}
        for cell, step, name, value in news.metrics:
            shown = name if cell is None else name + self._suffixes[cell]
            if shown in self.latest or len(self.latest) < MOST_METRICS:
                self.latest[shown] = value
            self.step = self.step if step is None else step
        rows = self.rows(news.metrics, replace=news.replaces)
        if text := self._decoder.decode(news.output):
            rows.append((self._trial, self._attempt, None, news.cursor.output, None, None, text))
        return rows

    def rows(self, entries: Iterable[MetricEntry], *, replace: bool) -> list[Row]:
        self._curves += replace
        return [
            (self._trial, self._curves, None if cell is None else self._cells[cell].id, step, name)
            + ((None, value) if isinstance(value, str) else (value, None))
            for cell, step, name, value in entries
        ]


class LiveFeed:
    """Keeps the store's `live/` folder in step with the trials that have no result yet."""

    def __init__(self) -> None:
        self._running: dict[int, _RunningAttempt] = {}
        self._unwritten: list[Row] = []
        self._done: list[str] = []

    def add(self, assignment: Assignment, news: News) -> None:
        attempt = assignment.checkpoint.attempt
        if attempt not in self._running:
            self._running[attempt] = _RunningAttempt(assignment)
        self._unwritten += self._running[attempt].take(news)

    def ended(self, assignment: Assignment, outcome: Outcome) -> None:
        running = self._running.pop(assignment.checkpoint.attempt, None)
        if outcome.ending == Ending.DONE:
            self._done.append(assignment.checkpoint.trial)
        else:
            entries = ((*key, value) for key, value in outcome.values.items())
            self._unwritten += (running or _RunningAttempt(assignment)).rows(entries, replace=True)

    def latest(self, assignment: Assignment) -> tuple[int | None, dict[str, float | str]]:
        """A running attempt's last logged step, and each metric's value as JSON can hold it."""
        running = self._running.get(assignment.checkpoint.attempt)
        if running is None:
            return None, {}
        return running.step, {name: _as_json(value) for name, value in running.latest.items()}

    @contextmanager
    def writing(self, files: Files, grid: str, shard: Shard | None) -> Iterator[None]:
        writer = cache(lambda: LiveWriter(files, grid, file_name(str(shard or ""))))
        try:
            with repeating(lambda: self._write(writer), WRITE_SECONDS):
                yield
        finally:
            self._write(writer, is_last=True)

    def _write(self, open_writer: Callable[[], LiveWriter], *, is_last: bool = False) -> None:
        # The driver's thread appends meanwhile. A trial's rows come before its end.
        done, rows = self._done[:], self._unwritten[:]
        # Nothing here may end a run, and rows that could not be written are tried again.
        try:
            writer = open_writer()
            if rows:
                writer.add(pl.DataFrame(rows, COLUMNS, orient="row"))
            writer.forget(done)
            del self._done[: len(done)], self._unwritten[: len(rows)]
            if is_last:
                writer.close()
            else:
                writer.merge(set(self._running))
        except Exception as error:
            log.warning(f"the curves of running trials could not be stored: {error}")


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
