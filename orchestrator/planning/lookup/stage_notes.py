"""What a reader of a later stage's results should know of the stages before it."""

from __future__ import annotations

import os
from pathlib import Path

import polars as pl

from orchestrator.description import Description
from orchestrator.store.files import Files
from orchestrator.store.reading.inputs import needed_cells
from orchestrator.store.saved_grids.places import has_text


def earlier_stage_notes(files: Files, grid: Description, cells: pl.DataFrame) -> list[str]:
    """Names each earlier grid, however far back, that has an edit which was not submitted."""
    notes = []
    for found in filter(None, (needed_cells(files, need, cells) for need in grid.needs)):
        earlier = found[0]
        notes += earlier_stage_notes(files, *found)
        file = earlier.file
        if file and os.access(file, os.R_OK) and not has_text(Path(file), earlier.text):
            notes.append(
                f"{Path(file).name} was edited since it was submitted, and results are checked "
                "against it as it was. `orch plan` shows which of them the edit makes stale."
            )
    return list(dict.fromkeys(notes))
