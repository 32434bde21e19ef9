"""`orch merge`: adds the results of another store, or of a bundle."""

from __future__ import annotations

import polars as pl

from orchestrator.commands.upkeep.confirmation import (
    confirmed,
    file_lines,
    left_out_lines,
    other_row_lines,
    upkeep_claim,
)
from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.planning.lookup.wanted_cells import saved_states
from orchestrator.store.files import Files
from orchestrator.store.opening import create_store, open_store
from orchestrator.store.upkeep.bundle_files import opened_source
from orchestrator.store.upkeep.inventory import StoreInventory
from orchestrator.store.upkeep.transfer import Transfer
from orchestrator.terminal import show
from orchestrator.words import counted, size, with_flags


def merge(other: str, store: str, *, trust: bool, yes: bool) -> None:
    target = open_store(store)
    with opened_source(other) as source:
        if source.url == target.url:
            raise InputError(f"{other} is the store itself; name the one to add to with --store")

        def planned() -> Transfer:
            inventory = StoreInventory(target)
            return Transfer(source, inventory, fresh=_fresh(inventory), pickles=trust)

        try:
            transfer = planned()
            show("\n".join(_listing(transfer, source, target, trust)))
        except (OSError, LookupError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
            raise InputError(f"cannot read {source.url}, so nothing was added: {error}") from error
        if not transfer.is_empty() and confirmed("Add these?", yes):
            create_store(target)
            with upkeep_claim(target):
                transfer = planned()
                transfer.run()
            show(f"Merged, with {counted(transfer.new_records.height, 'new result')}.")


def _fresh(inventory: StoreInventory) -> list[tuple[Description, pl.DataFrame]]:
    """The saved grids, each with those of its cells that have a whole and fresh result."""
    is_whole = pl.col("stopped_early").is_null()
    return [
        (each.grid, each.cells.filter(is_whole, state="done", stale=False))
        for each in saved_states(inventory, inventory.submits)
    ]


def _listing(transfer: Transfer, source: Files, target: Files, trust: bool) -> list[str]:
    lines = [f"To add to {target.url}, from {source.url}:"]
    if transfer.new_records.height:
        lines.append(f"  {counted(transfer.new_records.height, 'result')}")
    lines += other_row_lines(transfer.new_rows)
    for submit, cells in transfer.new_grids:
        grid = with_flags(submit.grid.name, submit.grid.sets, submit.grid.wheres)
        lines.append(f"  the grid {grid}, with {counted(cells.filter(role='cell').height, 'cell')}")
    lines += file_lines({name: count for name, (_, count) in transfer.copies.items()})
    if transfer.is_empty():
        lines = [f"{source.url} has nothing to add to {target.url}."]
    held_back = transfer.held_back["cell"].n_unique()
    if held_back:
        lines.append(
            f"Left out: newer results of {counted(held_back, 'cell')} that a grid here has a "
            "fresh result for. To take theirs, `orch rm` those and merge again."
        )
    lines += left_out_lines(transfer)
    pickles = transfer.pickles
    if pickles.height and not trust:
        lines.append(
            f"Left out: kept models and checkpoints ({counted(pickles.height, 'file')}, "
            f"{size(int(pickles['bytes'].sum()))}). They are pickles, which a later submit would "
            "run. Add --trust if the other store is your own."
        )
    return lines
