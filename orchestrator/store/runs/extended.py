"""All the cells of a run that has been extended, which the grid's latest submit need not have."""

from __future__ import annotations

import io

import polars as pl

from orchestrator.store.files import Files, file_name
from orchestrator.store.runs.claims import live_run


def _name(grid: str) -> str:
    return f"runs/{file_name(grid)}@extended.cells"


def save_extended(files: Files, grid: str, cells: pl.DataFrame) -> None:
    buffer = io.BytesIO()
    cells.write_parquet(buffer)
    files.write(_name(grid), buffer.getvalue())


def read_extended(files: Files, grid: str) -> pl.DataFrame | None:
    """None unless such a run is going on."""
    content = files.read(_name(grid))
    return pl.read_parquet(content) if content and live_run(files, grid) else None
