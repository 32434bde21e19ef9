"""Adds one store's results to another. Nothing of the source is unpickled, imported or changed.

Each step adds only what the target lacks, so a second run finishes one that was killed.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate

import polars as pl

from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.store.code_archives import CODE, fingerprint_of
from orchestrator.store.dependencies import copy_dependencies
from orchestrator.store.files import Files
from orchestrator.store.folder_contents import Stored, folder_contents, links_in
from orchestrator.store.folders import OPEN, TRIALS, folder_name
from orchestrator.store.grid_places import as_merged
from orchestrator.store.grids import Submit, submit_file, write_submit
from orchestrator.store.journal import write_part
from orchestrator.store.states import CHECKPOINTS, MODELS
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
from orchestrator.store.upkeep.id_translation import ID_SOURCE_COLUMNS, IdTranslation
from orchestrator.store.upkeep.inventory import (
    StoreInventory,
    belongs_to,
    file_rows,
    ids_of,
    union_of_cells,
)
from orchestrator.store.workload_notes import copy_accepted, note_defaults

Saved = tuple[Submit, pl.DataFrame]

_ID = r"^[0-9a-f]{20}$"
_RECORD = ["cell", "finished"]


class Transfer:
    """Works out what would be added when it is asked, and writes only in `run`."""

    def __init__(
        self,
        source: Files,
        target: Files,
        *,
        current: pl.Series | None = None,
        only: Sequence[Saved] | None = None,
        history: bool = True,
        output: bool = True,
        folders: bool = True,
        pickles: bool = False,
    ) -> None:
        """The target's cells that are `current` keep their results.

        With `only`, just these grids go to a new store. Without `history`, no superseded result
        does. Without `output`, nothing that a trial printed or raised does: it can hold secrets.
        """
        self._theirs, self._ours = StoreInventory(source), StoreInventory(target)
        self._current = pl.Series(dtype=pl.String) if current is None else current
        self._only, self._history = only, history
        self._with_output = output
        self._tables = [table for table in TABLES if output or table is not LOGS]
        self._with_folders, self._with_pickles = folders, pickles
        self._submits = self._theirs.submits if only is None else only
        self._translation = IdTranslation(source, target, (submit for submit, _ in self._submits))

    @cached_property
    def records(self) -> pl.DataFrame:
        """The source's, under new ids. `present`: the target has it; `held_back`: see `run`."""
        columns = [*RECORDS.identity, "grid", "code", *ID_SOURCE_COLUMNS]
        frames = [pl.DataFrame(schema=RECORDS.columns).select(columns)]
        frames += [rows for _, _, rows in file_rows(self._theirs.files, RECORDS, columns)]
        records = pl.concat(
            self._translated_records(rows.with_columns(old_cell="cell", old_trial="trial")).drop(
                "params"
            )
            for rows in frames
        ).unique(_RECORD, maintain_order=True)
        if self._only is not None:
            wanted = belongs_to(ids_of([cells for _, cells in self._grids]), records)
            records = records.filter(wanted)
        if not self._history:
            records = records.filter(pl.col("finished") == pl.col("finished").max().over("cell"))
        ours = self._ours.records
        # A result that the source has too is one that it began from, and may supersede.
        guarded = ours.filter(~pl.col("superseded"), pl.col("cell").is_in(self._current.implode()))
        guarded = guarded.join(records, _RECORD, "anti").select("cell", guard="finished")
        return (
            records.join(ours.select(*_RECORD, present=True).unique(), _RECORD, "left")
            .join(guarded.unique("cell"), "cell", "left")
            .with_columns(
                present=pl.col("present").fill_null(False),
                held_back=(pl.col("finished") > pl.col("guard")).fill_null(False),
            )
        )

    @cached_property
    def new_records(self) -> pl.DataFrame:
        return self.records.filter(~pl.col("present"), ~pl.col("held_back"))

    @cached_property
    def new_grids(self) -> list[Saved]:
        """Under another name, where the target has a different grid of theirs."""
        if self._only is not None:
            return self._grids
        target = self._ours.files
        found = (
            self._placed(replace(s, grid=as_merged(s.grid, target), store=target.url), cells)
            for s, cells in self._grids
        )
        return [each for each in found if each is not None]

    @cached_property
    def new_rows(self) -> dict[str, pl.DataFrame]:
        """The identities of the rows to add, for each table."""
        done = ids_of([self._ours.records])
        new = {RECORDS.name: self.new_records}
        for table in self._tables:
            if table is not RECORDS:
                rows = self._translated_rows(table, self._theirs.rows[table.name])
                if table.of_record:
                    rows = rows.join(self._taken, table.result_key, "semi")
                elif table is not LOGS:
                    # Their failure or cancellation says nothing of what has finished or runs here.
                    rows = rows.filter(~belongs_to(done, rows), ~belongs_to(self._running, rows))
                new[table.name] = rows.join(self._ours.rows[table.name], table.identity, "anti")
        return new

    @cached_property
    def pickles(self) -> pl.DataFrame:
        """The models and checkpoints that go with the results, and each one's `new_name`."""
        entries = self._entries.filter(pl.col("folder").is_in([MODELS, CHECKPOINTS]))
        name = pl.format("{}/{}{}", "folder", "trial", pl.col("name").str.extract(r"/\w+(-.*)"))
        # A trial whose result here stays keeps its own model too.
        finished_here = ids_of([self._ours.records.join(self.records, _RECORD, "anti")])
        superseding = ids_of([self._taken.filter(pl.col("guard").is_null())])
        return entries.with_columns(new_name=name).filter(
            ~belongs_to(finished_here, entries) | belongs_to(superseding, entries),
            ~belongs_to(self._running, entries),
            ~pl.col("new_name").is_in(self._ours.entries["name"].implode()),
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
    def copies(self) -> dict[str, Stored]:
        """For each file that the target lacks, the one in the source."""
        source, target = self._theirs.files, self._ours.files
        codes = {*self._taken["code"], *ids_of([cells for _, cells in self._grids])["code"]}
        present = target.walk(CODE)
        copies = {
            f"{CODE}/{name}": Stored(f"{CODE}/{name}", entry.size)
            for name, entry in source.walk(CODE).items()
            if fingerprint_of(name) in codes - {None} and name not in present
        }
        if self._with_pickles:
            pickles = self.pickles.select("new_name", "name", "bytes").rows()
            copies |= {new: Stored(name, size) for new, name, size in pickles}
        return copies | {new: stored for new, (_, stored) in self._folder_files.items() if stored}

    def is_empty(self) -> bool:
        no_rows = all(rows.is_empty() for rows in self.new_rows.values())
        return no_rows and not self.new_grids and not self.copies

    def run(self) -> None:
        """A result that is `held_back` is left out: it would supersede a current one of the target.

        The target exists, and the caller holds its claim `UPKEEP`.
        """
        source, target = self._theirs.files, self._ours.files
        copies, new_rows, grids = self.copies, self.new_rows, self.new_grids
        for identity in self._translation.identities.values():
            copy_accepted(source, target, identity.name)
            if not note_defaults(target, identity.name, identity.version, identity.noted):
                raise InputError(f"a first submit of {identity.name} began meanwhile; merge again")
        for name, (original, _) in copies.items():
            with source.open(original) as file:
                target.write(name, file)
        accepted = self.new_rows.get(ACCEPTANCES.name, ACCEPTANCES.frame([]))
        copy_dependencies(source, target, {*self._taken["code"], *accepted["code"]})
        for table in sorted(self._tables, key=lambda table: table is RECORDS):
            for rows in self._parts(table, new_rows[table.name]):
                write_part(target, table, rows)
            index_table(target, table)
        for submit, cells in grids:
            write_submit(target, submit, cells)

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
        if not self._with_folders:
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
        return self.records.filter(~pl.col("held_back"))

    @cached_property
    def _running(self) -> pl.DataFrame:
        submits, running = self._ours.submits, self._ours.running
        return ids_of([cells for submit, cells in submits if submit.grid.name in running])

    def _parts(self, table: Table, wanted: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """A part for each file of the source, which keeps each trial's rows together."""
        wanted = wanted.select(table.identity)
        if wanted.is_empty():
            return
        for _, _, rows in file_rows(self._theirs.files, table, list(table.columns)):
            rows = (
                self._translated_records(rows)
                if table is RECORDS
                else self._translated_rows(table, rows)
            )
            rows = rows.join(wanted, table.identity, "semi", maintain_order="left")
            if table is FAILURES and not self._with_output:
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

    @cached_property
    def _our_grids(self) -> dict[str, dict[str, Saved]]:
        """The target's submits, by their grid's name and then by `submit_file`."""
        grids: dict[str, dict[str, Saved]] = {}
        for submit, cells in self._ours.submits:
            grids.setdefault(submit.grid.name, {})[submit_file(submit.grid)] = (submit, cells)
        return grids

    @cached_property
    def _our_names(self) -> dict[str | None, str]:
        """The name that each grid file has in the target."""
        return {s.grid.file: s.grid.name for s, _ in self._ours.submits if not s.grid.origin}

    def _placed(self, submit: Submit, cells: pl.DataFrame) -> Saved | None:
        """What the target has to save for one of the source's submits, if anything."""
        grid = submit.grid
        name = self._our_names.get(grid.file, grid.name) if grid.file else grid.name
        while name in self._our_grids:
            grid = replace(grid, name=name)
            namesakes = self._our_grids[name]
            twin = namesakes.get(submit_file(grid))
            if twin and cells["cell"].is_in(twin[1]["cell"].implode()).all():
                return None
            candidates = [twin] if twin else namesakes.values()
            same = next((ours for ours, _ in candidates if _is_same_grid(ours.grid, grid)), None)
            if same and not twin:
                return replace(submit, grid=replace(grid, path=same.grid.path)), cells
            if same and twin and name not in self._ours.running:
                return same, union_of_cells(twin[1], cells)
            name += "-" + hashlib.blake2b(grid.text.encode(), digest_size=3).hexdigest()
        return replace(submit, grid=replace(grid, name=name)), cells


def bare_cause() -> pl.Expr:
    """A failure's `cause` up to where it quotes the trial, as in "ValueError"."""
    return pl.col("cause").cast(pl.String).str.extract(r"""^([^:"'`(]*)""").str.strip_chars()


def _is_same_grid(ours: Description, theirs: Description) -> bool:
    return (ours.text, ours.workload.name) == (theirs.text, theirs.workload.name)
