"""`--set` for an imported grid, which has no file: it can change only how results are shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from orchestrator.description import PARAM, Description, GridCells, param_names
from orchestrator.errors import InputError
from orchestrator.grid.cells.checks.view_keys import view_from
from orchestrator.grid.file.declaration import GRID
from orchestrator.grid.file.keys.derived import read_derived, refuse_taken_names
from orchestrator.grid.file.reader import apply_sets
from orchestrator.grid.file.section import Section
from orchestrator.grid.mistakes import Mistakes, Place, unknown
from orchestrator.grid.values.node import Node

KEYS = ("report", "derived", "select", "labels")


def with_presentation(grid: Description, cells: pl.DataFrame, sets: Sequence[str]) -> GridCells:
    """Each key that `sets` name replaces the grid's own."""
    mistakes = Mistakes()
    root, params = apply_sets(Node({}, Place("--set")), sets, mistakes)
    if others := [name for name in (*params, *root.value) if name not in KEYS]:
        raise InputError(
            f'"{grid.name}" was imported, so --set can change only {", ".join(KEYS)}, and not '
            f"{others[0]}. To keep some of its runs, use --where."
        )
    top = Section(root, "", GRID, mistakes)
    if "report" in top.nodes:
        views = (view_from(node, cells, mistakes) for node in top.items("report"))
        grid = replace(grid, views=tuple(views))
    if "derived" in top.nodes:
        grid = replace(grid, derived=read_derived(top.nodes["derived"], mistakes))
        refuse_taken_names(grid.derived, param_names(cells), mistakes)
    if "labels" in top.nodes:
        grid = replace(grid, labels=top["labels"])
    if "select" in top.nodes:
        rule, over = top["select"]
        grid = replace(grid, select=rule, select_over=over, searched=(*grid.searched, *over))
        for name in set(over) - set(param_names(cells)):
            message = f"select.over: {unknown('parameter', name, param_names(cells))}"
            mistakes.add(top.nodes["select"].place, message)
        if over:
            kept = [PARAM + name for name in param_names(cells) if name not in grid.searched]
            cells = cells.with_columns(pl.col("group").first().over("role", *kept))
    mistakes.raise_any()
    return GridCells(grid, cells)
