"""`orch gc`: frees what no saved grid uses."""

from __future__ import annotations

from orchestrator.commands.confirmation import file_lines, other_row_lines, remove_if_confirmed
from orchestrator.store.opening import open_store
from orchestrator.store.tables import RECORDS
from orchestrator.store.upkeep.holdings import Holdings, compute_of
from orchestrator.store.upkeep.unused import garbage
from orchestrator.terminal import show
from orchestrator.words import counted, duration, size


def gc(store: str, yes: bool) -> None:
    files = open_store(store)
    removal = garbage(Holdings(files))
    if removal.is_empty():
        show(f"There is nothing to free in {files.url}.")
        return
    records = removal.rows[RECORDS.name]
    kinds = records.sort("grid", "superseded").partition_by("grid", "superseded", as_dict=True)
    lines = [f"To remove from {files.url}, about {size(removal.size)}:"]
    for (grid, superseded), own in kinds.items():
        why = "that newer ones superseded" if superseded else "of cells that no grid has any more"
        cost = f"run by {grid}, in {duration(compute_of(own))}"
        lines.append(f"  {counted(own.height, 'result')} {why} ({cost})")
    lines += other_row_lines(removal.rows)
    show("\n".join(lines + file_lines(removal.names)))
    remove_if_confirmed(files, removal, garbage, yes)
