"""What trials have logged and printed before they have a result.

A run adds one segment every few seconds, for all of its trials. Segments never change. Older ones
are merged, which drops what finished trials logged, so a run keeps a few dozen files.
"""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from orchestrator.store.files import Files, file_name
from orchestrator.store.parquet import DamagedFile, checksum, encoded, parse

log = logging.getLogger(__name__)

LIVE = "live"
COLUMNS: dict[str, pl.DataType] = {
    "trial": pl.String(),
    "attempt": pl.Int64(),
    # Null for a value that holds for all of the trial's cells.
    "cell": pl.String(),
    # A row without a name is a piece of output, and its step counts the bytes printed so far.
    "step": pl.Int64(),
    "name": pl.String(),
    "value": pl.Float64(),
    "text": pl.String(),
}
IS_OUTPUT = pl.col("name").is_null()
OUTPUT_BYTES = 64 << 10
"""How much of a running trial's latest output is kept."""
RECENT = 12
"""The newest segments stay as they are, so that a reader who keeps up reads each row once."""
MOST_ROWS = 1_000_000
"""In a merged segment, which bounds the memory that a merge takes."""

_NAME = re.compile(r"(?P<writer>[^@]*)@(?P<last>\d+)-crc\w+\.rows")


class Segment(NamedTuple):
    """One file of live rows."""

    writer: str
    last: int
    """The highest `written` among its rows, and those that it was merged from."""
    name: str


def _segments(files: Files, grid: str) -> list[Segment]:
    """Each writer's, oldest first."""
    prefix = f"{file_name(grid)}@"
    # A listing made during a merge can lack both the old segments and the new one.
    names = files.names(LIVE)
    while names != (again := files.names(LIVE)):
        names = again
    matches = (_NAME.fullmatch(name, len(prefix)) for name in names if name.startswith(prefix))
    return sorted(Segment(m["writer"], int(m["last"]), f"{LIVE}/{m.string}") for m in matches if m)


def _read(files: Files, segment: Segment) -> pl.DataFrame | None:
    """None if it has been merged into another."""
    if (content := files.read(segment.name)) is None:
        return None
    try:
        return parse(segment.name, content)
    except DamagedFile:
        # Segments are not synced, so a power cut can do this. They hold no result.
        log.warning(f"{files.url}/{segment.name} is damaged, so unfinished curves may have gaps.")
        return no_rows()


def no_rows() -> pl.DataFrame:
    return pl.DataFrame(schema=COLUMNS | {"written": pl.Int64()})


def current(rows: pl.DataFrame) -> pl.DataFrame:
    """Of rows in the order written: each trial's newest attempt, and the end of its output."""
    newest = pl.col("attempt") == pl.col("attempt").max().over("trial", IS_OUTPUT)
    printed = pl.when(IS_OUTPUT).then("step")
    recent = ~IS_OUTPUT | (printed > printed.max().over("trial") - OUTPUT_BYTES)
    keys = ["trial", "cell", "step", "name"]
    return rows.filter(newest).filter(recent).unique(keys, keep="last", maintain_order=True)


class LiveReader:
    """Reads each of a grid's rows once, however often it is asked."""

    def __init__(self, files: Files, grid: str) -> None:
        self._files = files
        self._grid = grid
        self._read_up_to: dict[str, int] = {}

    def news(self) -> Iterator[pl.DataFrame]:
        """The rows that were written since the last call, a segment at a time."""
        for segment in _segments(self._files, self._grid):
            if segment.last > (seen := self._read_up_to.get(segment.writer, 0)):
                if (rows := _read(self._files, segment)) is None:
                    yield from self.news()
                    return
                self._read_up_to[segment.writer] = segment.last
                yield rows.filter(pl.col("written") > seen)


class _Held(NamedTuple):
    segment: Segment
    counts: Mapping[tuple[str, int, bool], int]
    """Its rows for each trial and attempt, output apart from values."""


class LiveWriter:
    """Takes over the segments that earlier runs left under this name. The caller has its claim."""

    def __init__(self, files: Files, grid: str, writer: str = "") -> None:
        self._files = files
        self._prefix = f"{LIVE}/{file_name(grid)}@{writer}@"
        self._writer = writer
        self._curves: dict[str, int] = {}
        """The attempt whose values count, for each trial without a result."""
        self._held: list[_Held] = []
        for segment in _segments(files, grid):
            if segment.writer == self._writer and (rows := _read(files, segment)) is not None:
                self._hold(segment, rows)

    def trials(self) -> set[str]:
        return set(self._curves)

    def add(self, rows: pl.DataFrame) -> None:
        last = max(time.time_ns(), self._held[-1].segment.last + 1 if self._held else 0)
        rows = rows.with_columns(written=pl.lit(last, pl.Int64))
        self._hold(self._write(rows, last), rows)

    def forget(self, trials: Collection[str]) -> None:
        for trial in trials:
            self._curves.pop(trial, None)

    def merge(self, running: Collection[int]) -> None:
        """Merges neighbours of about one size. Output stays for the `running` attempts alone."""
        index = len(self._held) - RECENT - 2
        while index >= 0:
            older, newer = (self._wanted(held, running) for held in self._held[index : index + 2])
            if older <= 2 * newer and older + newer <= MOST_ROWS:
                self._replace(index, index + 2, running)
            index -= 1

    def close(self) -> None:
        """Leaves only the curves of unfinished trials, in as few segments as hold them."""
        end = len(self._held)
        while end:
            start, size = end - 1, self._wanted(self._held[end - 1], ())
            while start:
                size += self._wanted(self._held[start - 1], ())
                if size > MOST_ROWS:
                    break
                start -= 1
            first = self._held[start]
            if end - start > 1 or not 0 < self._wanted(first, ()) == sum(first.counts.values()):
                self._replace(start, end, ())
            end = start

    def _hold(self, segment: Segment, rows: pl.DataFrame) -> None:
        held = _held(segment, rows)
        self._held.append(held)
        for trial, attempt, is_output in held.counts:
            if not is_output:
                self._curves[trial] = max(attempt, self._curves.get(trial, 0))

    def _is_wanted(self, key: tuple[str, int, bool], running: Collection[int]) -> bool:
        trial, attempt, is_output = key
        return attempt in running if is_output else self._curves.get(trial) == attempt

    def _wanted(self, held: _Held, running: Collection[int]) -> int:
        return sum(count for key, count in held.counts.items() if self._is_wanted(key, running))

    def _replace(self, start: int, end: int, running: Collection[int]) -> None:
        old = self._held[start:end]
        rows = current(pl.concat([no_rows(), *self._wanted_rows(old, running)]))
        new = [_held(self._write(rows, old[-1].segment.last), rows)] if rows.height else []
        self._held[start:end] = new
        for segment in {held.segment for held in old} - {held.segment for held in new}:
            self._files.delete(segment.name)

    def _wanted_rows(
        self, segments: Sequence[_Held], running: Collection[int]
    ) -> Iterator[pl.DataFrame]:
        for held in segments:
            keys = [key for key in held.counts if self._is_wanted(key, running)]
            if keys and (rows := _read(self._files, held.segment)) is not None:
                wanted = pl.DataFrame(keys, ["trial", "attempt", "output"], orient="row")
                marked = rows.with_columns(output=IS_OUTPUT)
                kept = marked.join(wanted, on=wanted.columns, how="semi", maintain_order="left")
                yield kept.drop("output")

    def _write(self, rows: pl.DataFrame, last: int) -> Segment:
        content = encoded(rows)
        name = f"{self._prefix}{last}-{checksum(content)}.rows"
        self._files.write(name, content, durable=False)
        return Segment(self._writer, last, name)


def _held(segment: Segment, rows: pl.DataFrame) -> _Held:
    counts = rows.group_by("trial", "attempt", output=IS_OUTPUT).len()
    return _Held(segment, {(t, a, output): count for t, a, output, count in counts.iter_rows()})


def prune(files: Files, grid: str, keep_trials: Collection[str]) -> None:
    """Drops the curves of all other trials. The grid must not be running."""
    for name in {segment.writer for segment in _segments(files, grid)}:
        writer = LiveWriter(files, grid, name)
        writer.forget(writer.trials() - set(keep_trials))
        writer.close()
