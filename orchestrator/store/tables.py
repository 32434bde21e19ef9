"""The store's three append-only tables, and how they are read."""

from __future__ import annotations

import logging
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from orchestrator.store.files import Files

log = logging.getLogger(__name__)

TIME = pl.Datetime("us", "UTC")


@dataclass(frozen=True)
class Table:
    """Rows in sealed parts under `name/`, and in segments under `journal/name/` until then."""

    name: str
    suffix: str
    """Only records end in `.parquet`, so that `**/*.parquet` finds one schema."""
    columns: dict[str, pl.DataType]

    @property
    def journal(self) -> str:
        return f"journal/{self.name}"

    def frame(self, rows: Sequence[dict[str, Any]]) -> pl.DataFrame:
        # pyarrow builds nested columns from Python objects many times faster than polars.
        import pyarrow as pa

        schema = pl.DataFrame(schema=self.columns).to_arrow().schema
        return pl.DataFrame(pa.Table.from_pylist(rows, schema=schema))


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
)

TABLES = (RECORDS, FAILURES, LOGS)


class DamagedFile(Exception):
    pass


def checksum(content: bytes) -> str:
    """Goes at the end of a file's name, so that damage shows whichever columns are read."""
    return f"crc{zlib.crc32(content):08x}"


def parse(name: str, content: bytes, columns: Sequence[str] | None = None) -> pl.DataFrame:
    stated = re.search(r"-(crc[0-9a-f]{8})\.\w+$", name)
    if stated and stated[1] != checksum(content):
        raise DamagedFile("its checksum is wrong")
    try:
        return pl.read_parquet(content, columns=None if columns is None else list(columns))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise DamagedFile(str(error).splitlines()[0]) from error


def read_table(
    files: Files,
    table: Table,
    columns: Sequence[str],
    *,
    shrink: Callable[[pl.DataFrame], pl.DataFrame] = lambda frame: frame,
    repair: bool = False,
) -> pl.DataFrame:
    """All rows, the journal's included. A row can come twice while its journal is being sealed.

    `shrink` is applied to each file's rows. `repair` moves damaged files out of the way.
    """
    frames = [shrink(pl.DataFrame(schema=table.columns).select(columns))]
    for name, content in _contents(files, table):
        try:
            frames.append(shrink(parse(name, content, columns)))
        except DamagedFile as damage:
            if repair:
                set_aside(files, name, content, damage)
            else:
                mend = " The next submit sets it aside and runs its cells again." * (
                    table is RECORDS
                )
                log.warning(f"{files.url}/{name} is damaged ({damage}) and was left out.{mend}")
    return pl.concat(frames)


def set_aside(files: Files, name: str, content: bytes, damage: DamagedFile) -> None:
    aside = f"damaged/{name.replace('/', '-')}.damaged"
    files.write(aside, content)
    files.delete(name)
    log.warning(f"{files.url}/{name} is damaged ({damage}). It was set aside as {aside}.")


def _contents(files: Files, table: Table) -> Iterator[tuple[str, bytes]]:
    # A segment is deleted only once a later segment or a part holds its rows. So the journal is
    # listed again whenever one has gone, and the parts are listed last.
    seen: set[str] = set()
    while unread := [name for name in files.names(table.journal) if name not in seen]:
        seen.update(unread)
        complete = True
        for name in unread:
            content = files.read(f"{table.journal}/{name}")
            if content is None:
                complete = False
            else:
                yield f"{table.journal}/{name}", content
        if complete:
            break
    for name in files.names(table.name):
        if name.endswith(table.suffix):
            content = files.read(f"{table.name}/{name}")
            if content is not None:
                yield f"{table.name}/{name}", content
