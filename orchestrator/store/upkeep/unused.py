"""What `rm` and `gc` may remove: never anything that another saved grid, or a run, still uses."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence

import polars as pl

from orchestrator.errors import InputError
from orchestrator.grid.cells.filters import filter_cells, is_needed
from orchestrator.store.artifacts.checkpoints import CHECKPOINTS, MODELS, OBSERVED
from orchestrator.store.artifacts.folders import ACCESSES, OPEN, TRIALS
from orchestrator.store.artifacts.reusable import with_makers
from orchestrator.store.drafts import DRAFTS, abandoned_drafts
from orchestrator.store.files import FolderFiles, file_name
from orchestrator.store.runs.claims import UPKEEP, live_claims, live_run
from orchestrator.store.runs.extended import read_extended
from orchestrator.store.saved_grids.submits import Submit, submit_file
from orchestrator.store.staleness.code_archives import CODE, fingerprint_of
from orchestrator.store.staleness.dependencies import stored_codes
from orchestrator.store.tables import FOLDERS, RECORDS, TABLES
from orchestrator.store.upkeep.inventory import (
    RESULT,
    RUN_FOLDERS,
    Saved,
    StoreInventory,
    all_acceptances,
    belongs_to,
    ids_of,
    inputs_of,
)
from orchestrator.store.upkeep.removal import Removal
from orchestrator.words import with_flags

LEFTOVER_SECONDS = 7 * 86400
"""A file that no grid or claim accounts for may be a search's at work, until it is this old."""


def grid_removal(
    inventory: StoreInventory,
    edited: Sequence[Saved],
    name: str,
    sets: Sequence[str],
    wheres: Sequence[str],
) -> tuple[Removal, int]:
    """What `rm` removes, and how many of the results asked for stay for other grids' sake.

    `edited` is what the other grid files ask for beyond their saved submits.
    """
    run = live_run(inventory.files, name)
    if run is not None:
        raise InputError(f'"{name}" is running, submitted by {run}. End it with `orch stop` first.')
    chosen = _chosen_submits(inventory, name, sets)
    going = {submit_file(submit.grid) for submit, _ in chosen}
    left = [
        (each, cells) for each, cells in inventory.submits if submit_file(each.grid) not in going
    ]
    others = [cells for _, cells in left]
    others += [cells for _, cells in edited]
    asked = pl.concat([cells for _, cells in chosen], how="diagonal")
    own_files: dict[str, int] = {}
    if wheres:
        matching = filter_cells(asked, wheres)
        others.append(_without(asked, matching))
        scope = ids_of([matching])
    else:
        _refuse_if_needed(chosen, left)
        scope = ids_of([asked])
        if not any(submit.grid.name == name for submit, _ in left):
            scope = ids_of([asked, inventory.records.filter(grid=name)])
            own_files = inventory.run_files(name)
        # The grid goes last, so that the same command finishes what a kill has cut short.
        for submit, _ in chosen:
            own_files |= dict.fromkeys(_files_of(inventory, submit), 0)

    used = pl.concat([ids_of(others), _running_ids(inventory)])
    records = inventory.records
    outside = records.filter(~belongs_to(scope, records) | belongs_to(used, records))
    used = ids_of([used, inputs_of(outside, records)])
    is_asked, is_used = belongs_to(scope, records), belongs_to(used, records)
    gone, kept = records.filter(is_asked & ~is_used), records.filter(~is_asked | is_used)
    staying = pl.concat([used, ids_of([kept])])
    rows = {
        table: rows.filter(belongs_to(scope, rows) & ~belongs_to(staying, rows))
        for table, rows in inventory.rows.items()
    }
    entries = inventory.entries
    entries = entries.filter(belongs_to(scope, entries) & ~belongs_to(staying, entries))
    codes, archives = _unused_code(inventory, kept, ids_of([used, asked]) if wheres else used)
    names = dict(entries.select("name", "bytes").iter_rows()) | archives | own_files
    shared = records.filter(is_asked, is_used, ~pl.col("superseded")).height
    return Removal(rows | {RECORDS.name: gone}, names, [name], staying["trial"], codes), shared


def find_garbage(
    inventory: StoreInventory, edited: Sequence[Saved], needed: Sequence[pl.DataFrame]
) -> Removal:
    """What `gc` removes. `needed` are the results that the saved and the `edited` grids count.

    A cell's newest result stays too, since the edit that made it stale may be undone. So does all
    that belongs to a running grid.
    """
    _refuse_damage(inventory)
    running = _running_ids(inventory)
    asking = [*inventory.submits, *edited]
    used = pl.concat([ids_of([cells for _, cells in asking]), running])
    records = inventory.records
    is_newest = ~pl.col("superseded") & pl.col("grid").is_in([s.grid.name for s, _ in asking])
    anyway = records.filter((is_newest & belongs_to(used, records)) | belongs_to(running, records))
    wanted = pl.concat([anyway.select(RESULT), *needed])
    inputs = inputs_of(records.join(wanted, RESULT, "semi"), records)
    wanted = pl.concat([wanted, inputs.select(RESULT)])
    kept = records.join(wanted, RESULT, "semi")
    staying = pl.concat([used, ids_of([kept])])

    gone = records.join(wanted, RESULT, "anti")
    rows = {RECORDS.name: gone.with_columns(is_asked=belongs_to(used, gone))}
    for table in TABLES:
        own = inventory.rows[table.name]
        if table.of_record:
            rows[table.name] = own.filter(~belongs_to(running, own)).join(
                kept, table.result_key, "anti"
            )
        elif table is not RECORDS:
            rows[table.name] = own.filter(~belongs_to(staying, own))

    entries = inventory.entries.filter(~belongs_to(running, inventory.entries))
    in_use = _entries_in_use(inventory, entries.filter(belongs_to(staying, entries)), used, kept)
    names = dict(entries.filter(~pl.col("name").is_in(in_use)).select("name", "bytes").iter_rows())
    codes, archives = _unused_code(inventory, kept, used)
    idle = sorted({submit.grid.name for submit, _ in inventory.submits} - inventory.running)
    names |= archives | dict(_leftovers(inventory))
    return Removal(rows, names, idle, staying["trial"], codes)


def _chosen_submits(inventory: StoreInventory, name: str, sets: Sequence[str]) -> list[Saved]:
    named = [(submit, cells) for submit, cells in inventory.submits if submit.grid.name == name]
    own_file = named[-1][0].grid.file if named else None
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
    return chosen


def _refuse_if_needed(going: Sequence[Saved], left: Sequence[Saved]) -> None:
    submits = {(each.grid.name, each.grid.sets, each.grid.wheres) for each, _ in going}
    for later, _ in left:
        for need in later.grid.needs:
            if (need.grid, need.sets, need.wheres) in submits:
                raise InputError(
                    f'"{later.grid.name}" needs "{need.grid}", so nothing was removed. Remove the '
                    "later stage first, or give --where to remove results that it has not used."
                )


def _entries_in_use(
    inventory: StoreInventory, entries: pl.DataFrame, used: pl.DataFrame, kept: pl.DataFrame
) -> list[str]:
    """The files and folders of the `kept` results, and those that trials can resume from."""
    attempt = ["trial", "attempt"]
    resumable = _resumable(entries, used, kept)
    of_results = inventory.rows[FOLDERS.name].join(kept, FOLDERS.identity, "semi")
    folders = pl.concat(
        [
            resumable.filter(folder=OPEN).select(attempt),
            of_results.select("trial", attempt=pl.col("began").cast(pl.UInt64)),
        ]
    )
    models = with_makers(entries.filter(folder=MODELS), inventory.records.select(RECORDS.identity))
    return [
        *resumable["name"],
        *entries.filter(folder=OBSERVED).join(resumable, attempt, "semi")["name"],
        *entries.filter(folder=TRIALS).join(folders, attempt, "semi")["name"],
        *models.join(kept, RESULT, "semi")["name"],
    ]


def _unused_code(
    inventory: StoreInventory, kept: pl.DataFrame, cells: pl.DataFrame
) -> tuple[frozenset[str], dict[str, int]]:
    """The codes that no `kept` result has or was accepted as, and an earlier release's zips."""
    files = inventory.files
    # A submit stores what a trial read shortly before its result.
    if inventory.damaged or live_claims(files).keys() - {file_name(UPKEEP)}:
        return frozenset(), {}
    in_use = {*kept["code"].unique(), *cells["code"].unique()}
    in_use.update(all_acceptances(files, kept, cells)["code"])
    archives = {
        f"{CODE}/{name}": entry.size
        for name, entry in files.walk(CODE).items()
        if fingerprint_of(name) not in {None, *in_use}
    }
    return frozenset(stored_codes(files) - in_use), archives


def _is_of_other_file(submit: Submit, file: str | None) -> bool:
    """Version 0.1 saved the submits of two files of one name as those of one grid."""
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
    return ids_of([cells, pl.DataFrame({"trial": trials}, {"trial": pl.String})])


def _resumable(entries: pl.DataFrame, used: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
    """Checkpoints and markers, but for those of a trial that has finished since."""
    unfinished = used.filter(~belongs_to(records, used))
    ends = records.group_by("trial").agg(end=pl.col("finished").max().dt.epoch("ns"))
    return (
        entries.filter(pl.col("folder").is_in([CHECKPOINTS, OPEN]))
        .join(ends, on="trial", how="left")
        .filter(belongs_to(unfinished, entries) | (pl.col("attempt") > pl.col("end").fill_null(0)))
    )


def _leftovers(inventory: StoreInventory) -> Iterator[tuple[str, int]]:
    files = inventory.files
    if isinstance(files, FolderFiles):
        drafts = files.walk(DRAFTS)
        for name in drafts.keys() & abandoned_drafts(files.root / DRAFTS):
            yield f"{DRAFTS}/{name}", drafts[name].size
    accounted = {name for submit, _ in inventory.submits for name in _files_of(inventory, submit)}
    for grid in {submit.grid.name for submit, _ in inventory.submits}:
        accounted.update(inventory.run_files(grid))
    for folder in (*RUN_FOLDERS, ACCESSES, "grids"):
        for base, entry in files.walk(folder).items():
            name, is_old = f"{folder}/{base}", time.time() - entry.modified > LEFTOVER_SECONDS
            # A lock that was deleted while a submit opened it would keep nobody out.
            if name not in accounted and is_old and not name.endswith(".lock"):
                yield name, entry.size
