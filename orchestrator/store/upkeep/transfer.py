"""Adds one store's results to another. Nothing of the source is unpickled, imported or changed.

Each step adds only what the target lacks, so a second run finishes one that was killed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import polars as pl

from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.privacy import is_hidden
from orchestrator.store.artifacts.checkpoints import CHECKPOINTS, MODELS, OBSERVED
from orchestrator.store.artifacts.folder_contents import Stored, folder_contents, links_in
from orchestrator.store.artifacts.folders import OPEN, TRIALS, folder_name
from orchestrator.store.artifacts.reusable import with_makers
from orchestrator.store.files import Files
from orchestrator.store.journal import write_part
from orchestrator.store.saved_grids.submits import write_submit
from orchestrator.store.staleness.dependencies import copy_dependencies
from orchestrator.store.staleness.freshness import Freshness
from orchestrator.store.staleness.workload_notes import Accepted, note_defaults
from orchestrator.store.tables import (
    ACCEPTANCES,
    FAILURES,
    FOLDERS,
    LOGS,
    RECORDS,
    TABLES,
    Table,
    index_table,
)
from orchestrator.store.upkeep.grid_placement import GridPlacement
from orchestrator.store.upkeep.id_translation import ID_SOURCE_COLUMNS, IdTranslation
from orchestrator.store.upkeep.inventory import (
    RESULT,
    Saved,
    StoreInventory,
    all_acceptances,
    belongs_to,
    file_rows,
    ids_of,
)

_ID = r"^[0-9a-f]{20}$"


class BundleScope(NamedTuple):
    """The part of a store that goes into a bundle."""

    grids: Sequence[Saved]
    results: pl.DataFrame
    """The `cell` and `finished` of each."""
    withheld: Callable[[set[str]], set[str]]
    """Picks the files whose saved text stays behind, by their paths from the grid's folder."""
    with_files: bool
    """Whether trials' folders go too, and what they printed or raised, which can hold secrets."""


class Transfer:
    """Its properties say what would be added. Only `run` writes."""

    def __init__(
        self,
        source: Files,
        target: StoreInventory,
        *,
        fresh: Sequence[tuple[Description, pl.DataFrame]] = (),
        scope: BundleScope | None = None,
        pickles: bool = False,
    ) -> None:
        """`fresh` has the target's grids, each with the states of its cells that are fresh."""
        self._theirs, self._ours = StoreInventory(source), target
        self._fresh, self._scope = fresh, scope
        self._with_files = scope is None or scope.with_files
        self._with_pickles = pickles
        self._tables = [table for table in TABLES if self._with_files or table is not LOGS]
        self._submits = self._theirs.submits if scope is None else scope.grids
        submits = (submit for submit, _ in self._submits)
        self._translation = IdTranslation(source, target.files, submits)

    @cached_property
    def records(self) -> pl.DataFrame:
        """The source's results, under the target's ids and with `old_cell` and `old_trial`."""
        columns = [*RECORDS.identity, "grid", "code", "data", *ID_SOURCE_COLUMNS]
        frames = [pl.DataFrame(schema=RECORDS.columns).select(columns)]
        frames += [rows for _, _, rows in file_rows(self._theirs.files, RECORDS, columns)]
        if self._scope is not None:
            # First, since translating a record notes its workload's defaults in the target.
            frames = [rows.join(self._scope.results, RESULT, "semi") for rows in frames]
        frames = [rows.with_columns(old_cell="cell", old_trial="trial") for rows in frames]
        records = pl.concat(self._translated_records(rows).drop("params") for rows in frames)
        return records.unique(RESULT, maintain_order=True)

    @cached_property
    def held_back(self) -> pl.DataFrame:
        """The results that are left out, since they would take the place of a fresh one here.

        A stale one can come, since a grid prefers a fresh result whichever is newer.
        """
        found = [self.records.select(RESULT).clear()]
        for grid, states in self._fresh:
            # A result that the source has too is one that it began from, and may supersede.
            ours = states.join(self.records, RESULT, "anti").unique("cell")
            newer = (
                self._absent.rename({"code": "ran_code", "data": "ran_data"})
                .join(ours.select("cell", "code", "data", ours="finished"), "cell")
                .filter(pl.col("finished") > pl.col("ours"))
                .with_columns(cell="old_cell", new_cell="cell")
            )
            if newer.height:
                fresh = Freshness(self._theirs.files, grid).judge(newer).filter(~pl.col("stale"))
                found.append(fresh.select(cell="new_cell", finished="finished"))
        return pl.concat(found).unique()

    @cached_property
    def new_records(self) -> pl.DataFrame:
        return self._absent.join(self.held_back, RESULT, "anti")

    @cached_property
    def new_grids(self) -> list[Saved]:
        """Under another name, where the target has a different grid of theirs."""
        if self._scope is not None:
            return self._grids
        return GridPlacement(self._ours).to_save(self._grids)

    @cached_property
    def new_rows(self) -> dict[str, pl.DataFrame]:
        """The identities of the rows to add, for each table."""
        done = ids_of([self._ours.records])
        new = {RECORDS.name: self.new_records}
        for table in self._tables:
            if table is RECORDS:
                continue
            rows = self._translated_rows(table, self._theirs.rows[table.name])
            if table is ACCEPTANCES:
                rows = self._acceptances()
            elif table.of_record:
                rows = rows.join(self._taken, table.result_key, "semi")
            elif table is not LOGS:
                # Their failure or cancellation says nothing of what has finished or runs here.
                rows = rows.filter(~belongs_to(done, rows), ~belongs_to(self._running, rows))
            new[table.name] = rows.join(self._ours.rows[table.name], table.identity, "anti")
        return new

    @cached_property
    def pickles(self) -> pl.DataFrame:
        """The models of the results and the checkpoints of unfinished trials, with `new_name`."""
        entries = self._entries.filter(~belongs_to(self._running, self._entries))
        checkpoints = entries.filter(~belongs_to(self._ours.records, entries), folder=CHECKPOINTS)
        notes = entries.filter(folder=OBSERVED).join(checkpoints, ["trial", "attempt"], "semi")
        # A model comes only if it belongs to the same result here as it does there.
        models = entries.filter(folder=MODELS)
        there = self._translated_rows(RECORDS, self._theirs.records.select(RECORDS.identity))
        here = pl.concat(
            each.select(RECORDS.identity) for each in (self._taken, self._ours.records)
        )
        kept = with_makers(models, there).join(with_makers(models, here), ["name", *RESULT], "semi")
        name = pl.format("{}/{}{}", "folder", "trial", pl.col("name").str.extract(r"/\w+(-.*)"))
        return (
            pl.concat([notes, checkpoints, models.join(kept, "name", "semi")])
            .with_columns(new_name=name)
            .filter(~pl.col("new_name").is_in(self._ours.entries["name"].implode()))
        )

    @cached_property
    def folders(self) -> dict[str, str]:
        """The names of the results' folders in the source, and in the target."""
        rows = self._theirs.rows[FOLDERS.name].with_columns(old="trial")
        rows = self._translated_rows(FOLDERS, rows).join(self._taken, FOLDERS.identity, "semi")
        return {
            folder_name(old, began): folder_name(new, began)
            for old, new, began in rows.select("old", "trial", "began").rows()
        }

    @cached_property
    def unfinished_folders(self) -> int:
        """How many trials have begun a folder in the source, and have a result in neither store."""
        begun = self._entries.filter(folder=OPEN)
        done = ids_of([self._ours.records, self.records])
        return begun.filter(~belongs_to(done, begun))["trial"].n_unique()

    @cached_property
    def stray_links(self) -> list[str]:
        """The source's links that are left out, since they lead to nothing in their folders."""
        return sorted(name for name, stored in self._folder_files.values() if stored is None)

    @cached_property
    def hidden_files(self) -> list[str]:
        """Those in the trials' folders that a bundle leaves out, by their paths in a folder."""
        paths = (name.split("/", 2)[-1] for name in self._folder_files if self._scope is not None)
        return sorted(set(filter(is_hidden, paths)))

    @cached_property
    def copies(self) -> dict[str, Stored]:
        """For each file that the target lacks, the one in the source."""
        copies = {
            new: stored
            for new, (_, stored) in self._folder_files.items()
            if stored is not None and (self._scope is None or not is_hidden(new))
        }
        if self._with_pickles:
            pickles = self.pickles.select("new_name", "name", "bytes").rows()
            copies |= {new: Stored(name, size) for new, name, size in pickles}
        return copies

    def is_empty(self) -> bool:
        no_rows = all(rows.is_empty() for rows in self.new_rows.values())
        return no_rows and not self.new_grids and not self.copies

    def run(self) -> None:
        """The target exists, and the caller holds its claim `UPKEEP`."""
        source, target = self._theirs.files, self._ours.files
        copies, new_rows, grids = self.copies, self.new_rows, self.new_grids
        for identity in self._translation.identities.values():
            if not note_defaults(target, identity.name, identity.version, identity.noted):
                raise InputError(f"a first submit of {identity.name} began meanwhile; merge again")
        for name, (original, _) in copies.items():
            with source.open(original) as file:
                target.write(name, file)
        codes = {*self.new_records["code"].unique(), *new_rows[ACCEPTANCES.name]["code"]}
        copy_dependencies(source, target, codes, self._scope.withheld if self._scope else None)
        for table in sorted(self._tables, key=lambda table: table is RECORDS):
            for rows in self._parts(table, new_rows[table.name]):
                write_part(target, table, rows)
            index_table(target, table)
        for submit, cells in grids:
            write_submit(target, submit, cells)

    def _acceptances(self) -> pl.DataFrame:
        """Those of the results that are added. What was accepted there covers no result here."""
        new = self.new_records
        cells = ids_of([cells for _, cells in self._submits])
        as_there = new.with_columns(cell="old_cell", trial="old_trial")
        theirs = all_acceptances(self._theirs.files, as_there, cells)
        # Nor does an edit that an earlier release accepted for all of the target cover them.
        noted = [w for w in new["workload"].unique() if not Accepted(self._ours.files, w).is_empty]
        marks = new.filter(pl.col("workload").is_in(noted)).with_columns(accepted="finished")
        rows = [self._translated_rows(ACCEPTANCES, theirs), marks]
        return pl.concat(each.select(*ACCEPTANCES.columns) for each in rows)

    @cached_property
    def _absent(self) -> pl.DataFrame:
        return self.records.join(self._ours.records, RESULT, "anti")

    @cached_property
    def _grids(self) -> list[Saved]:
        return [
            (submit, self._checked(self._translation.cells(submit, cells)))
            for submit, cells in self._submits
        ]

    @cached_property
    def _entries(self) -> pl.DataFrame:
        """The source's, with their trials' new ids."""
        return self._theirs.entries.join(self._id_maps["trial"], "trial").with_columns(trial="new")

    @cached_property
    def _folder_files(self) -> dict[str, tuple[str, Stored | None]]:
        """For what the target's folders lack, its name in the source and its content."""
        if not self._with_files:
            return {}
        source, target = self._theirs.files, self._ours.files
        links = {f"{TRIALS}/{path}" for path, _ in links_in(source, TRIALS)}
        found: dict[str, tuple[str, Stored | None]] = {}
        for old, new in self.folders.items():
            if old in links:
                found[new] = (old, None)
            else:
                contents = folder_contents(source, old).items()
                found |= {f"{new}/{path}": (f"{old}/{path}", stored) for path, stored in contents}
        # Nothing is written through a link of the target's either.
        taken = {*target.walk(TRIALS), *dict(links_in(target, TRIALS))}
        return {
            new: original
            for new, original in found.items()
            if taken.isdisjoint(accumulate(new.split("/")[1:], "{}/{}".format))
        }

    @cached_property
    def _taken(self) -> pl.DataFrame:
        return self.records.join(self.held_back, RESULT, "anti")

    @cached_property
    def _running(self) -> pl.DataFrame:
        submits, running = self._ours.submits, self._ours.running
        return ids_of([cells for submit, cells in submits if submit.grid.name in running])

    def _parts(self, table: Table, wanted: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """A part for each file of the source, which keeps each trial's rows together."""
        if wanted.is_empty():
            return
        if table is ACCEPTANCES:
            yield wanted
            return
        wanted = wanted.select(table.identity)
        for _, _, rows in file_rows(self._theirs.files, table, list(table.columns)):
            rows = (
                self._translated_records(rows)
                if table is RECORDS
                else self._translated_rows(table, rows)
            )
            rows = rows.join(wanted, table.identity, "semi", maintain_order="left")
            if table is FAILURES and not self._with_files:
                rows = rows.with_columns(
                    cause=bare_cause(), site=bare_cause(), traceback=pl.lit("")
                )
            if rows.height:
                yield rows.filter(pl.struct(table.identity).is_first_distinct())
                wanted = wanted.join(rows, table.identity, "anti")

    def _translated_records(self, records: pl.DataFrame) -> pl.DataFrame:
        return self._checked(self._translation.records(records.drop_nulls(ID_SOURCE_COLUMNS)))

    def _translated_rows(self, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
        """Those of cells and trials that are being added."""
        for key in {"cell", "trial"} & set(table.columns):
            rows = rows.join(self._id_maps[key], key, maintain_order="left")
            rows = rows.with_columns(pl.col("new").alias(key)).drop("new")
        return rows

    @cached_property
    def _id_maps(self) -> dict[str, pl.DataFrame]:
        """Old and `new` ids. Where stores were copied together, an id that has two gets none."""
        maps = {}
        for key in ("cell", "trial"):
            pairs = [self.records.select(pl.col(f"old_{key}").alias(key), new=key)]
            pairs += [
                old.select(key, new=new[key])
                for (_, old), (_, new) in zip(self._submits, self._grids, strict=True)
            ]
            maps[key] = pl.concat(pairs).unique().unique(key, keep="none")
        return maps

    def _checked(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Ids become parts of files' names."""
        if not rows.select(pl.col("cell", "trial").str.contains(_ID).all()).row(0) == (True, True):
            raise InputError(f"{self._theirs.files.url} holds ids that orch did not make")
        return rows


def bare_cause() -> pl.Expr:
    """A failure's `cause` up to where it quotes the trial, as in "ValueError"."""
    return pl.col("cause").cast(pl.String).str.extract(r"""^([^:"'`(]*)""").str.strip_chars()
