"""The store's append-only tables, and how they are read."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any

import polars as pl

from orchestrator.store.files import Files
from orchestrator.store.index import parts_without, update_index
from orchestrator.store.parquet import DamagedFile, scanned

log = logging.getLogger(__name__)

TIME = pl.Datetime("us", "UTC")
DAMAGED = "damaged"


@dataclass(frozen=True)
class Table:
    """Rows in sealed parts under `name/`, and in segments under `journal/name/` until then."""

    name: str
    suffix: str
    """Only records end in `.parquet`, so that `**/*.parquet` finds one schema."""
    columns: dict[str, pl.DataType]
    key: str = "cell"
    """The id by which rows are looked up."""
    bulky: frozenset[str] = frozenset()
    """Columns of which one value can take megabytes."""
    of_record: bool = False
    """Each row adds to the record with its ids and `finished`, and comes and goes with it."""
    told_apart_by: tuple[str, ...] = ()
    """Further columns of its identity, where ids and `finished` can be equal in several rows."""

    @property
    def result_key(self) -> list[str]:
        """The columns that say which result a row belongs to."""
        return [column for column in ("cell", "trial", "finished") if column in self.columns]

    @property
    def identity(self) -> list[str]:
        """Rows that agree in these columns are copies of one row."""
        return [*self.result_key, *self.told_apart_by]

    @property
    def journal(self) -> str:
        return f"journal/{self.name}"

    def frame(self, rows: Sequence[dict[str, Any]]) -> pl.DataFrame:
        return pl.DataFrame(
            _column(name, [row.get(name) for row in rows], dtype)
            for name, dtype in self.columns.items()
        )


def _column(name: str, values: list[Any], dtype: pl.DataType) -> pl.Series:
    """A nested value is a list of tuples. polars builds those many times faster field by field."""
    if not (values and isinstance(dtype, pl.List) and isinstance(dtype.inner, pl.Struct)):
        return pl.Series(name, values, dtype)
    lists = [value or () for value in values]
    entries = list(chain.from_iterable(lists))
    rows = pl.DataFrame({"length": list(map(len, lists))}).with_row_index("row")
    owners = rows.filter(pl.col("length") > 0).select(pl.col("row").repeat_by("length").explode())
    flat = pl.DataFrame(
        pl.Series(field.name, list(map(itemgetter(index), entries)), field.dtype)
        for index, field in enumerate(dtype.inner.fields)
    )
    nested = owners.with_columns(flat.to_struct(name)).group_by("row").agg(name)
    whole = rows.join(nested, "row", "left", maintain_order="left")
    return whole.select(pl.col(name).fill_null(pl.lit([], dtype))).to_series()


RECORDS = Table(
    "records",
    ".parquet",
    {
        "format": pl.Int64(),
        "cell": pl.String(),
        "trial": pl.String(),
        "grid": pl.String(),
        "workload": pl.String(),
        "version": pl.String(),
        "seed": pl.Int64(),
        "params": pl.String(),
        "metrics": pl.List(
            pl.Struct({"step": pl.Int64, "name": pl.String, "value": pl.Float64, "text": pl.String})
        ),
        "points": pl.String(),
        "code": pl.String(),
        "data": pl.String(),
        "commit": pl.String(),
        "packages": pl.String(),
        "host": pl.String(),
        "device": pl.String(),
        "attempts": pl.Int64(),
        "seconds": pl.Float64(),
        "trial_cells": pl.Int64(),
        "peak_memory": pl.Int64(),
        "peak_gpu_memory": pl.Int64(),
        "finished": TIME,
    },
    bulky=frozenset({"metrics", "points"}),
)

FAILURES = Table(
    "failures",
    ".part",
    {
        "cell": pl.String(),
        "trial": pl.String(),
        "cause": pl.String(),
        "site": pl.String(),
        "traceback": pl.String(),
        "finished": TIME,
    },
)

LOGS = Table(
    "logs",
    ".part",
    {
        "trial": pl.String(),
        "ending": pl.String(),
        "host": pl.String(),
        "output": pl.String(),
        "traceback": pl.String(),
        "finished": TIME,
    },
    key="trial",
    bulky=frozenset({"output"}),
)

FOLDERS = Table(
    "folders",
    ".part",
    {"trial": pl.String(), "began": pl.Int64(), "finished": TIME},
    key="trial",
    of_record=True,
)
"""The folder of each result that has one. `finished` is that of its records."""

EARLY_STOPS = Table(
    "early_stops",
    ".part",
    {"cell": pl.String(), "trial": pl.String(), "cause": pl.String(), "finished": TIME},
    of_record=True,
)
"""The results whose trials `stop_if` ended."""

EXAMPLE_PARTS = Table(
    "example_parts",
    ".part",
    {
        "cell": pl.String(),
        "trial": pl.String(),
        "metrics": pl.List(
            pl.Struct(
                {
                    "step": pl.Int64,
                    "name": pl.String,
                    "value": pl.Float64,
                    "parts": pl.List(pl.Float64),
                }
            )
        ),
        "finished": TIME,
    },
    bulky=frozenset({"metrics"}),
    of_record=True,
)
"""For a result's `Examples`, the mean over each part of the test set."""

CANCELLATIONS = Table(
    "cancellations",
    ".part",
    {"trial": pl.String(), "cancelled": pl.Boolean(), "replaces": TIME, "finished": TIME},
    key="trial",
)
"""A trial's newest row counts. `cancelled` is false where it was taken back.

If the trial was being run again, `replaces` is the `finished` of the result that it was to replace.
"""

ACCEPTANCES = Table(
    "acceptances",
    ".part",
    {
        "cell": pl.String(),
        "trial": pl.String(),
        "code": pl.String(),
        "data": pl.String(),
        "accepted": TIME,
        "finished": TIME,
    },
    of_record=True,
    told_apart_by=("code", "accepted"),
)
"""A result also counts as one that ran with this `code` and `data`."""

DEPENDENCIES = Table(
    "dependencies",
    ".part",
    {
        "code": pl.String(),
        "files": pl.List(
            pl.Struct(
                {
                    "path": pl.String,
                    "digest": pl.String,
                    "source": pl.String,
                    "is_pattern": pl.Boolean,
                    "through": pl.String,
                }
            )
        ),
        "declared": pl.String(),
        "entry": pl.String(),
        "folder": pl.String(),
        "finished": TIME,
    },
    key="code",
    told_apart_by=("code",),
)
"""What the results with this `code` read."""

SOURCES = Table(
    "sources",
    ".part",
    {"source": pl.String(), "text": pl.Binary(), "finished": TIME},
    key="source",
    bulky=frozenset({"text"}),
    told_apart_by=("source",),
)
"""The texts of the code and configuration that results read."""

TABLES = (ACCEPTANCES, FOLDERS, EARLY_STOPS, EXAMPLE_PARTS, RECORDS, FAILURES, LOGS, CANCELLATIONS)
"""Those whose rows belong to a cell or a trial."""
WRITING_ORDER = (SOURCES, DEPENDENCIES, *TABLES)
"""No record is durable before what belongs to it."""


MOST_KEYS = 200_000
"""For more than these, dropping the rows of others part by part costs more than it saves."""
SPAN_BYTES = 8 << 20
"""Of a large part, about this much is decoded at a time."""
GAP_BYTES = 512 << 10
"""A longer stretch of rows that nobody asked for is skipped."""


def read_table(
    files: Files,
    table: Table,
    columns: Sequence[str],
    *,
    keys: pl.Series | None = None,
    shrink: Callable[[pl.DataFrame], pl.DataFrame] = lambda frame: frame,
    repair: bool = False,
    seen: set[str] | None = None,
) -> pl.DataFrame:
    """The rows, the journal's included. A row can come twice while its file is being replaced.

    `keys` are the values of `table.key` that are wanted; over `MOST_KEYS`, others come too.
    `shrink` is applied to a few rows at a time. `repair` moves damaged files out of the way.
    The files in `seen` are skipped, and it gains those that are read.
    """
    seen = set() if seen is None else seen
    if keys is not None:
        seen.update(f"{table.name}/{part}" for part in parts_without(files, table.name, keys))
        keys = keys if len(keys) <= MOST_KEYS else None
    frames = [shrink(pl.DataFrame(schema=table.columns).select(columns))]
    for name, content in contents(files, table, seen):
        try:
            with scanned(name, content, table.columns) as rows:
                frames += list(map(shrink, _spans(rows, len(content), table, columns, keys)))
        except DamagedFile as damage:
            if repair:
                set_aside(files, name, content, damage)
            else:
                message = f"{files.url}/{name} is damaged ({damage}) and was left out."
                if table is RECORDS:
                    message += " The next submit sets it aside and runs its cells again."
                log.warning(message)
    return pl.concat(frames, how="diagonal")


def set_aside(files: Files, name: str, content: bytes, damage: DamagedFile) -> None:
    aside = f"{DAMAGED}/{name.replace('/', '-')}.damaged"
    files.write(aside, content)
    files.delete(name)
    log.warning(f"{files.url}/{name} is damaged ({damage}). It was set aside as {aside}.")


def aside_names(files: Files, table: Table) -> list[str]:
    """The table's parts and segments that were set aside."""
    starts = (f"{table.name}-", f"{table.journal.replace('/', '-')}-")
    return [f"{DAMAGED}/{name}" for name in files.names(DAMAGED) if name.startswith(starts)]


def part_names(files: Files, table: Table) -> list[str]:
    return [name for name in files.names(table.name) if name.endswith(table.suffix)]


def index_table(files: Files, table: Table) -> None:
    def ids_in(part: str) -> pl.Series | None:
        content = files.read(f"{table.name}/{part}") or b""
        with contextlib.suppress(DamagedFile), scanned(part, content, table.columns) as rows:
            return rows.select(table.key).collect().to_series()
        return None

    # A full disk must not fail the run for the sake of a cache.
    with contextlib.suppress(OSError):
        update_index(files, table.name, part_names(files, table), ids_in)


def _spans(
    rows: pl.LazyFrame, size: int, table: Table, columns: Sequence[str], keys: pl.Series | None
) -> Iterator[pl.DataFrame]:
    """The wanted rows of a file of `size` bytes, in pieces."""
    wanted = pl.lit(True) if keys is None else pl.col(table.key).is_in(keys.implode())
    if size <= GAP_BYTES or table.bulky.isdisjoint(columns):
        # A filter within the scan would hash the keys anew for each row group.
        yield rows.select({table.key, *columns}).collect().filter(wanted).select(columns)
        return
    found = rows.select(table.key).with_columns(wanted=wanted).collect().with_row_index("row")
    offset = pl.col("row") * (size / max(found.height, 1))
    begins = (offset.diff() > GAP_BYTES + size / max(found.height, 1)) | (
        (offset // SPAN_BYTES).diff() > 0
    )
    spans = (
        found.filter("wanted")
        .group_by(span=begins.fill_null(False).cum_sum(), maintain_order=True)
        .agg(first=pl.col("row").first(), last=pl.col("row").last())
    )
    for _, first, last in spans.iter_rows():
        span = rows.select(columns).slice(first, last - first + 1).collect()
        yield span.filter(found["wanted"][first : last + 1])


def contents(files: Files, table: Table, seen: set[str]) -> Iterator[tuple[str, bytes]]:
    """The name and bytes of each of the table's files that is not in `seen`."""
    # A file is deleted only once a later one holds those of its rows that stay. So a folder is
    # listed until it shows nothing new, and the parts are listed after the journal.
    for folder, suffix in ((table.journal, ""), (table.name, table.suffix)):
        while unread := [
            name
            for base in files.names(folder)
            if base.endswith(suffix) and (name := f"{folder}/{base}") not in seen
        ]:
            seen.update(unread)
            complete = True
            for name in unread:
                content = files.read(name)
                if content is None:
                    complete = False
                else:
                    yield name, content
            # Busy runs would keep a slow reader in the journal for ever.
            if complete and folder == table.journal:
                break
