"""Checks the names in a grid's `derived` formulas before anything runs, as far as that can be."""

from __future__ import annotations

import difflib
import re

import polars as pl

from orchestrator.description import param_names
from orchestrator.errors import InputError
from orchestrator.grid.cells.derived_metrics import refuse_unknown_names, unknown_names
from orchestrator.grid.cells.expansion import Expansion
from orchestrator.grid.file.keys.derived import place_of
from orchestrator.grid.file.spec import Grid
from orchestrator.store.files import Files
from orchestrator.store.tables import RECORDS, read_table

TYPO_SIMILARITY = 0.8
"""A name that is this like a known one is taken for a typo. val_loss and val_size are not."""
FIRST_RESULTS = 20
"""These are read first, since they nearly always have every metric."""


def derived_warnings(files: Files, grid: Grid, expansion: Expansion) -> list[str]:
    """They are no errors, since a cell that has yet to run may log any metric."""
    if not grid.derived:
        return []
    params = param_names(expansion.cells)
    done = read_table(files, RECORDS, ["cell"], keys=expansion.cells["cell"])["cell"]
    if done.is_empty():
        return _likely_typos(grid, params, list(expansion.description.workload.metrics))
    logged = _logged_numbers(files, done.head(FIRST_RESULTS))
    if any(unknown_names(grid.derived, params, logged)):
        logged = _logged_numbers(files, done)
    try:
        refuse_unknown_names(grid.derived, params, logged)
    except InputError as error:
        return [str(error)]
    return [
        f"{place_of(each)}: derived.{each.name} hides the logged metric of that name"
        for each in grid.derived
        if each.name in logged
    ]


def _likely_typos(grid: Grid, params: list[str], declared: list[str]) -> list[str]:
    patterns = (source.where for source in grid.execution.metrics if source.kind == "stdout")
    metrics = [*declared, *(name for text in patterns for name in re.compile(text).groupindex)]
    return [
        f'{place_of(each)}: derived.{each.name}: did you mean "{close}"? '
        f'orch assumes that "{name}" is a metric'
        for each, name, known in unknown_names(grid.derived, params, metrics)
        for close in difflib.get_close_matches(name, known, 1, TYPO_SIMILARITY)
    ]


def _logged_numbers(files: Files, cells: pl.Series) -> list[str]:
    def names(records: pl.DataFrame) -> pl.DataFrame:
        return records.explode("metrics").unnest("metrics").drop_nulls("value")[["name"]].unique()

    return (
        read_table(files, RECORDS, ["metrics"], keys=cells, shrink=names)["name"].unique().to_list()
    )
