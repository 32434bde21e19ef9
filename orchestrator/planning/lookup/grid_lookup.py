"""Finds the cells that GRID means for reading, without the workload's code where it can."""

from __future__ import annotations

import logging
from dataclasses import replace

import polars as pl

from orchestrator.description import Description, GridCells
from orchestrator.errors import InputError
from orchestrator.grid.cells.filters import filter_cells
from orchestrator.planning.code_edits import is_edited
from orchestrator.planning.lookup.presentation import with_presentation
from orchestrator.planning.lookup.slices import mention_edit, slice_note
from orchestrator.request import Request
from orchestrator.store.files import Files
from orchestrator.store.reading.inputs import are_inputs_as_submitted, earlier_stages
from orchestrator.store.reading.queries import rows_of
from orchestrator.store.runs.claims import live_run
from orchestrator.store.saved_grids.names import requested_name
from orchestrator.store.saved_grids.places import has_text, is_restricted
from orchestrator.store.saved_grids.submits import (
    Submit,
    latest_submit,
    open_submit,
    saved_submit,
)
from orchestrator.terminal import say

log = logging.getLogger(__name__)


def open_latest(files: Files, name: str) -> GridCells:
    """The latest submit of that name, exactly as it was saved."""
    return open_submit(files, latest_submit(files, name))


def open_grid(files: Files, request: Request, *, look_at_data: bool = True) -> GridCells:
    """`look_at_data` asks a workload with a `data_fingerprint` whether its data has changed."""
    if request.path is not None:
        return _as_its_file_is(files, request, look_at_data)
    submit = latest_submit(files, requested_name(files, request))
    if request.sets and submit.grid.is_imported:
        opened = with_presentation(*open_submit(files, submit), request.sets)
    elif request.sets:
        return _expanded(files, request)
    else:
        mention_edit(submit.grid)
        opened = open_saved(files, submit, request, look_at_data=look_at_data)
        if submit.grid.sets or submit.grid.wheres:
            say(slice_note(files, submit, opened.cells))
    return _narrowed(opened, request)


def open_saved(files: Files, submit: Submit, request: Request, *, look_at_data: bool) -> GridCells:
    """The submit's own text, with its earlier stages and data as they are now, as for `plan`."""
    saved = open_submit(files, submit)
    # A running submit goes on with the earlier stages that it began with.
    has_other_inputs = not are_inputs_as_submitted(files, *saved) and not live_run(
        files, saved.grid.name
    )
    if not (has_other_inputs or (look_at_data and _has_data(files, saved))):
        return saved
    from orchestrator.planning.plan import grid_of
    from orchestrator.planning.stages import expand_for_reading

    try:
        if not submit.is_own(files):
            raise InputError("it was submitted to another store. Give its file, and not its name.")
        now = expand_for_reading(files, grid_of(saved.grid, Request(None)), request.data)
    except InputError as error:
        if has_other_inputs:
            _warn_of_unchecked_inputs(saved.grid, error)
        return saved
    if has_other_inputs:
        return GridCells(now.grid, _with_data(now.cells, now, saved))
    return GridCells(replace(saved.grid, needs=now.grid.needs), _with_data(saved.cells, now, saved))


def _as_its_file_is(files: Files, request: Request, look_at_data: bool) -> GridCells:
    """A submit of the same text spares the import of the workload, or stands in if that fails."""
    saved = _saved_with_same_text(files, request)
    if saved is None:
        return _expanded(files, request)
    may_differ = saved.grid.needs or is_edited(saved.grid) or is_restricted(saved.grid)
    if not (may_differ or (look_at_data and _has_data(files, saved))):
        return saved
    try:
        now = _expanded(files, request)
    except InputError as error:
        if not are_inputs_as_submitted(files, *saved):
            _warn_of_unchecked_inputs(saved.grid, error)
        return saved
    return GridCells(now.grid, _with_data(now.cells, now, saved))


def _expanded(files: Files, request: Request) -> GridCells:
    from orchestrator.planning.plan import grid_to_run
    from orchestrator.planning.stages import expand_for_reading

    return expand_for_reading(files, grid_to_run(files, request), request.data)


def _saved_with_same_text(files: Files, request: Request) -> GridCells | None:
    path = request.path
    if path is None or not path.is_file():
        return None
    name, file = requested_name(files, request), str(path.parent.resolve() / path.name)
    for wheres in dict.fromkeys([tuple(request.wheres), ()]):
        submit = saved_submit(files, name, request.sets, wheres)
        if submit is not None and submit.grid.path == file and has_text(path, submit.grid.text):
            opened = open_submit(files, submit)
            return opened if wheres else _narrowed(opened, request)
    return None


def _has_data(files: Files, saved: GridCells) -> bool:
    """Whether the workload of any stage has given a fingerprint of its data."""
    stages = (*earlier_stages(files, *saved), saved)
    return any((cells["data"] != "").any() for grid, cells in stages if not grid.is_imported)


def _with_data(cells: pl.DataFrame, now: GridCells, saved: GridCells) -> pl.DataFrame:
    """Gives them today's fingerprint of their data or, where that cannot be seen, the submit's."""
    known = (each.cells.select("cell", "data").unique("cell") for each in (now, saved))
    today, then = (rows_of(cells["cell"], rows)["data"] for rows in known)
    return cells.with_columns(data=today.zip_with(today.is_not_null(), then))


def _warn_of_unchecked_inputs(grid: Description, error: InputError) -> None:
    log.warning(
        f"an earlier stage of {grid.name} has changed, and orch cannot tell which results that "
        f"makes stale: {error}"
    )


def _narrowed(opened: GridCells, request: Request) -> GridCells:
    grid = replace(opened.grid, wheres=(*opened.grid.wheres, *request.wheres))
    return GridCells(grid, filter_cells(opened.cells, request.wheres))
