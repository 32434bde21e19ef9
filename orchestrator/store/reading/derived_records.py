"""Adds a grid's `derived` metrics to records as they are read, before long curves are thinned."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from orchestrator.description import PARAM, Derived
from orchestrator.grid.cells.derived_metrics import RUN, derive, metrics_read


def with_derived(
    derived: Sequence[Derived], cells: pl.DataFrame, records: pl.DataFrame
) -> pl.DataFrame:
    """`cells` lists each cell once. A derived metric hides a logged one of its name."""
    records = records.with_row_index(RUN)
    params = [column for column in cells.columns if column.startswith(PARAM)]
    runs = records.select(RUN, "cell", seconds=pl.col("seconds") / pl.col("trial_cells"))
    runs = runs.join(cells.select("cell", "seed", *params), on="cell")
    name = pl.element().struct.field("name")
    needed, read = metrics_read(derived), pl.col("metrics")
    if "step" not in needed:
        read = read.list.filter(name.is_in(needed))
    logged = records.select(RUN, read).explode("metrics").drop_nulls().unnest("metrics")
    added = (
        derive(derived, runs, logged)
        .group_by(RUN)
        .agg(added=pl.struct("step", "name", "value", text=pl.lit(None, pl.String)))
    )
    kept = pl.col("metrics").list.filter(~name.is_in([each.name for each in derived]))
    nothing = pl.lit([], records.schema["metrics"])
    return (
        records.join(added, on=RUN, how="left", maintain_order="left")
        .with_columns(metrics=pl.concat_list(kept, pl.col("added").fill_null(nothing)))
        .drop(RUN, "added")
    )
