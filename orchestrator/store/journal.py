"""Writing tables: rows are durable within a second, and end up in few files."""

from __future__ import annotations

import io
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from orchestrator.store.files import Files, file_name
from orchestrator.store.tables import TABLES, DamagedFile, Table, checksum, parse, set_aside

FLUSH_SECONDS = 1.0
FIRST_SEAL_SECONDS = 10.0
SEAL_GROWTH = 0.25
"""The time between seals, as a share of the run's age: a week makes about fifty parts."""
SEAL_BYTES = 256 << 20
MERGE_COUNT = 12
"""This many segments of one size become one, so the journal's files grow with log(time)."""


def parts_after(seconds: float) -> int:
    """How many parts a run seals, if trials keep finishing for that long."""
    parts, age = 1, FIRST_SEAL_SECONDS
    while age < seconds:
        parts, age = parts + 1, age + _between_seals(age)
    return parts


def _between_seals(age: float) -> float:
    return max(FIRST_SEAL_SECONDS, SEAL_GROWTH * age)


def write_part(files: Files, table: Table, rows: pl.DataFrame) -> None:
    _write(files, f"{table.name}/", rows, table.suffix)


def _write(files: Files, prefix: str, rows: pl.DataFrame, suffix: str) -> str:
    buffer = io.BytesIO()
    rows.write_parquet(buffer)
    content = buffer.getvalue()
    name = f"{prefix}{time.time_ns()}-{checksum(content)}{suffix}"
    files.write(name, content)
    return name


def seal_leftovers(files: Files, grid: str) -> None:
    """Seals what a dead run of this grid left in the journal. The caller holds the grid's claim."""
    for table in TABLES:
        segments = []
        for base in files.names(table.journal):
            name = f"{table.journal}/{base}"
            if base.startswith(f"{file_name(grid)}@") and (content := files.read(name)) is not None:
                try:
                    segments.append(_Segment(name, parse(name, content), 0))
                except DamagedFile as damage:
                    set_aside(files, name, content, damage)
        if segments:
            # A run that died in a merge left some rows in two segments.
            key = [column for column in ("cell", "trial", "finished") if column in table.columns]
            write_part(files, table, _rows(segments).unique(key, maintain_order=True))
            _delete(files, segments)


class _Segment(NamedTuple):
    name: str
    rows: pl.DataFrame
    merges: int


def _rows(segments: Sequence[_Segment]) -> pl.DataFrame:
    return pl.concat([segment.rows for segment in segments], rechunk=True)


def _delete(files: Files, segments: Sequence[_Segment]) -> None:
    for segment in segments:
        files.delete(segment.name)


@dataclass
class _Batch:
    rows: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    obsolete: list[str] = field(default_factory=list)
    trials: int = 0


class Journal:
    """Takes rows from the scheduler's thread and writes them on its own, so that none waits."""

    def __init__(self, files: Files, grid: str) -> None:
        self.stored = 0
        """How many finished trials are durable."""
        self.error: Exception | None = None
        """Why the last write failed. Its rows are kept and tried again."""
        self._files = files
        self._grid = file_name(grid)
        self._open = _Batch()
        self._unwritten: list[_Batch] = []
        self._segments: dict[str, list[_Segment]] = {table.name: [] for table in TABLES}
        self._adding = threading.Lock()
        self._writing = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)
        self._thread.start()

    def add(self, table: Table, rows: Sequence[dict[str, Any]]) -> None:
        with self._adding:
            self._open.rows.setdefault(table.name, []).extend(rows)

    def add_trial(
        self, table: Table, rows: Sequence[dict[str, Any]], obsolete: Sequence[str] = ()
    ) -> None:
        """Adds a trial's rows, all to one file. The `obsolete` files go once they are durable."""
        with self._adding:
            self._open.rows.setdefault(table.name, []).extend(rows)
            self._open.obsolete.extend(obsolete)
            self._open.trials += 1

    def flush(self) -> None:
        with self._writing:
            with self._adding:
                self._unwritten.append(self._open)
                self._open = _Batch()
            while self._unwritten:
                batch = self._unwritten[0]
                for table in TABLES:
                    if table.name in batch.rows:
                        self._add_segment(table, table.frame(batch.rows[table.name]), 0)
                        del batch.rows[table.name]
                self._unwritten.pop(0)
                self.stored += batch.trials
                for name in batch.obsolete:
                    self._files.delete(name)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self.flush()
        self._seal()

    def _keep_writing(self) -> None:
        started = time.monotonic()
        seal_at = started + FIRST_SEAL_SECONDS
        while not self._closed.wait(FLUSH_SECONDS):
            try:
                self.flush()
                now = time.monotonic()
                if now >= seal_at or self._size() > SEAL_BYTES:
                    if self._seal():
                        seal_at = now + _between_seals(now - started)
                else:
                    self._merge()
                self.error = None
            except Exception as error:
                self.error = error

    def _size(self) -> float:
        return sum(s.rows.estimated_size() for table in self._segments.values() for s in table)

    def _add_segment(self, table: Table, rows: pl.DataFrame, merges: int) -> None:
        name = _write(self._files, f"{table.journal}/{self._grid}@", rows, ".segment")
        self._segments[table.name].append(_Segment(name, rows, merges))

    def _merge(self) -> None:
        with self._writing:
            for table in TABLES:
                segments = self._segments[table.name]
                while len(last := segments[-MERGE_COUNT:]) == MERGE_COUNT:
                    if last[0].merges != last[-1].merges:
                        break
                    self._add_segment(table, _rows(last), last[0].merges + 1)
                    del segments[-MERGE_COUNT - 1 : -1]
                    _delete(self._files, last)

    def _seal(self) -> bool:
        with self._writing:
            tables = [table for table in TABLES if self._segments[table.name]]
            for table in tables:
                segments = self._segments[table.name]
                write_part(self._files, table, _rows(segments))
                self._segments[table.name] = []
                _delete(self._files, segments)
            return bool(tables)
