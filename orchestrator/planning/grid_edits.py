"""Whether a grid's file is still what was submitted."""

from __future__ import annotations

import os
from pathlib import Path

from orchestrator.description import Description
from orchestrator.store.saved_grids.places import has_text
from orchestrator.terminal import say


def mention_edit(grid: Description) -> None:
    """For a grid asked for by name, which means its text as it was submitted."""
    if grid.path is None and grid.origin is not None:
        say(
            f"{grid.name} was merged from another store, so its results were not checked against "
            "the files here. For that, give its file in place of its name."
        )
    elif grid.file and os.access(grid.file, os.R_OK) and not has_text(Path(grid.file), grid.text):
        say(
            f"This is {grid.name} as it was submitted. "
            f"To use your edits since then, give the file {Path(grid.file).name}."
        )
