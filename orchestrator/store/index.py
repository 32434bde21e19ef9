"""Which parts of a table hold which ids, so that a small grid does not pay for a large store.

The index is a cache. A part that it does not list is read, so losing it costs only time.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence

import polars as pl

from orchestrator.store.files import Files
from orchestrator.store.parquet import DamagedFile, checksum, encoded, scanned

INDEX = "index"
_COLUMNS = {"part": pl.String(), "count": pl.UInt32(), "keys": pl.List(pl.UInt64)}


def parts_without(files: Files, table: str, ids: pl.Series) -> set[str]:
    """The parts that are known to hold none of these ids."""

    def look_up(index: pl.LazyFrame) -> pl.DataFrame:
        if 2 * len(ids) > index.select(pl.col("count").sum()).collect().item():
            # Few parts would be spared, and looking them up takes as long as reading them.
            return index.select("part").head(0).collect()
        holds = pl.col("keys").list.eval(pl.element().is_in(_keys(ids).implode())).list.any()
        return index.filter(~holds).select("part").collect()

    return set(_read(files, _names(files, table), look_up)["part"])


def update_index(
    files: Files, table: str, parts: Sequence[str], ids_in: Callable[[str], pl.Series | None]
) -> None:
    """Makes it list exactly these parts, but for those of which `ids_in` gives None."""
    older = _names(files, table)
    listed = _read(files, older, lambda index: index.select("part").collect())["part"]
    if set(listed) == set(parts):
        return
    index = _read(files, older, lambda index: index.filter(pl.col("part").is_in(parts)).collect())
    added = [
        pl.DataFrame({"part": part, "count": len(ids), "keys": _keys(ids).implode()}, _COLUMNS)
        for part in sorted(set(parts) - set(index["part"]))
        if (ids := ids_in(part)) is not None
    ]
    content = encoded(pl.concat([index, *added], rechunk=True), 1 << 20)
    files.write(f"{INDEX}/{table}-{time.time_ns()}-{checksum(content)}.index", content)
    for name in older:
        files.delete(name)


def _keys(ids: pl.Series) -> pl.Series:
    """An id's first 60 bits. Two ids that share a key cost only a needless read."""
    return ids.str.head(15).str.to_integer(base=16, strict=False).abs().cast(pl.UInt64).fill_null(0)


def _names(files: Files, table: str) -> list[str]:
    return [f"{INDEX}/{name}" for name in files.names(INDEX) if name.startswith(f"{table}-")]


def _read(
    files: Files, names: Sequence[str], query: Callable[[pl.LazyFrame], pl.DataFrame]
) -> pl.DataFrame:
    for name in reversed(names):
        try:
            with scanned(name, files.read(name) or b"") as index:
                return query(index)
        except DamagedFile:
            continue
    return pl.DataFrame(schema=_COLUMNS)
