"""A grid's superseded results beside its current ones, with the code of each as one more axis."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import polars as pl

from orchestrator.description import PARAM, Description, param_names
from orchestrator.grid.columns import CODE_AXIS, added_name
from orchestrator.results import Results
from orchestrator.store.files import Files
from orchestrator.store.reading.example_parts import with_parts
from orchestrator.store.reading.queries import judged, read_records, results_of, with_states
from orchestrator.store.staleness.freshness import Freshness
from orchestrator.store.staleness.versions import current_results, version_labels

History = Literal["runs", "codes"]
"""Every run, or what is fit for statistics: of a cell's runs under one code only the newest, and
codes that were accepted as the same as one."""


def shows_code(grid: Description, cells: pl.DataFrame) -> bool:
    """Whether a view names the axis `code`. A parameter of that name keeps it."""
    return CODE_AXIS not in param_names(cells) and any(
        CODE_AXIS in (v.x, v.color, v.rows, v.columns, *v.facet, *v.where, *v.baseline)
        for v in grid.views
    )


def read_history(
    files: Files, grid: Description, cells: pl.DataFrame, history: History, *, every_step: bool
) -> Results:
    """A cell is listed once for each of its results, with the oldest code first."""
    every_run = history == "runs"
    records = read_records(
        files, grid.workload.name, cells, every_step=every_step, derived=grid.derived
    )
    freshness = Freshness(files, grid)
    records = judged(freshness, cells, records).unique(["cell", "finished"]).sort("finished")
    codes = records["ran_code" if every_run else "version"].cast(pl.String)
    labels = version_labels(codes.drop_nulls().unique(maintain_order=True), freshness)
    label = pl.lit(codes.replace(labels))
    current = current_results(records, freshness).select("cell", "finished", is_current=True)
    records = records.join(current, ["cell", "finished"], "left", maintain_order="left")
    records = records.with_columns(label=label.fill_null("unknown")).with_columns(
        repeat=pl.int_range(pl.len()).reverse().over("cell", "label"),
        superseded=pl.col("is_current").is_null(),
    )
    records = records.filter(every_run | (pl.col("repeat") == 0)).with_columns(
        run=pl.format("@{}#{}", "label", "repeat"), began=pl.col("finished").min().over("label")
    )
    runs = (
        cells.with_row_index("order")
        .join(
            records.select("cell", "label", "run", "superseded", "began", "repeat"), "cell", "left"
        )
        .sort("began", "order", "repeat", descending=[False, False, True], nulls_last=True)
    )
    # A cell without a result is missing from the results of the present code.
    present = records.filter(~pl.col("stale"))["label"].last() or "present"
    label = pl.col("label").fill_null(str(present))
    run = pl.coalesce("run", pl.format("@{}#0", label))
    taken = {
        *param_names(cells),
        *records["metrics"].explode().struct["name"].drop_nulls().unique(),
    }
    added = {added_name(CODE_AXIS, taken): pl.format('"{}"', label)}
    if every_run:
        added[added_name("superseded", taken)] = (
            pl.col("superseded").fill_null(False).cast(pl.String)
        )
    listed = runs.with_columns(
        *(value.cast(pl.Categorical).alias(PARAM + name) for name, value in added.items()),
        cell=pl.when(pl.col("run").is_not_null()).then(pl.col("cell") + run).otherwise("cell"),
        group=pl.col("group") + run,
        extra_for=pl.col("extra_for") + run,
    ).select(*cells.columns, *(PARAM + name for name in added))
    records = records.with_columns(
        cell=pl.col("cell") + pl.col("run"),
        # Older code is what was asked for here, and no reason to warn.
        stale=pl.col("stale") & ~pl.col("superseded"),
        changed=pl.when(~pl.col("superseded")).then("changed"),
    )
    states = with_states(files, listed, records.drop("metrics", "points"))
    results = results_of(replace(grid, axes=(*grid.axes, next(iter(added)))), states, records)
    return with_parts(files, results, runs["cell"])
