"""Reads the results that GRID means, with all that their reader has to be told."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from orchestrator.description import Description
from orchestrator.planning.lookup.earlier_choices import with_earlier_choices
from orchestrator.planning.lookup.grid_lookup import open_grid, open_saved
from orchestrator.planning.lookup.rerun_text import rerun_lines
from orchestrator.request import Request
from orchestrator.results import Results
from orchestrator.store.files import Files
from orchestrator.store.opening import open_store
from orchestrator.store.reading.history import History, read_history, shows_code
from orchestrator.store.reading.queries import read_results
from orchestrator.store.reading.unfinished_trials import Unfinished
from orchestrator.store.runs.claims import live_run
from orchestrator.store.saved_grids.names import beside_names
from orchestrator.store.saved_grids.submits import (
    latest_submit,
)
from orchestrator.store.trial_states import RerunRequest, trial_states


def open_results(
    request: Request,
    *,
    for_report: bool = False,
    every_step: bool = True,
    unfinished: bool = False,
    history: History | None = None,
) -> Results:
    """For a report, or without `every_step`, long curves are thinned."""
    files = open_store(request.store)
    grid, cells = open_grid(files, request)
    # Asked before the results, so that a trial which finishes meanwhile is not taken as stopped.
    run = live_run(files, grid.name) if for_report or unfinished else None
    if for_report:
        results = report_results(files, grid, cells)
    elif history:
        results = read_history(files, grid, cells, history, every_step=every_step)
    else:
        results = grid_results(files, grid, cells, every_step=every_step)
    if not for_report and any(view.include for view in grid.views):
        results = _with_other_grids(files, results)
    if not (for_report or unfinished):
        return results
    logged = Unfinished(files, grid.name, sampled=for_report)
    logged.update()
    states = trial_states(results.cells, run, RerunRequest.unfinished(files, grid))
    return replace(results, unfinished=logged.values(states))


def grid_results(
    files: Files, grid: Description, cells: pl.DataFrame, *, every_step: bool = False
) -> Results:
    """With what a reader has to know of their inputs, and of a rerun that has not ended."""
    return _with_notes(files, read_results(files, grid, cells, every_step=every_step))


def report_results(files: Files, grid: Description, cells: pl.DataFrame) -> Results:
    if shows_code(grid, cells):
        results = _with_notes(files, read_history(files, grid, cells, "codes", every_step=False))
    else:
        results = grid_results(files, grid, cells)
    return _with_other_grids(files, results)


def _with_notes(files: Files, results: Results) -> Results:
    results = with_earlier_choices(files, results)
    notes = (*results.grid.notes, *rerun_lines(files, results.grid, results.cells))
    return replace(results, grid=replace(results.grid, notes=notes))


def _with_other_grids(files: Files, results: Results) -> Results:
    beside = {}
    for key, name in beside_names(files, results.grid).items():
        other = open_saved(files, latest_submit(files, name), Request(name), look_at_data=False)
        beside[key] = grid_results(files, *other)
    return replace(results, beside=beside)
