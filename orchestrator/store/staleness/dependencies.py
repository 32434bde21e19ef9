"""The stored records of what results depend on, and the saved texts of their files."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from orchestrator.dependencies.record import Dependencies
from orchestrator.store.files import Files
from orchestrator.store.journal import write_part
from orchestrator.store.staleness.code_archives import (
    archived_codes,
    archived_dependencies,
    archived_texts,
)
from orchestrator.store.tables import (
    DEPENDENCIES,
    SOURCES,
    Table,
    index_table,
    read_table,
)

NewRows = list[tuple[Table, list[dict[str, Any]]]]


def read_dependencies(files: Files, codes: Iterable[str | None]) -> dict[str, Dependencies]:
    """The record of each of these codes that has one."""
    wanted = set(filter(None, codes))
    rows = _rows(files, DEPENDENCIES, wanted).iter_rows(named=True)
    found = {
        row["code"]: Dependencies.from_row(row | {"files": map(dict.values, row["files"])})
        for row in rows
    }
    return archived_dependencies(files, wanted - found.keys()) | found


def sources_of(files: Files, records: Iterable[Dependencies]) -> dict[str, bytes]:
    """The saved texts of these records' files, by their `Read.source`."""
    wanted = {read.source for record in records for read in record.files.values() if read.source}
    found = dict(_rows(files, SOURCES, wanted).select("source", "text").rows())
    return archived_texts(files, wanted - found.keys()) | found


class DependencyWriter:
    """Gives the rows that store each record and text once."""

    def __init__(self, files: Files) -> None:
        self._stored = {
            table.name: set(read_table(files, table, [table.key])[table.key])
            for table in (SOURCES, DEPENDENCIES)
        }

    def new_rows(self, record: Dependencies, texts: Mapping[str, bytes]) -> NewRows:
        rows: NewRows = []
        for source, text in texts.items():
            rows += self._once(SOURCES, source, {"text": text})
        if record.files and record.id not in self._stored[DEPENDENCIES.name]:
            rows += self._once(DEPENDENCIES, record.id, record.as_row())
        return rows

    def _once(self, table: Table, key: str, row: dict[str, Any]) -> NewRows:
        if key in self._stored[table.name]:
            return []
        self._stored[table.name].add(key)
        return [(table, [row | {table.key: key, "finished": time.time_ns() // 1000}])]


def write_dependencies(files: Files, rows: NewRows) -> None:
    for table in (SOURCES, DEPENDENCIES):
        own = [row for into, some in rows if into is table for row in some]
        if own:
            write_part(files, table, table.frame(own))
            index_table(files, table)


def saved_paths(records: Iterable[Dependencies]) -> set[str]:
    """The files of which these records have a text."""
    return {path for record in records for path, read in record.files.items() if read.source}


def copy_dependencies(
    source: Files,
    target: Files,
    codes: Iterable[str | None],
    withheld: Callable[[set[str]], set[str]] | None = None,
) -> None:
    """Adds the records of these codes that the target lacks, and their texts.

    `withheld` picks the paths whose texts are left out.
    """
    lacking = set(filter(None, codes)) - stored_codes(target) - archived_codes(target)
    records = read_dependencies(source, lacking)
    private = withheld(saved_paths(records.values())) if withheld else set()
    for code, record in records.items():
        bare = {
            path: record.files[path]._replace(source=None) for path in private & {*record.files}
        }
        records[code] = replace(record, files={**record.files, **bare})
    now = time.time_ns() // 1000
    stored = set(read_table(target, SOURCES, ["source"])["source"])
    texts = [
        {"source": key, "text": text, "finished": now}
        for key, text in sources_of(source, records.values()).items()
        if key not in stored
    ]
    rows = [each.as_row() | {"code": code, "finished": now} for code, each in records.items()]
    write_dependencies(target, [(SOURCES, texts), (DEPENDENCIES, rows)])


def stored_codes(files: Files) -> set[str]:
    return set(read_table(files, DEPENDENCIES, ["code"])["code"])


def source_keys(files: Files, codes: Collection[str]) -> set[str]:
    """Those of the texts that the records of these codes have."""
    records = _rows(files, DEPENDENCIES, codes)
    return set(records["files"].explode().struct["source"].drop_nulls())


def _rows(files: Files, table: Table, keys: Collection[str]) -> pl.DataFrame:
    if not keys:
        return table.frame([])
    wanted = pl.Series(list(keys))
    rows = read_table(files, table, list(table.columns), keys=wanted)
    rows = rows.filter(pl.col(table.key).is_in(wanted.implode()))
    return rows.sort("finished").unique(table.key, keep="first")
