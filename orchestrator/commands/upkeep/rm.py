"""`orch rm`: removes a grid, or some of its cells' results."""

from __future__ import annotations

from functools import partial

import polars as pl

from orchestrator.commands.upkeep.confirmation import (
    code_lines,
    file_lines,
    other_row_lines,
    remove_if_confirmed,
)
from orchestrator.errors import InputError
from orchestrator.planning.lookup.trial_lookup import trial_labels
from orchestrator.planning.lookup.wanted_cells import edited_grids
from orchestrator.request import Request
from orchestrator.store.opening import open_store
from orchestrator.store.saved_grids.names import requested_name
from orchestrator.store.saved_grids.submits import saved_names
from orchestrator.store.tables import RECORDS
from orchestrator.store.upkeep.inventory import StoreInventory, belongs_to, compute_seconds
from orchestrator.store.upkeep.unused import grid_removal
from orchestrator.terminal import show
from orchestrator.words import counted, duration, with_flags

SHOWN_TRIALS = 10


def rm(request: Request, yes: bool) -> None:
    files = open_store(request.store)
    name = requested_name(files, request)
    if name not in saved_names(files):
        raise InputError(f"{request.grid} has not been submitted to the store {files.url}")
    inventory = StoreInventory(files)
    edited = edited_grids(inventory, but=name)
    find = partial(grid_removal, edited=edited, name=name, sets=request.sets, wheres=request.wheres)
    removal, shared = find(inventory)
    records = removal.rows[RECORDS.name]
    what = with_flags(name, request.sets, request.wheres)
    lines = [f"To remove from {files.url}:"]
    if not request.wheres:
        lines.append(f"  the saved grid {what}")
    if records.height:
        seconds = compute_seconds(records)
        lines.append(f"  {counted(records.height, 'result')}, which took {duration(seconds)}")
        lines += _examples(inventory, name, records)
    lines += other_row_lines(removal.rows) + code_lines(removal)
    lines += file_lines(
        {n: size for n, size in removal.names.items() if not n.startswith("grids/")}
    )
    if removal.is_empty():
        lines = [f"{what} has nothing to remove."]
    if shared:
        lines.append(f"Kept, since other grids or cells use them: {counted(shared, 'result')}.")
    show("\n".join(lines))
    if not removal.is_empty():
        remove_if_confirmed(files, removal, lambda again: find(again)[0], yes)


def _examples(inventory: StoreInventory, name: str, records: pl.DataFrame) -> list[str]:
    own = [(submit.grid, cells) for submit, cells in inventory.submits if submit.grid.name == name]
    cells = pl.concat([cells for _, cells in own], how="diagonal")
    trials = cells.filter(belongs_to(records, cells))["trial"].unique(maintain_order=True)
    shown = pl.col("trial").is_in(trials.head(SHOWN_TRIALS).implode())
    lines = [f"    {t[:8]}  {label}" for t, label in trial_labels(own[-1][0], cells, shown).items()]
    more = records["trial"].n_unique() - len(lines)
    if more and lines:
        lines.append(f"    and {counted(more, 'more trial')}")
    return lines
