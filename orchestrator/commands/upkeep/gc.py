"""`orch gc`: frees what no saved grid uses."""

from __future__ import annotations

from orchestrator.commands.upkeep.confirmation import (
    code_lines,
    file_lines,
    other_row_lines,
    remove_if_confirmed,
)
from orchestrator.planning.lookup.wanted_cells import edited_grids, saved_states
from orchestrator.store.opening import open_store
from orchestrator.store.tables import RECORDS
from orchestrator.store.upkeep.inventory import StoreInventory, compute_seconds
from orchestrator.store.upkeep.removal import Removal
from orchestrator.store.upkeep.unused import find_garbage
from orchestrator.terminal import show
from orchestrator.words import counted, duration, size


def gc(store: str, yes: bool) -> None:
    files = open_store(store)
    inventory = StoreInventory(files)
    edited = edited_grids(inventory)

    def find(inventory: StoreInventory) -> Removal:
        states = saved_states(inventory, [*inventory.submits, *edited])
        return find_garbage(inventory, edited, [each.needed for each in states])

    removal = find(inventory)
    if removal.is_empty():
        show(f"There is nothing to free in {files.url}.")
        return
    records = removal.rows[RECORDS.name]
    kinds = records.sort("grid", "is_asked").partition_by("grid", "is_asked", as_dict=True)
    lines = [f"To remove from {files.url}, about {size(removal.size)}:"]
    for (grid, is_asked), own in kinds.items():
        why = "that others superseded" if is_asked else "of cells that no grid has any more"
        cost = f"run by {grid}, in {duration(compute_seconds(own))}"
        lines.append(f"  {counted(own.height, 'result')} {why} ({cost})")
    lines += other_row_lines(removal.rows) + code_lines(removal) + file_lines(removal.names)
    show("\n".join(lines))
    remove_if_confirmed(files, removal, find, yes)
