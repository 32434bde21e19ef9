"""Finds the cells that GRID means for reading, without the workload's code where it can."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.grid.cells.filters import filter_cells
from orchestrator.planning.code_edits import is_edited
from orchestrator.planning.grid_edits import mention_edit
from orchestrator.planning.lookup.earlier_choices import with_earlier_choices
from orchestrator.planning.lookup.presentation import with_presentation
from orchestrator.planning.lookup.rerun_text import rerun_lines
from orchestrator.planning.lookup.slices import slice_note
from orchestrator.planning.lookup.stage_notes import earlier_stage_notes
from orchestrator.request import Request
from orchestrator.results import Results
from orchestrator.store.files import Files
from orchestrator.store.opening import open_store
from orchestrator.store.reading.history import History, read_history, shows_code
from orchestrator.store.reading.queries import read_results
from orchestrator.store.reading.unfinished_trials import Unfinished
from orchestrator.store.runs.claims import live_run
from orchestrator.store.saved_grids.names import beside_names, requested_name
from orchestrator.store.saved_grids.places import has_text, is_restricted
from orchestrator.store.saved_grids.submits import (
    Submit,
    latest_submit,
    read_cells,
    saved_submit,
    with_code_now,
)
from orchestrator.store.trial_states import RerunRequest, trial_states
from orchestrator.terminal import say

Opened = tuple[Description, pl.DataFrame]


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
    grid, cells = open_grid(files, request, look_at_data=for_report)
    # Asked before the results, so that a trial which finishes meanwhile is not taken as stopped.
    run = live_run(files, grid.name) if for_report or unfinished else None
    if for_report:
        results = report_results(files, grid, cells)
    elif history:
        results = read_history(files, grid, cells, history, every_step=every_step)
    else:
        results = read_results(files, grid, cells, every_step=every_step)
    if not history:
        results = with_earlier_choices(files, results)
        notes = (
            *results.grid.notes,
            *rerun_lines(files, grid, results.cells),
            *earlier_stage_notes(files, grid, cells),
        )
        results = replace(results, grid=replace(results.grid, notes=notes))
    if not for_report and any(view.include for view in grid.views):
        results = _with_other_grids(files, results)
    if not (for_report or unfinished):
        return results
    logged = Unfinished(files, grid.name, sampled=for_report)
    logged.update()
    states = trial_states(results.cells, run, RerunRequest.unfinished(files, grid))
    return replace(results, unfinished=logged.values(states))


def report_results(files: Files, grid: Description, cells: pl.DataFrame) -> Results:
    if shows_code(grid, cells):
        results = read_history(files, grid, cells, "codes", every_step=False)
    else:
        results = read_results(files, grid, cells, every_step=False)
    return _with_other_grids(files, results)


def _with_other_grids(files: Files, results: Results) -> Results:
    beside = {
        key: read_results(files, *open_latest(files, name), every_step=False)
        for key, name in beside_names(files, results.grid).items()
    }
    return replace(results, beside=beside)


def open_latest(files: Files, name: str) -> Opened:
    """The latest submit of that name. Unlike `open_grid`, it does not announce its flags."""
    return _saved(files, latest_submit(files, name))


def open_grid(files: Files, request: Request, *, look_at_data: bool = False) -> Opened:
    """`look_at_data` also asks the workload of a grid file whether its data has changed."""
    submit = None if request.path else latest_submit(files, requested_name(files, request))
    if submit is not None and request.sets and submit.grid.is_imported:
        cells = read_cells(files, submit)
        return _narrowed(with_presentation(submit.grid, cells, request.sets), request)
    if submit is not None and not request.sets:
        grid, cells = _saved(files, submit)
        if grid.sets or grid.wheres:
            say(slice_note(files, submit, cells))
        mention_edit(grid)
        return _narrowed((grid, cells), request)
    saved = _saved_as_it_is_now(files, request)
    # A later stage's cells follow from the earlier ones' files too.
    if saved is not None and not (saved[0].needs or is_edited(saved[0]) or is_restricted(saved[0])):
        has_data = (saved[1]["data"] != "").any()
        if not (look_at_data and has_data):
            return saved
    try:
        grid, cells = _expanded(files, request)
    except InputError:
        if saved is None:
            raise
        return saved
    lacks_data = cells["data"].has_nulls()
    return saved if saved is not None and lacks_data and grid == saved[0] else (grid, cells)


def _expanded(files: Files, request: Request) -> Opened:
    from orchestrator.planning.plan import expand_grid, grid_to_run

    expansion, _ = expand_grid(files, grid_to_run(files, request), request.data, need_data=False)
    return expansion.description, expansion.cells


def _saved_as_it_is_now(files: Files, request: Request) -> Opened | None:
    path = request.path
    if path is None or not path.is_file():
        return None
    name, file = requested_name(files, request), str(path.parent.resolve() / path.name)
    for wheres in dict.fromkeys([tuple(request.wheres), ()]):
        submit = saved_submit(files, name, request.sets, wheres)
        if submit is not None and submit.grid.path == file and has_text(path, submit.grid.text):
            opened = _saved(files, submit)
            return opened if wheres else _narrowed(opened, request)
    return None


def _saved(files: Files, submit: Submit) -> Opened:
    return submit.grid, with_code_now(submit.grid, read_cells(files, submit))


def _narrowed(opened: Opened, request: Request) -> Opened:
    grid, cells = opened
    wheres = (*grid.wheres, *request.wheres)
    return replace(grid, wheres=wheres), filter_cells(cells, request.wheres)
