"""Writing tables: rows are durable within a second, and end up in few files."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from orchestrator.store.files import Files, file_name
from orchestrator.store.parquet import DamagedFile, checksum, encoded, parse
from orchestrator.store.searches import is_search
from orchestrator.store.tables import (
    FAILURES,
    RECORDS,
    WRITING_ORDER,
    Table,
    index_table,
    set_aside,
)

log = logging.getLogger(__name__)

FLUSH_SECONDS = 1.0
FIRST_SEAL_SECONDS = 10.0
SEAL_GROWTH = 0.25
"""The time between seals, as a share of the run's age: a week makes about fifty parts."""
SEAL_BYTES = 32 << 20
"""A reader holds one part at a time, and verifies all of it for the sake of one row."""
MERGE_COUNT = 12
"""This many segments of one size become one, so the journal's files grow with log(time)."""

_UNSTORABLE = (ValueError, TypeError, OverflowError)


def parts_after(seconds: float) -> int:
    """How many parts a run seals, if trials keep finishing for that long."""
    parts, age = 1, FIRST_SEAL_SECONDS
    while age < seconds:
        parts, age = parts + 1, age + _between_seals(age)
    return parts


def _between_seals(age: float) -> float:
    return max(FIRST_SEAL_SECONDS, SEAL_GROWTH * age)


def write_part(files: Files, table: Table, rows: pl.DataFrame) -> None:
    if table is RECORDS and is_search(files):
        # They stay in the journal, so that no glob for `.parquet` in the user's store finds them.
        _write(files, f"{table.journal}/", rows, ".segment")
    else:
        _write(files, f"{table.name}/", rows, table.suffix)


def _write(files: Files, prefix: str, rows: pl.DataFrame, suffix: str) -> str:
    content = encoded(rows)
    name = f"{prefix}{time.time_ns()}-{checksum(content)}{suffix}"
    files.write(name, content)
    return name


def seal_leftovers(files: Files, grid: str, shards: str | None = None) -> None:
    """Seals what a dead run of this grid left in the journal. The caller holds the grid's claim.

    `shards` is the grid's `shards_stem`, if none of them is running.
    """
    names = (
        [name for table in WRITING_ORDER for name in files.names(table.journal)] if shards else []
    )
    theirs = {name.partition("@")[0] for name in names if shards and name.startswith(shards)}
    for stem in (file_name(grid), *theirs):
        seal_segments(files, stem)


def seal_segments(files: Files, stem: str) -> None:
    for table in WRITING_ORDER:
        segments = []
        for base in files.names(table.journal):
            name = f"{table.journal}/{base}"
            if base.startswith(f"{stem}@") and (content := files.read(name)) is not None:
                try:
                    segments.append(_Segment(name, parse(name, content), 0))
                except DamagedFile as damage:
                    set_aside(files, name, content, damage)
        if segments:
            # A run that died in a merge left some rows in two segments.
            rows = _rows(segments)
            write_part(files, table, rows.filter(pl.struct(table.identity).is_first_distinct()))
            _delete(files, segments)
        index_table(files, table)


class _Segment(NamedTuple):
    name: str
    rows: pl.DataFrame
    merges: int


def _rows(segments: Sequence[_Segment]) -> pl.DataFrame:
    return pl.concat([segment.rows for segment in segments], how="diagonal", rechunk=True)


def _delete(files: Files, segments: Sequence[_Segment]) -> None:
    for segment in segments:
        files.delete(segment.name)


class _Entry(NamedTuple):
    table: Table
    rows: Sequence[dict[str, Any]]
    obsolete: Sequence[str] = ()
    is_trial: bool = False


@dataclass
class _Batch:
    frames: dict[str, pl.DataFrame]
    obsolete: list[str]
    trials: int


def _batch(entries: Sequence[_Entry]) -> _Batch:
    rows: dict[str, list[dict[str, Any]]] = {}
    for entry in entries:
        rows.setdefault(entry.table.name, []).extend(entry.rows)
    return _Batch(
        {
            table.name: table.frame(rows[table.name])
            for table in WRITING_ORDER
            if table.name in rows
        },
        [name for entry in entries for name in entry.obsolete],
        sum(entry.is_trial for entry in entries),
    )


def _storable(entry: _Entry) -> _Entry:
    """The entry, or else its trial's failure, or its text with escapes, or nothing."""
    try:
        entry.table.frame(entry.rows)
    except _UNSTORABLE as error:
        what = repr(error.object[:200]) if isinstance(error, UnicodeEncodeError) else "a value"
        cause = f"its result cannot be stored, because of {what}: {error}"
    else:
        return entry
    if entry.table is RECORDS:
        failure = {"cause": cause, "site": "the result cannot be stored", "traceback": ""}
        rows = [{key: row[key] for key in RECORDS.identity} | failure for row in entry.rows]
        return _storable(_Entry(FAILURES, rows))
    escaped = [{key: _escaped(value) for key, value in row.items()} for row in entry.rows]
    if escaped != list(entry.rows):
        return _storable(entry._replace(rows=escaped))
    log.warning(f"a row of the table {entry.table.name} was left out: {cause}")
    return entry._replace(rows=[])


def _escaped(value: Any) -> Any:
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


class Journal:
    """Takes rows from the scheduler's thread and writes them on its own, so that none waits."""

    def __init__(self, files: Files, grid: str) -> None:
        self.stored = 0
        """How many finished trials are durable."""
        self.refused = 0
        """How many finished trials were stored as failures, since their rows could not be."""
        self.error: Exception | None = None
        """Why the last write failed. Its rows are kept and tried again."""
        self._files = files
        self._grid = file_name(grid)
        self._open: list[_Entry] = []
        self._unwritten: list[_Batch] = []
        self._segments: dict[str, list[_Segment]] = {table.name: [] for table in WRITING_ORDER}
        self._adding = threading.Lock()
        self._writing = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)
        self._thread.start()

    def add(self, table: Table, rows: Sequence[dict[str, Any]]) -> None:
        with self._adding:
            self._open.append(_Entry(table, rows))

    def add_trial(
        self, table: Table, rows: Sequence[dict[str, Any]], obsolete: Sequence[str] = ()
    ) -> None:
        """Adds a trial's rows, all to one file. The `obsolete` files go once they are durable."""
        with self._adding:
            self._open.append(_Entry(table, rows, obsolete, is_trial=True))

    def flush(self) -> None:
        with self._writing:
            with self._adding:
                entries = list(self._open)
            try:
                batch = _batch(entries)
            except _UNSTORABLE:
                batch = _batch(list(map(_storable, entries)))
            self.refused += sum(entry.is_trial for entry in entries) - batch.trials
            self._unwritten.append(batch)
            with self._adding:
                del self._open[: len(entries)]
            del entries
            while self._unwritten:
                batch = self._unwritten[0]
                for table in WRITING_ORDER:
                    if table.name in batch.frames:
                        self._add_segment(table, batch.frames[table.name], 0)
                        del batch.frames[table.name]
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
            for table in WRITING_ORDER:
                segments = self._segments[table.name]
                while len(last := segments[-MERGE_COUNT:]) == MERGE_COUNT:
                    if last[0].merges != last[-1].merges:
                        break
                    self._add_segment(table, _rows(last), last[0].merges + 1)
                    del segments[-MERGE_COUNT - 1 : -1]
                    _delete(self._files, last)

    def _seal(self) -> bool:
        with self._writing:
            tables = [table for table in WRITING_ORDER if self._segments[table.name]]
            for table in tables:
                segments = self._segments[table.name]
                write_part(self._files, table, _rows(segments))
                self._segments[table.name] = []
                _delete(self._files, segments)
        for table in tables:
            index_table(self._files, table)
        return bool(tables)
