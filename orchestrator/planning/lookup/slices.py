"""A name means the latest submit. This says how that differs from the grid's file as it is now."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Mapping
from pathlib import Path

import polars as pl

from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.grid.file.spec import Grid
from orchestrator.store.files import Files
from orchestrator.store.saved_grids.places import is_file_edited
from orchestrator.store.saved_grids.submits import Submit, read_cells, saved_submit
from orchestrator.terminal import say
from orchestrator.words import counted, with_flags


def whole_size(files: Files, grid: Grid, noted: Mapping[str, str | None], data: Path) -> int | None:
    """How many cells the grid has without its flags. Readers cannot tell, lacking the workload."""
    from orchestrator.grid.cells.expansion import expand
    from orchestrator.grid.file.reader import read_grid
    from orchestrator.grid.workload.loading import load_workload

    if grid.needs or not (grid.sets or grid.wheres):
        return None
    earlier = saved_submit(files, grid.name, grid.sets, grid.wheres)
    if earlier and earlier.whole and earlier.grid.text == grid.text:
        return earlier.whole
    # The flags may supply what the file lacks.
    with contextlib.suppress(InputError):
        plain = read_grid(grid.path, text=grid.text)
        if (plain.workload, plain.command) == (grid.workload, grid.command):
            return _count(expand(plain, load_workload(grid), noted, data).cells)
    return None


def _count(cells: pl.DataFrame) -> int:
    return int((cells["role"] == "cell").sum())


def mention_edit(grid: Description) -> None:
    """For a grid asked for by name, which means its text as it was submitted."""
    if grid.path is None and grid.origin is not None:
        say(
            f"{grid.name} was merged from another store, so its results were not checked against "
            "the files here. For that, give its file in place of its name."
        )
    elif is_file_edited(grid):
        say(
            f"This is {grid.name} as it was submitted. "
            f"To use your edits since then, give the file {Path(grid.path or '').name}."
        )


def slice_note(files: Files, submit: Submit, cells: pl.DataFrame) -> str:
    grid, whole = submit.grid, submit.whole
    if whole is None and (plain := saved_submit(files, grid.name, (), ())):
        whole = _count(read_cells(files, plain))
    path = Path(grid.path or "")
    path = Path(os.path.relpath(path)) if path.is_relative_to(Path.cwd()) else path
    count = f"The whole grid has {whole:,}. For all" if whole else "For the whole grid"
    if whole and whole <= _count(cells):
        count = f"Without those flags the grid has {whole:,}. For that"
    remedy = f"give its file in place of its name: {shlex.quote(str(path))}"
    return (
        f"The latest submit was: {with_flags(grid.name, grid.sets, grid.wheres)}\n"
        f"That is {counted(_count(cells), 'cell')}. {count}, "
        + (remedy if grid.file else "submit it again without `set` and `where`.")
    )
