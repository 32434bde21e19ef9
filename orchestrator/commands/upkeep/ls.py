"""`orch ls`: the grids of a store."""

from __future__ import annotations

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import polars as pl

from orchestrator.planning.lookup.wanted_cells import GridStates, saved_states
from orchestrator.store.opening import open_store
from orchestrator.store.runs.claims import live_run
from orchestrator.store.saved_grids.names import names_to_type
from orchestrator.store.trial_states import TrialState, is_blocked, trial_states
from orchestrator.store.upkeep.inventory import StoreInventory
from orchestrator.store.upkeep.unused import find_garbage
from orchestrator.terminal import columns, show
from orchestrator.words import counted, duration, moment, size, with_flags

_COUNTS = (
    "cells",
    "trials",
    "done",
    "running",
    "failed",
    "blocked",
    "pending",
    "cancelled",
    "stale",
)
SHOWN_LETTERS = 60
SHOWN_SLICES = 10

Listed = dict[str, Any]
"""A submit as `--json` gives it."""


def ls(store: str, as_json: bool) -> None:
    inventory = StoreInventory(open_store(store))
    by_name: dict[str, list[Listed]] = {}
    states = saved_states(inventory, inventory.submits)
    for submit in reversed(_listed_submits(inventory, states)):
        by_name.setdefault(submit["name"], []).append(submit)
    grids = []
    for submits in by_name.values():
        whole, *slices = sorted(submits, key=lambda each: bool(each["sets"] or each["wheres"]))
        grids.append(whole | {"slices": slices})
    total = sum(entry.size for entry in inventory.files.walk("").values())
    needed = [each.needed for each in states]
    unused = 0 if inventory.damaged else find_garbage(inventory, [], needed).size
    if as_json:
        show(json.dumps({"grids": grids, "bytes": total, "unused_bytes": unused}))
    elif not grids:
        show(f"The store {inventory.files.url} has no grid.")
    else:
        freed = f" `orch gc` would free about {size(unused)}." if unused else ""
        show(
            f"{_table(grids)}\n\n{counted(len(grids), 'grid')} and {size(total)} in "
            f"{inventory.files.url}. What grids share counts for each.{freed}"
        )


def _listed_submits(inventory: StoreInventory, states: list[GridStates]) -> list[Listed]:
    """Oldest first."""
    figures = _figures(inventory, states)
    descriptions = [submit.grid for submit, _ in inventory.submits]
    names = names_to_type(descriptions)
    run_bytes = {name: sum(inventory.run_files(name).values()) for name in names}
    listed = []
    for number, (submit, _) in enumerate(inventory.submits):
        grid = submit.grid
        own = figures.get(number, dict.fromkeys([*_COUNTS, "stopped_early", "seconds", "bytes"], 0))
        listed.append(
            {
                "name": names[grid.name],
                "sets": grid.sets,
                "wheres": grid.wheres,
                "description": grid.summary,
                "workload": grid.workload.name,
                "path": grid.path or grid.origin,
                "submitted": datetime.fromtimestamp(submit.submitted // 10**9, UTC).isoformat(),
                **own,
                "bytes": own["bytes"] + run_bytes[grid.name],
            }
        )
    return listed


def _figures(inventory: StoreInventory, states: list[GridStates]) -> dict[int, dict[str, Any]]:
    """The counts, `seconds` and `bytes` of each submit, by its place among the inventory's."""
    if not inventory.submits:
        return {}
    cells = pl.concat(_with_runs(inventory, states), rechunk=True)
    own = pl.col("role") == "cell"
    by_trial = cells.group_by("submit", "trial").agg(
        state=pl.col("cell_state").max(),
        early=pl.col("stopped_early").is_not_null().any(),
        blocked=is_blocked().any(),
        cells=own.sum(),
        stale=(own & pl.col("stale")).sum(),
    )
    counts = by_trial.group_by("submit").agg(
        pl.col("cells", "stale").sum(),
        trials=pl.len(),
        **{state.value: (pl.col("state") == state).sum() for state in TrialState},
        blocked=(pl.col("blocked") & (pl.col("state") == TrialState.FAILED)).sum(),
        stopped_early=(pl.col("early") & (pl.col("state") == TrialState.DONE)).sum(),
    )
    counts = counts.with_columns(failed=pl.col("failed") - pl.col("blocked"))
    return counts.join(_costs(inventory, cells), "submit").rows_by_key(
        "submit", named=True, unique=True
    )


def _with_runs(inventory: StoreInventory, states: list[GridStates]) -> Iterator[pl.DataFrame]:
    """The cells with their `cell_state`, which for a running grid depends on its run."""
    columns = ["submit", "cell", "trial", "role", "cell_state", "cause", "stale", "stopped_early"]
    names = [submit.grid.name for submit, _ in inventory.submits]
    running = pl.Series([name if name in inventory.running else "" for name in names])
    runs = {name: live_run(inventory.files, name) for name in inventory.running}
    for each in states:
        named = each.cells.with_columns(run=running.gather(each.cells["submit"]))
        for (name,), cells in named.group_by("run"):
            yield trial_states(cells, runs.get(str(name))).select(columns)


def _costs(inventory: StoreInventory, cells: pl.DataFrame) -> pl.DataFrame:
    """For each `submit`, the `seconds` and `bytes` of its results. Shared ones count in full."""
    records = inventory.records.select("cell", seconds=pl.col("seconds") / pl.col("trial_cells"))
    parts = [cells.select("submit").unique().with_columns(seconds=0.0, bytes=pl.lit(0, pl.Int64))]
    owners = {key: cells.select("submit", key).unique() for key in ("cell", "trial")}
    for rows in (records, inventory.entries, *inventory.rows.values()):
        key = "cell" if "cell" in rows.columns else "trial"
        measure = "seconds" if rows is records else "bytes"
        totals = rows.group_by(key).agg(pl.col(measure).sum())
        parts.append(owners[key].join(totals, key).drop(key))
    return pl.concat(parts, how="diagonal").group_by("submit").sum()


def _table(grids: list[Listed]) -> str:
    submits = [each for grid in grids for each in (grid, *grid["slices"])]
    counts = [key for key in _COUNTS if key == "done" or any(each[key] for each in submits)]
    rows = [["grid", *counts, "last submit", "compute", "disk", "description"]]
    for grid in grids:
        summary = " ".join(grid["description"].split())
        if len(summary) > SHOWN_LETTERS:
            summary = f"{summary[: SHOWN_LETTERS - 1]}…"
        rows.append([*_row(grid, grid["name"], counts), summary])
        rows += [[*_row(each, " ", counts), ""] for each in grid["slices"][:SHOWN_SLICES]]
        older = len(grid["slices"][SHOWN_SLICES:])
        if older:
            rows.append([f"  and {older:,} older; see --json", *[""] * (len(rows[0]) - 1)])
    return columns(rows)


def _row(submit: Listed, name: str, counts: list[str]) -> list[str]:
    return [
        with_flags(name, submit["sets"], submit["wheres"]),
        *(f"{submit[key]:,}" for key in counts),
        moment(datetime.fromisoformat(submit["submitted"]).timestamp(), exact=False),
        duration(submit["seconds"]),
        size(submit["bytes"]),
    ]
