"""Sets a grid's code as it is now against the store, which accepts edits to unreached code."""

from __future__ import annotations

import logging
import subprocess
from dataclasses import replace
from pathlib import Path

import polars as pl

from orchestrator.description import Description, WorkloadDescription
from orchestrator.grid.workload.fingerprint import code_fingerprint, is_installed, source_files
from orchestrator.grid.workload.references import fingerprinted, with_code
from orchestrator.grid.workload.revisions import FILE_NAME, declared_for
from orchestrator.store.files import Files
from orchestrator.store.workload_notes import Accepted, Stamp


def note_reached(files: Files, workload: WorkloadDescription) -> None:
    """Joins this source to every other that differs from it only in what is never reached."""
    if workload.reached is not None:
        accepted = Accepted(files, workload.name)
        reached, code = Stamp.of(workload.reached, None), Stamp.of(workload.code, None)
        if accepted.canonical(reached) != accepted.canonical(code):
            accepted.accept([(reached, code)])


def as_if_noted(files: Files, workload: WorkloadDescription, cells: pl.DataFrame) -> pl.DataFrame:
    """For commands that write nothing: cells with a `code` that the store can recognise."""
    if workload.reached is None:
        return cells
    accepted, reached = Accepted(files, workload.name), Stamp.of(workload.reached, None)
    if accepted.canonical(reached) in (reached, accepted.canonical(Stamp.of(workload.code, None))):
        return cells
    own = pl.when(pl.col("code") == workload.code).then(pl.lit(workload.reached, pl.Categorical))
    return cells.with_columns(code=own.otherwise("code"))


def is_edited(grid: Description) -> bool:
    """Whether the workload's files are here, and have changed since the submit."""
    folder = _folder_of_code(grid)
    files = list(map(Path, grid.workload.files))
    return folder is not None and code_fingerprint(files, folder) != grid.workload.code


def with_code_now(files: Files, grid: Description, cells: pl.DataFrame) -> pl.DataFrame:
    """A saved submit's cells, with the fingerprints of their code as it is, if it is here."""
    folder = _folder_of_code(grid)
    if folder is None or ((cells["code"] == grid.workload.code).all() and not is_edited(grid)):
        return cells
    now, named = with_code(cells, list(map(Path, grid.workload.files)), folder)
    if not all(file.is_file() for file in named):
        return cells
    return as_if_noted(files, fingerprinted(grid.workload, folder), now)


def with_own_code(grid: Description, cells: pl.DataFrame) -> tuple[Description, pl.DataFrame]:
    """For cells that were made on a node, whose disk may hold other code than the snapshot."""
    folder = Path(grid.path or "").parent
    cells, _ = with_code(cells, list(map(Path, grid.workload.files)), folder)
    return replace(grid, workload=fingerprinted(grid.workload, folder)), cells


def warn_of_unseen_edits(workload: WorkloadDescription) -> None:
    """Where revisions stand for the source, whoever edits a checkout must add one."""
    own = list(map(Path, workload.files))
    declared = declared_for(own)
    if declared is None or is_installed(declared.folder):
        return
    diff = ["git", "--no-optional-locks", "diff", "--name-only", "--relative", "HEAD"]
    try:
        found = subprocess.run(diff, cwd=declared.folder, capture_output=True, check=False).stdout
    except OSError:
        return
    names = found.decode(errors="replace").splitlines()
    used = source_files(own, declared.folder.parent) if names and FILE_NAME not in names else []
    if edited := [name for name in names if declared.folder / name in used]:
        logging.getLogger(__name__).warning(
            f"Your edit of {declared.folder / edited[0]} makes no result stale. If it changes "
            f"the numbers, add a revision to {declared.folder / FILE_NAME}."
        )


def _folder_of_code(grid: Description) -> Path | None:
    is_here = grid.workload.files and all(Path(file).is_file() for file in grid.workload.files)
    return Path(grid.path).parent if grid.path and is_here else None
