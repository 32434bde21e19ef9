"""Parquet files that never change, and whose names end in their checksum.

A reader's glob would fail now and then on a file that is replaced, even by a rename.
"""

from __future__ import annotations

import contextlib
import io
import re
import zlib
from collections.abc import Iterator, Mapping

import polars as pl

from orchestrator.errors import InputError

ROW_GROUP_BYTES = 4 << 20
"""A reader that wants one row decodes about this much."""

_STATED = re.compile(r"-(crc[0-9a-f]{8})\.\w+$")


class DamagedFile(Exception):
    pass


def checksum(content: bytes) -> str:
    """Goes at the end of a file's name, so that damage shows whichever columns are read."""
    return f"crc{zlib.crc32(content):08x}"


def encoded(rows: pl.DataFrame, group_bytes: int = ROW_GROUP_BYTES) -> bytes:
    buffer = io.BytesIO()
    group = rows.height * group_bytes // max(1, int(rows.estimated_size()))
    rows.write_parquet(buffer, row_group_size=max(1, min(group, rows.height)))
    return buffer.getvalue()


def parse(name: str, content: bytes) -> pl.DataFrame:
    with scanned(name, content) as rows:
        return rows.collect()


@contextlib.contextmanager
def scanned(
    name: str, content: bytes, columns: Mapping[str, pl.DataType] | None = None
) -> Iterator[pl.LazyFrame]:
    """Collect within the block. Any of `columns` that the file lacks is null.

    Only a wrong checksum makes a file damaged, or where its name has none, a failure to read it.
    """
    stated = _STATED.search(name)
    if stated and stated[1] != checksum(content):
        raise DamagedFile("its checksum is wrong")
    try:
        rows = pl.scan_parquet(content)
        if columns is not None:
            has = rows.collect_schema()
            rows = rows.with_columns(
                (pl.col(column) if column in has else pl.lit(None)).cast(kind).alias(column)
                for column, kind in columns.items()
                if has.get(column) != kind
            )
        yield rows
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        if not stated:
            raise DamagedFile(cause) from error
        raise InputError(
            f"the store's file {name} is intact, but cannot be read ({cause}). It was left "
            "untouched; a newer orch or polars may have written it."
        ) from error
