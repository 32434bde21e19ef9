"""Adds the steps of trials without a result to a table of steps."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from orchestrator.analysis.selecting.selection import Selection
from orchestrator.description import param_names
from orchestrator.grid.columns import added_name
from orchestrator.results import METRIC_COLUMNS
from orchestrator.trial import Metric


def with_unfinished(selection: Selection) -> Selection:
    """For `cell_frame` alone: it lists these as cells of their own, with `state` like a metric.

    A cell that is being run again is then there twice, as done and as running.
    """
    results, cells = selection.results, selection.cells
    if results.unfinished is None:
        return selection
    own_id = pl.col("cell") + " unfinished"
    logged = results.unfinished.join(cells, on="cell", how="semi", maintain_order="left")
    further = cells.join(logged, on="cell", how="semi", maintain_order="left").with_columns(
        cell=own_id,
        row=pl.col("row") + cells.height,
        state=pl.lit("done", cells["state"].dtype),
        step=pl.lit(None, pl.Int64),
        selected=False,
    )
    logged = logged.with_columns(cell=own_id)
    taken = {*param_names(cells), *results.metrics["name"].unique(), *logged["name"].unique()}
    state = added_name("state", taken)
    done = cells.filter(pl.col("state") == "done").select("cell", text=pl.lit("done"))
    states = pl.concat([done, logged.select("cell", text="state").unique()]).with_columns(
        name=pl.lit(state, METRIC_COLUMNS["name"])
    )
    metrics = pl.concat([results.metrics, logged.drop("state"), states], how="diagonal")
    # Declared metrics come first, in their order.
    workload = results.grid.workload
    workload = replace(workload, metrics={state: Metric(), **workload.metrics})
    results = replace(results, grid=replace(results.grid, workload=workload), metrics=metrics)
    return replace(selection, cells=pl.concat([cells, further]), results=results)
