"""Fills a store as a submit would, with random metrics in place of trials, so without Ray."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from orchestrator.description import Description
from orchestrator.grid.file.reader import read_grid
from orchestrator.planning.accepting import record_of_today
from orchestrator.planning.plan import expand_grid
from orchestrator.planning.trial_queue import params_json
from orchestrator.store.files import Files
from orchestrator.store.journal import SEAL_BYTES, write_part
from orchestrator.store.opening import FORMAT, create_store, open_store
from orchestrator.store.reading.queries import cell_states
from orchestrator.store.saved_grids.submits import save_grid
from orchestrator.store.staleness.dependencies import DependencyWriter, write_dependencies
from orchestrator.store.staleness.freshness import Freshness
from orchestrator.store.staleness.workload_notes import note_defaults
from orchestrator.store.tables import RECORDS, index_table


def store_todays_record(files: Files, grid: Description) -> str:
    """The `code` of a result whose trial read what the workload's import statements name."""
    record, texts = record_of_today(Freshness(files, grid), None)
    write_dependencies(files, DependencyWriter(files).new_rows(record, texts))
    return record.id


def fill_slices(store: Path, grid_files: Sequence[Path], each: int) -> None:
    """Saves `each` submits of each file, with `--set c=…` and a part of results for each."""
    files = open_store(store)
    create_store(files)
    for number, file in enumerate(grid_files):
        values = range(number * each, (number + 1) * each)
        expansion, _ = expand_grid(files, read_grid(file, [f"c={list(values)}"]), store)
        workload = expansion.description.workload
        note_defaults(files, workload.name, workload.version, expansion.noted)
        code = store_todays_record(files, expansion.description)
        for c, cells in zip(values, expansion.cells.partition_by("param.c"), strict=True):
            grid = replace(expansion.description, sets=() if c == values[0] else (f"c={c}",))
            save_grid(files, grid, cells, alone=False)
            write_part(files, RECORDS, _records(grid, cells.with_columns(code=pl.lit(code)), 1, 1))
    index_table(files, RECORDS)


def fill(store: Path, grid_file: Path, steps: int = 1, metrics: int = 1) -> None:
    """Stores a result for each cell that has none."""
    files = open_store(store)
    expansion, _ = expand_grid(files, read_grid(grid_file), store)
    grid, workload = expansion.description, expansion.description.workload
    create_store(files)
    note_defaults(files, workload.name, workload.version, expansion.noted)
    save_grid(files, grid, expansion.cells)
    cells = cell_states(files, grid, expansion.cells).filter(pl.col("state") != "done")
    if cells.height:
        if not workload.has_revisions:
            cells = cells.with_columns(code=pl.lit(store_todays_record(files, grid)))
        sample = _records(grid, cells.head(10), steps, metrics)
        for some in cells.iter_slices(SEAL_BYTES * sample.height // sample.estimated_size() + 1):
            write_part(files, RECORDS, _records(grid, some, steps, metrics))
    index_table(files, RECORDS)


def _records(grid: Description, some: pl.DataFrame, steps: int, metrics: int) -> pl.DataFrame:
    workload = grid.workload
    generator = np.random.default_rng(int(some["cell"][0], 16))
    constants = {"format": FORMAT, "grid": grid.name, "workload": workload.name}
    constants |= {"version": workload.version, "host": "here", "device": "cpu", "packages": "{}"}
    constants |= {"attempts": 1, "trial_cells": 1, "points": None, "commit": None}
    constants |= {"peak_memory": 10**8, "peak_gpu_memory": None}

    at = np.arange(some.height * steps * metrics)
    values = pl.DataFrame({"value": generator.random(len(at))}).select(
        step=pl.Series(at // metrics % steps) if steps > 1 else pl.lit(None, pl.Int64),
        name=pl.Series([f"m{index}" for index in range(metrics)]).gather(at % metrics),
        value="value",
        text=pl.lit(None, pl.String),
    )
    rows = some.with_columns(
        **{name: pl.lit(value) for name, value in constants.items()},
        params=params_json(some),
        metrics=values.to_struct().reshape((some.height, -1)).arr.to_list(),
        seconds=generator.random(some.height),
        finished=time.time_ns() // 1000 + pl.int_range(some.height),
    )
    return rows.select(*RECORDS.columns).cast(pl.Schema(RECORDS.columns))
