"""Carries what running trials log and print from their nodes to the store, on its own thread."""

from __future__ import annotations

import codecs
import json
import logging
import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import polars as pl
import ray

from orchestrator.request import Shard
from orchestrator.scheduler.cluster import node_log_reader
from orchestrator.scheduler.cluster.connection import by_value, on_node
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.scheduler.messages import Assignment, CellSpec, Ending, Outcome, params_of
from orchestrator.scheduler.pool import WorkerHandle
from orchestrator.scheduler.worker.spool import Entry, Values
from orchestrator.store.files import Files, file_name
from orchestrator.store.runs.live import COLUMNS, OUTPUT_BYTES, LiveWriter
from orchestrator.terminal import settings

log = logging.getLogger(__name__)

ROUND_SECONDS = 2.0
YOUNG_SECONDS = 2.0
"""A younger trial is not read, so a grid of short ones starts no tap."""
IDLE_SECONDS = 20
"""A tap with nothing to read then goes, or it would keep its node from being given back."""
MOST_METRICS = 100
LONGEST_TEXT = 200

Latest = dict[str, float | str]


class _Busy(NamedTuple):
    """A worker with trials."""

    worker: str
    node: str
    since: float
    assignments: Sequence[Assignment]


@dataclass
class _Attempt:
    """One that is being read."""

    assignment: Assignment
    spooled: int = 0
    printed: int = 0
    latest: Latest = field(default_factory=dict)
    decoder: codecs.IncrementalDecoder = field(
        default_factory=lambda: codecs.getincrementaldecoder("utf-8")("replace")
    )

    @property
    def id(self) -> int:
        return self.assignment.checkpoint.attempt

    @cached_property
    def suffixes(self) -> list[str]:
        return _suffixes(self.assignment.cells)

    def note(self, entries: Iterable[Entry]) -> None:
        # A new mapping, since the driver's thread reads the old one.
        latest = dict(self.latest)
        for cell, _, name, value in entries:
            shown = name if cell is None else name + self.suffixes[cell]
            if shown in latest or len(latest) < MOST_METRICS:
                latest[shown] = value
        self.latest = {name: _as_json(value) for name, value in latest.items()}


@dataclass
class _NodeTap:
    actor: Any
    used: float
    call: Any = None


class LiveFeed:
    def __init__(self, files: Files, grid: str, shard: Shard | None, snapshot: Snapshot) -> None:
        by_value()
        ray.cloudpickle.register_pickle_by_value(node_log_reader)
        self._busy: Sequence[_Busy] = ()
        writer = file_name(str(shard or ""))
        self._open_writer = partial(LiveWriter, files, grid, writer)
        self._snapshot = snapshot
        self._taps: dict[str, _NodeTap] = {}
        self._attempts: dict[str, _Attempt] = {}
        """By worker."""
        self._endings: deque[tuple[Assignment, Values | None]] = deque()
        self._unwritten: list[pl.DataFrame] = []
        self._done: set[str] = set()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_feeding, daemon=True)
        self._thread.start()

    def follow(self, slots: Iterable[WorkerHandle]) -> None:
        self._busy = [
            _Busy(slot.name, slot.info.node, slot.since, [each for _, each in slot.batch])
            for slot in slots
            if slot.info is not None
        ]

    def latest(self, slot: WorkerHandle) -> Latest:
        """The latest value of each metric of its trial, as JSON can hold it."""
        attempt = self._attempts.get(slot.name)
        return attempt.latest if attempt and attempt.assignment is slot.batch[0][1] else {}

    def ended(self, assignment: Assignment, outcome: Outcome) -> None:
        self._endings.append(
            (assignment, None if outcome.ending == Ending.DONE else outcome.values)
        )

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        for each in self._taps.values():
            ray.kill(each.actor)

    @cached_property
    def _writer(self) -> LiveWriter:
        return self._open_writer()

    def _keep_feeding(self) -> None:
        closed = False
        while not closed:
            closed = self._closed.wait(ROUND_SECONDS)
            # Nothing here may end a run, and rows that could not be written are tried again.
            try:
                if not closed:
                    self._read_nodes()
                self._write()
                if closed:
                    self._writer.close()
            except Exception as error:
                log.warning(f"the curves of running trials could not be stored: {error}")

    def _read_nodes(self) -> None:
        now = time.monotonic()
        asked: defaultdict[str, dict[str, tuple[int, int, int]]] = defaultdict(dict)
        for busy in self._busy:
            if now - busy.since >= YOUNG_SECONDS:
                read = self._attempts.get(busy.worker)
                offsets = (read.id, read.spooled, read.printed) if read else (0, 0, 0)
                asked[busy.node][busy.worker] = offsets
        for node, workers in asked.items():
            if node not in self._taps:
                actor: Any = ray.remote(node_log_reader.NodeLogReader)
                there = actor.options(
                    num_cpus=0, label_selector=on_node(node), enable_task_events=False
                )
                self._taps[node] = _NodeTap(there.remote(vars(self._snapshot)), now)
            each = self._taps[node]
            each.used = now
            each.call = each.call or each.actor.read.remote(workers, OUTPUT_BYTES)
        calls = [each.call for each in self._taps.values() if each.call]
        answered = set(ray.wait(calls, num_returns=len(calls), timeout=1)[0]) if calls else set()
        for node, each in list(self._taps.items()):
            usable = now - each.used < IDLE_SECONDS
            if each.call in answered:
                call, each.call = each.call, None
                try:
                    self._take(ray.get(call))
                except ray.exceptions.RayError:
                    usable = False
            if not usable:
                ray.kill(self._taps.pop(node).actor)

    def _take(self, news: Iterable[tuple[Any, ...]]) -> None:
        running = {
            (busy.worker, assignment.checkpoint.attempt): assignment
            for busy in self._busy
            for assignment in busy.assignments
        }
        rows: list[tuple[Any, ...]] = []
        for worker, number, spooled, entries, printed, output in news:
            if (assignment := running.get((worker, number))) is None:
                continue
            attempt = self._attempts.get(worker)
            if attempt is None or attempt.assignment is not assignment:
                attempt = self._attempts[worker] = _Attempt(assignment)
            attempt.spooled, attempt.printed = spooled, printed
            attempt.note(entries)
            rows += _rows(assignment, entries)
            if text := attempt.decoder.decode(output):
                rows.append((assignment.checkpoint.trial, number, None, printed, None, None, text))
        self._add(rows)

    def _write(self) -> None:
        for _ in range(len(self._endings)):
            assignment, values = self._endings.popleft()
            if values is None:
                self._done.add(assignment.checkpoint.trial)
            else:
                self._add(_rows(assignment, ((*key, value) for key, value in values.items())))
        if self._unwritten:
            self._writer.add(pl.concat(self._unwritten))
            self._unwritten.clear()
        self._writer.forget(self._done)
        self._done.clear()
        workers = {busy.worker: busy.assignments for busy in self._busy}
        self._attempts = {
            worker: attempt
            for worker, attempt in self._attempts.items()
            if any(attempt.assignment is each for each in workers.get(worker, ()))
        }
        self._writer.merge({attempt.id for attempt in self._attempts.values()})

    def _add(self, rows: list[tuple[Any, ...]]) -> None:
        if rows:
            self._unwritten.append(pl.DataFrame(rows, COLUMNS, orient="row"))


def _rows(assignment: Assignment, entries: Iterable[Entry]) -> list[tuple[Any, ...]]:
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
