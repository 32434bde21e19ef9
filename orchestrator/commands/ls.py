"""`orch ls`: the grids of a store."""

from __future__ import annotations

import json
from datetime import UTC, datetime
from typing import Any

import polars as pl

from orchestrator.commands.status import read_status
from orchestrator.planning.code_edits import with_code_now
from orchestrator.store.grids import Submit
from orchestrator.store.opening import open_store
from orchestrator.store.upkeep.inventory import StoreInventory, belongs_to, compute_seconds
from orchestrator.store.upkeep.unused import find_garbage
from orchestrator.terminal import columns, show
from orchestrator.words import counted, duration, moment, size, with_flags

_COUNTS = ("cells", "trials", "done", "running", "failed", "pending", "cancelled", "stale")
SHOWN_LETTERS = 60


def ls(store: str, as_json: bool) -> None:
    inventory = StoreInventory(open_store(store))
    by_name: dict[str, list[dict[str, Any]]] = {}
    for submit, cells in reversed(inventory.submits):
        by_name.setdefault(submit.grid.name, []).append(_described(inventory, submit, cells))
    grids = []
    for submits in by_name.values():
        whole, *slices = sorted(submits, key=lambda each: bool(each["sets"] or each["wheres"]))
        grids.append(whole | {"slices": slices})
    total = sum(entry.size for entry in inventory.files.walk("").values())
    unused = 0 if inventory.damaged else find_garbage(inventory).size
    if as_json:
        show(json.dumps({"grids": grids, "bytes": total, "unused_bytes": unused}))
    elif not grids:
        show(f"The store {inventory.files.url} has no grid.")
    else:
        lines = [(each, each is grid) for grid in grids for each in (grid, *grid["slices"])]
        counts = [key for key in _COUNTS if key == "done" or any(s[key] for s, _ in lines)]
        rows = [["grid", *counts, "last submit", "compute", "disk", "description"]]
        rows += [_row(each, is_first, counts) for each, is_first in lines]
        freed = f" `orch gc` would free about {size(unused)}." if unused else ""
        show(
            f"{columns(rows)}\n\n{counted(len(grids), 'grid')} and {size(total)} in "
            f"{inventory.files.url}. What grids share counts for each.{freed}"
        )


def _described(inventory: StoreInventory, submit: Submit, cells: pl.DataFrame) -> dict[str, Any]:
    grid = submit.grid
    records = inventory.records.filter(belongs_to(cells, inventory.records))
    return {
        "name": grid.name,
        "sets": grid.sets,
        "wheres": grid.wheres,
        "description": grid.summary,
        "workload": grid.workload.name,
        "path": grid.path,
        **read_status(inventory.files, grid, with_code_now(inventory.files, grid, cells)).counts,
        "submitted": datetime.fromtimestamp(submit.submitted // 10**9, UTC).isoformat(),
        "seconds": compute_seconds(records),
        "bytes": inventory.bytes_of(grid.name, cells),
    }


def _row(grid: dict[str, Any], is_first: bool, counts: list[str]) -> list[str]:
    summary = " ".join(grid["description"].split()) * is_first
    return [
        with_flags(grid["name"] if is_first else " ", grid["sets"], grid["wheres"]),
        *(f"{grid[key]:,}" for key in counts),
        moment(datetime.fromisoformat(grid["submitted"]).timestamp(), exact=False),
        duration(grid["seconds"]),
        size(grid["bytes"]),
        summary if len(summary) <= SHOWN_LETTERS else f"{summary[: SHOWN_LETTERS - 1]}…",
    ]
