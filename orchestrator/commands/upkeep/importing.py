"""`orch import`: another tool's results become a grid in the store."""

from __future__ import annotations

import time

import polars as pl

from orchestrator.errors import InputError
from orchestrator.importing.imported import ImportedGrid
from orchestrator.planning.trial_queue import params_json
from orchestrator.store.journal import write_part
from orchestrator.store.opening import FORMAT, create_store, open_store
from orchestrator.store.reading.queries import cell_states
from orchestrator.store.saved_grids.submits import latest_submit, save_grid, saved_names
from orchestrator.store.tables import RECORDS, TIME
from orchestrator.words import counted

MOST_REASONS = 50


def store_import(imported: ImportedGrid, store: str) -> list[str]:
    """Returns what to tell the user. Importing the same runs again adds only the new ones."""
    files, name = open_store(store), imported.description.name
    if name in saved_names(files) and not latest_submit(files, name).grid.is_imported:
        raise InputError(f'the store already has a submitted grid "{name}"; choose another --name')
    workload = imported.description.workload
    create_store(files)
    new = cell_states(files, imported.description, imported.cells, repair=True).filter(
        pl.col("state") != "done"
    )
    metrics = imported.metrics.group_by("cell").agg(
        metrics=pl.struct("step", pl.col("name").cast(pl.String), "value", "text")
    )
    known = (
        new.unique("cell", maintain_order=True)
        .join(metrics, on="cell", maintain_order="left")
        .select(
            *("cell", "trial", "seed", "metrics", "code", "data"),
            format=FORMAT,
            grid=pl.lit(name),
            workload=pl.lit(workload.name),
            version=pl.lit(workload.version),
            params=params_json(new),
            trial_cells=pl.len().over("trial"),
            finished=pl.lit(time.time_ns() // 1000).cast(TIME),
        )
    )
    if known.height:
        records = known.select(
            (pl.col(column) if column in known.columns else pl.lit(None)).cast(kind).alias(column)
            for column, kind in RECORDS.columns.items()
        )
        write_part(files, RECORDS, records)
    save_grid(files, imported.description, imported.cells)
    finished = imported.cells.filter(pl.col("role") == "cell").join(metrics, on="cell").height
    reasons = [f"Left out {line}." for line in imported.left_out[:MOST_REASONS]]
    if more := len(imported.left_out[MOST_REASONS:]):
        reasons.append(f"Left out {counted(more, 'more run')}.")
    headline = f'Imported "{name}": {counted(finished, "finished cell")}.'
    return [headline, *imported.description.notes, *reasons]
