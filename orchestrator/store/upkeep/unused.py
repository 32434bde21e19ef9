"""What `rm` and `gc` may remove: never anything that another saved grid, or a run, still uses."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence

import polars as pl

from orchestrator.errors import InputError
from orchestrator.grid.cells.filters import filter_cells, is_needed
from orchestrator.store.code_archives import CODE, fingerprint_of
from orchestrator.store.drafts import DRAFTS, abandoned_drafts
from orchestrator.store.files import FolderFiles
from orchestrator.store.folders import OPEN, TRIALS
from orchestrator.store.grids import Submit, latest_submit, submit_file
from orchestrator.store.reading.history import shows_code
from orchestrator.store.runs.claims import live_claims, live_run
from orchestrator.store.runs.extended import read_extended
from orchestrator.store.states import CHECKPOINTS, MODELS
from orchestrator.store.tables import FOLDERS, RECORDS, TABLES
from orchestrator.store.upkeep.inventory import RUN_FOLDERS, StoreInventory, belongs_to, ids_of
from orchestrator.store.upkeep.removal import Removal
from orchestrator.words import with_flags

LEFTOVER_SECONDS = 7 * 86400
"""A file that no grid or claim accounts for may be a search's at work, until it is this old."""


def grid_removal(
    inventory: StoreInventory, name: str, sets: Sequence[str], wheres: Sequence[str]
) -> tuple[Removal, int]:
    """What `rm` removes, and how many of the results asked for stay for other grids' sake."""
    if run := live_run(inventory.files, name):
        raise InputError(f'"{name}" is running, submitted by {run}. End it with `orch stop` first.')
    named = [(submit, cells) for submit, cells in inventory.submits if submit.grid.name == name]
    own_file = latest_submit(inventory.files, name).grid.file
    chosen = [
        (submit, cells)
        for submit, cells in named
        if (not sets or submit.grid.sets == tuple(sets)) and not _is_of_other_file(submit, own_file)
    ]
    if not chosen:
        known = (with_flags(name, submit.grid.sets, ()) for submit, _ in named)
        raise InputError(
            f"the store has no submit {with_flags(name, sets, ())}. "
            f"It has: {'; '.join(dict.fromkeys(known))}."
        )
    going = [submit for submit, _ in chosen]
    going_files = {submit_file(submit.grid) for submit in going}
    others = [
        cells for each, cells in inventory.submits if submit_file(each.grid) not in going_files
    ]
    asked = pl.concat([cells for _, cells in chosen], how="diagonal")
    own_files: dict[str, int] = {}
    if wheres:
        matching = filter_cells(asked, wheres)
        others.append(_without(asked, matching))
        scope = ids_of([matching])
    else:
        is_whole = len(chosen) == len(named)
        scope = ids_of([asked, *[inventory.records.filter(grid=name)] * is_whole])
        own_files = inventory.run_files(name) if is_whole else {}
        # The grid goes last, so that the same command finishes what a kill has cut short.
        for submit in going:
            own_files |= dict.fromkeys(_files_of(inventory, submit), 0)

    used = pl.concat([ids_of(others), _running_ids(inventory)])
    records = inventory.records
    is_asked, is_used = belongs_to(scope, records), belongs_to(used, records)
    gone, kept = records.filter(is_asked & ~is_used), records.filter(~is_asked | is_used)
    staying = pl.concat([used, ids_of([kept])])
    rows = {
        table: rows.filter(belongs_to(scope, rows) & ~belongs_to(staying, rows))
        for table, rows in inventory.rows.items()
    }
    entries = inventory.entries
    entries = entries.filter(belongs_to(scope, entries) & ~belongs_to(staying, entries))
    codes = (
        set(ids_of([scope, gone])["code"])
        - set(staying["code"])
        - set(asked["code"] if wheres else ())
    )
    archives = {name: size for name, size, code in _archives(inventory) if code in codes}
    names = dict(entries.select("name", "bytes").iter_rows()) | archives | own_files
    shared = records.filter(is_asked, is_used, ~pl.col("superseded")).height
    return Removal(rows | {RECORDS.name: gone}, names, [name], staying["trial"]), shared


def find_garbage(inventory: StoreInventory) -> Removal:
    """What `gc` removes. All that belongs to a running grid stays."""
    running_ids = _running_ids(inventory)
    used = pl.concat([ids_of([cells for _, cells in inventory.submits]), running_ids])
    comparing = [cells for submit, cells in inventory.submits if shows_code(submit.grid, cells)]
    with_history = pl.concat([ids_of(comparing), running_ids])
    records = inventory.records
    _refuse_damage(inventory)
    stays = belongs_to(used, records) & (~pl.col("superseded") | belongs_to(with_history, records))
    kept = records.filter(stays)
    staying = pl.concat([used, ids_of([kept])])

    rows = {RECORDS.name: records.filter(~stays)}
    for table in TABLES:
        own = inventory.rows[table.name]
        if table.of_record:
            rows[table.name] = own.filter(~belongs_to(running_ids, own)).join(
                kept, table.result_key, "anti"
            )
        elif table is not RECORDS:
            rows[table.name] = own.filter(~belongs_to(staying, own))

    entries = inventory.entries.filter(~belongs_to(running_ids, inventory.entries))
    needed = entries.filter(belongs_to(staying, entries))
    resumable = _resumable(needed, used, kept)
    folders = pl.concat(
        [
            resumable.filter(folder=OPEN).select("trial", "attempt"),
            inventory.rows[FOLDERS.name]
            .join(kept, FOLDERS.identity, "semi")
            .select("trial", attempt=pl.col("began").cast(pl.UInt64)),
        ]
    )
    in_use = [
        *resumable["name"],
        *needed.filter(folder=TRIALS).join(folders, ["trial", "attempt"], "semi")["name"],
        *needed.filter(folder=MODELS).join(staying, "trial", "semi")["name"],
    ]
    names = dict(entries.filter(~pl.col("name").is_in(in_use)).select("name", "bytes").iter_rows())
    codes = set(staying["code"])
    names |= {name: size for name, size, code in _archives(inventory) if code not in codes}
    idle = sorted({submit.grid.name for submit, _ in inventory.submits} - inventory.running)
    return Removal(rows, names | dict(_leftovers(inventory)), idle, staying["trial"])


def _is_of_other_file(submit: Submit, file: str | None) -> bool:
    """The first release saved the submits of two files of one name as those of one grid."""
    theirs = submit.grid.file
    return theirs not in (None, file) and not submit.grid.origin and os.path.lexists(theirs or "")


def _refuse_damage(inventory: StoreInventory) -> None:
    """The folders of the results that such a file lists would look like nobody's."""
    if inventory.damaged:
        raise InputError(
            f"{inventory.files.url}/{inventory.damaged[0]} is damaged, so gc cannot tell what is "
            "in use, and removed nothing. Restore the file from a backup, or give up its results "
            "and their folders. In either case, take the damaged one out of the store."
        )


def _files_of(inventory: StoreInventory, submit: Submit) -> list[str]:
    return [submit_file(submit.grid), *inventory.tables_of(submit)]


def _without(cells: pl.DataFrame, matching: pl.DataFrame) -> pl.DataFrame:
    """The other cells, with the extra runs and prerequisites that those need."""
    gone = matching.filter(role="cell")["cell"].implode()
    serves = pl.coalesce("extra_for", "cell")
    stays = (pl.col("role") != "prerequisite") & ~serves.is_in(gone)
    return cells.filter(stays | is_needed(cells, by=stays))


def _running_ids(inventory: StoreInventory) -> pl.DataFrame:
    """The cells of running grids, those that an extension has dropped too, and running trials."""
    saved = [cells for each, cells in inventory.submits if each.grid.name in inventory.running]
    extended = (read_extended(inventory.files, name) for name in inventory.running)
    cells = ids_of(saved + [each for each in extended if each is not None])
    trials = [
        trial for run in live_claims(inventory.files).values() for trial in run.running_trials
    ]
    return pl.concat([cells, pl.DataFrame({"trial": trials}, {"trial": pl.String})], how="diagonal")


def _resumable(entries: pl.DataFrame, used: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
    """Checkpoints and markers, but for those of a trial that has finished since."""
    unfinished = used.filter(~belongs_to(records, used))
    ends = records.group_by("trial").agg(end=pl.col("finished").max().dt.epoch("ns"))
    return (
        entries.filter(pl.col("folder").is_in([CHECKPOINTS, OPEN]))
        .join(ends, on="trial", how="left")
        .filter(belongs_to(unfinished, entries) | (pl.col("attempt") > pl.col("end").fill_null(0)))
    )


def _archives(inventory: StoreInventory) -> Iterator[tuple[str, int, str]]:
    for name, entry in inventory.files.walk(CODE).items():
        if code := fingerprint_of(name):
            yield f"{CODE}/{name}", entry.size, code


def _leftovers(inventory: StoreInventory) -> Iterator[tuple[str, int]]:
    files = inventory.files
    if isinstance(files, FolderFiles):
        drafts = files.walk(DRAFTS)
        for name in drafts.keys() & abandoned_drafts(files.root / DRAFTS):
            yield f"{DRAFTS}/{name}", drafts[name].size
    accounted = {name for submit, _ in inventory.submits for name in _files_of(inventory, submit)}
    for grid in {submit.grid.name for submit, _ in inventory.submits}:
        accounted.update(inventory.run_files(grid))
    for folder in (*RUN_FOLDERS, "grids"):
        for base, entry in files.walk(folder).items():
            name, is_old = f"{folder}/{base}", time.time() - entry.modified > LEFTOVER_SECONDS
            # A lock that was deleted while a submit opened it would keep nobody out.
            if name not in accounted and is_old and not name.endswith(".lock"):
                yield name, entry.size
