"""Finds one trial by its id, labels trials, and finds the folders of a grid's results."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.planning.trial_queue import varying
from orchestrator.results import Results
from orchestrator.store.artifacts.folders import open_folders, result_folders
from orchestrator.store.files import Files
from orchestrator.store.saved_grids.names import find_name
from orchestrator.store.saved_grids.submits import latest_submit, read_cells, saved_submits
from orchestrator.terminal import settings


def trial_named(cells: pl.DataFrame, start: str, grid: str) -> str:
    """The id of the one trial whose id starts so."""
    found = cells["trial"].filter(cells["trial"].str.starts_with(start)).unique()
    if len(found) != 1:
        raise InputError(f'{len(found) or "no"} trials of "{grid}" have an id like "{start}"')
    return str(found[0])


def trial_labels(grid: Description, cells: pl.DataFrame, which: pl.Expr) -> dict[str, str]:
    """What tells each of these trials from the grid's others."""
    chosen = cells.filter(which).unique("trial", keep="first", maintain_order=True)
    if chosen.is_empty():
        return {}
    shown = chosen.select("trial", *varying(cells, but=grid.workload.eval_only), "seed")
    return {row.pop("trial"): settings(row) for row in shown.iter_rows(named=True)}


def submit_with(files: Files, start: str, name: str | None) -> tuple[Description, pl.DataFrame]:
    """The latest submit, of that name or of any, that has a trial whose id starts so."""
    name = name and find_name(files, name)
    latest_submit(files, name)
    for submit in reversed(saved_submits(files)):
        if name in (None, submit.grid.name):
            cells = read_cells(files, submit)
            if cells["trial"].str.starts_with(start).any():
                return submit.grid, cells
    whose = f"the store {files.url}" if name is None else f'"{name}"'
    raise InputError(f'no trial of {whose} has an id like "{start}"')


def with_folders(files: Files, results: Results) -> Results:
    """Adds the column `dir` to the cells: the path of each trial's folder, if it has one."""
    begun = pl.col("trial").replace_strict(
        open_folders(files), default=None, return_dtype=pl.String
    )
    name = pl.when(state="done").then(result_folders(files, results.cells)).otherwise(begun)
    return replace(results, cells=results.cells.with_columns(dir=f"{files.url}/" + name))
