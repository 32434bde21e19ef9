"""Checks cells against their data, and asks the workload what they read and cost."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import polars as pl

from orchestrator.grid.cells.expansion import Expansion
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.mistakes import Mistakes
from orchestrator.grid.workload.hooks import Hooks
from orchestrator.grid.workload.loading import Workload, load_workload


def inspect_cells(
    expansion: Expansion, grid: Grid, workload: Workload, data: Path
) -> tuple[Expansion, list[str]]:
    """Fills `data` and `cost`, and returns warnings. Raises `InputError` for refused cells."""
    contract, cells = workload.contract, expansion.own_cells
    mistakes = Mistakes()
    hooks = Hooks(workload, data, grid.place, expansion.places, mistakes)
    warnings = list(expansion.warnings)
    results = [each for check in contract.checks for each in hooks.on_distinct(check, cells)[0]]
    mistakes.raise_any()
    for result in filter(None, results):
        warnings += [result] if isinstance(result, str) else result
    cells = cells.with_columns(data=pl.lit("", pl.Categorical), cost=pl.lit(1.0))
    for column, hook, kind in (
        ("data", contract.data_fingerprint, str),
        ("cost", contract.cost, float),
    ):
        if hook is not None:
            results, index = hooks.on_distinct(hook, cells)
            mistakes.raise_any()
            values = pl.Series(column, list(map(kind, results)), cells.schema[column])
            cells = cells.with_columns(values.gather(index))
    cells = expansion.cells.with_columns(cells["data"], cells["cost"])
    return replace(expansion, cells=cells), list(dict.fromkeys(warnings))


def advice_on(expansion: Expansion, grid: Grid, data: Path) -> list[str]:
    """What the workload suggests for these cells, each suggestion once."""
    workload, mistakes = load_workload(grid), Mistakes()
    if workload.contract.advice is None:
        return []
    hooks = Hooks(workload, data, grid.place, expansion.places, mistakes)
    results, _ = hooks.on_distinct(workload.contract.advice, expansion.own_cells)
    mistakes.raise_any()
    return list(dict.fromkeys(filter(None, results)))
