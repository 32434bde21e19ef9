"""`orch gc`: frees what no saved grid uses."""

from __future__ import annotations

from orchestrator.commands.confirmation import file_lines, other_row_lines, remove_if_confirmed
from orchestrator.store.opening import open_store
from orchestrator.store.tables import RECORDS
from orchestrator.store.upkeep.inventory import StoreInventory, compute_seconds
from orchestrator.store.upkeep.unused import find_garbage
from orchestrator.terminal import show
from orchestrator.words import counted, duration, size


def gc(store: str, yes: bool) -> None:
    files = open_store(store)
    removal = find_garbage(StoreInventory(files))
    if removal.is_empty():
        show(f"There is nothing to free in {files.url}.")
        return
    records = removal.rows[RECORDS.name]
    kinds = records.sort("grid", "superseded").partition_by("grid", "superseded", as_dict=True)
    lines = [f"To remove from {files.url}, about {size(removal.size)}:"]
    for (grid, superseded), own in kinds.items():
        why = "that newer ones superseded" if superseded else "of cells that no grid has any more"
        cost = f"run by {grid}, in {duration(compute_seconds(own))}"
        lines.append(f"  {counted(own.height, 'result')} {why} ({cost})")
    lines += other_row_lines(removal.rows)
    show("\n".join(lines + file_lines(removal.names)))
    remove_if_confirmed(files, removal, find_garbage, yes)
