"""Taking things out of a store, so that a kill at any point leaves every other result in place.

A new part is written before the old one is deleted, so a kill can leave a row twice but never loses
one.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from orchestrator.store.artifacts.checkpoints import MODELS
from orchestrator.store.artifacts.folders import TRIALS
from orchestrator.store.files import Files
from orchestrator.store.journal import seal_segments, write_part
from orchestrator.store.parquet import parse
from orchestrator.store.runs.claims import live_claims
from orchestrator.store.runs.live import prune
from orchestrator.store.staleness.dependencies import source_keys, stored_codes
from orchestrator.store.tables import (
    DEPENDENCIES,
    RECORDS,
    SOURCES,
    TABLES,
    WRITING_ORDER,
    Table,
    index_table,
)
from orchestrator.store.upkeep.inventory import sized_rows


@dataclass(frozen=True)
class Removal:
    rows: Mapping[str, pl.DataFrame]
    """For each table, some of `StoreInventory.rows`. Those of the records have `superseded`."""
    names: Mapping[str, int]
    """Files and trials' folders with their sizes, in the order in which they go."""
    grids: Sequence[str]
    """The grids whose unfinished curves go too, except for the trials that are `staying`."""
    staying: pl.Series
    codes: frozenset[str]
    """Those whose records of what was read go, with the saved sources that only they have."""

    @property
    def size(self) -> int:
        return sum(self.names.values()) + sum(int(r["bytes"].sum()) for r in self.rows.values())

    def is_empty(self) -> bool:
        no_rows = all(rows.is_empty() for rows in self.rows.values())
        return no_rows and not self.names and not self.codes

    def within(self, agreed: Removal) -> Removal:
        """The part of it that was also on the list to which the user agreed."""
        rows = {
            table.name: self.rows[table.name].join(
                agreed.rows[table.name], on=table.identity, how="semi"
            )
            for table in TABLES
        }
        names = {name: size for name, size in self.names.items() if name in agreed.names}
        # A result that was not on the list stays, and may have one of the codes.
        is_whole = rows[RECORDS.name].height == self.rows[RECORDS.name].height
        return replace(self, rows=rows, names=names, codes=self.codes if is_whole else frozenset())


def seal_dead_journals(files: Files) -> None:
    """The caller holds the claim `UPKEEP`, so no run begins to write meanwhile."""
    stems = {
        name.partition("@")[0] for table in WRITING_ORDER for name in files.names(table.journal)
    }
    for stem in sorted(stems - set(live_claims(files))):
        seal_segments(files, stem)


def remove(files: Files, removal: Removal) -> None:
    """The caller holds the claim `UPKEEP`, and has sealed the dead journals."""
    # Models go first, since one without its result would be taken for that of a later one.
    for name in removal.names:
        if name.startswith(f"{MODELS}/"):
            files.delete(name)
    records = removal.rows[RECORDS.name]
    # An older result must not come back when the newest has gone, nor a result outlast its folder.
    if records["superseded"].any() and not records["superseded"].all():
        _drop_rows(files, RECORDS, records.filter("superseded"))
    for table in sorted(TABLES, key=lambda table: table is not RECORDS):
        _drop_rows(files, table, removal.rows[table.name])
        index_table(files, table)
    if removal.codes:
        _drop_codes(files, removal.codes)
    for name in removal.names:
        if name.startswith(f"{TRIALS}/"):
            files.delete_folder(name)
        else:
            files.delete(name)
    staying = set(removal.staying)
    for grid in removal.grids:
        prune(files, grid, staying)


def _drop_codes(files: Files, codes: frozenset[str]) -> None:
    """The records go after the texts that only they have, so that a kill shows what is left."""
    staying = stored_codes(files) - codes
    for table, kept in ((SOURCES, source_keys(files, staying)), (DEPENDENCIES, staying)):
        rows = sized_rows(files, table, table.identity)
        _drop_rows(files, table, rows.filter(~pl.col(table.key).is_in(list(kept))))
        index_table(files, table)


def _drop_rows(files: Files, table: Table, removed: pl.DataFrame) -> None:
    """Replaces each part that holds any by a new one. Copies of a row, left by a kill, go too."""
    identity = table.identity
    rows = (
        sized_rows(files, table, identity)
        .filter(~pl.col("file").str.starts_with(f"{table.journal}/"))
        .join(
            removed.select(*identity, removed=True).unique(),
            identity,
            "left",
            maintain_order="left",
        )
    )
    stays = pl.col("removed").is_null() & pl.struct(identity).is_last_distinct()
    parts = rows.select("file", stays=stays).partition_by("file", as_dict=True)
    for (name,), part in parts.items():
        if not part["stays"].all() and (content := files.read(name)) is not None:
            if part["stays"].any():
                write_part(files, table, parse(name, content).filter(part["stays"]))
            files.delete(name)
