"""What an edit of a workload's code means for a saved grid's cells."""

from __future__ import annotations

import logging
import subprocess
from dataclasses import replace
from pathlib import Path

from orchestrator.description import Description, WorkloadDescription
from orchestrator.grid.workload.revisions import FILE_NAME, declared_for
from orchestrator.grid.workload.sources import code_fingerprint, is_installed, source_files


def is_edited(grid: Description) -> bool:
    """Whether the workload's files are here, and have changed since the submit."""
    files = grid.workload.files
    is_here = bool(grid.path and files) and all(Path(file).is_file() for file in files)
    return is_here and with_own_code(grid).workload.code != grid.workload.code


def with_own_code(grid: Description) -> Description:
    """For a grid that was expanded on a node, whose disk may hold other code than the snapshot."""
    code = code_fingerprint(list(map(Path, grid.workload.files)), Path(grid.path or "").parent)
    return replace(grid, workload=replace(grid.workload, code=code))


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
