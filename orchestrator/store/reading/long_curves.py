"""Thins long curves as they are read, so that a report's memory does not grow with their length.

What is kept decides every selection rule as the whole curve would: all metrics at each step where
one of them is highest, is lowest, ends, or stops being finite for the first or the last time. An
even sample is kept for drawing.
"""

from __future__ import annotations

import polars as pl

LONG = 4000
"""A cell with more values than this is thinned."""
MOST_STEPS = 512
"""A metric's sample has at most this many steps, and more than half as many."""

_STEP, _VALUE = pl.col("step"), pl.col("value")
_FIELDS = ("step", "name", "value", "text")


def thinned(records: pl.DataFrame) -> pl.DataFrame:
    """Shortens `metrics`, and adds `sample`, which is null for a cell that is whole."""
    long = pl.col("metrics").list.len() > LONG
    if not records.select(long.any()).item():
        return records
    records = records.with_row_index("_record")
    values = _flat(records.filter(long), "_record", "metrics")
    values = _ranked(values.with_columns(pl.col("name").cast(pl.Categorical)), "_record")
    last_good = _STEP.filter(_VALUE.is_finite()).max()
    decisive = (
        values.drop_nulls("step")
        .group_by("_record", "name")
        .agg(
            highest=_STEP.filter(_VALUE.max() == _VALUE).min(),
            lowest=_STEP.filter(_VALUE.min() == _VALUE).min(),
            first_bad=_STEP.filter(~_VALUE.is_finite()).min(),
            last_good=last_good,
            diverged=_STEP.filter(~_VALUE.is_finite() & (last_good < _STEP)).min(),
            last=_STEP.max(),
        )
        .drop("name")
        .unpivot(index="_record", value_name="step")
        .select("_record", "step", decisive=True)
        .unique()
    )
    sampled = _is_sampled(pl.col("steps"))
    kept = (
        values.join(decisive, on=["_record", "step"], how="left", maintain_order="left")
        .filter(sampled | pl.col("decisive") | _STEP.is_null())
        .with_columns(pl.col("name").cast(pl.String))
        .group_by("_record")
        .agg(kept=pl.struct(_FIELDS), sample=pl.struct(*_FIELDS, "rank", "steps").filter(sampled))
    )
    whole = records.with_columns(metrics=pl.when(~long).then("metrics"))
    return (
        whole.join(kept, on="_record", how="left", maintain_order="left")
        .with_columns(metrics=pl.coalesce("kept", "metrics"))
        .drop("_record", "kept")
    )


def even_sample(records: pl.DataFrame, cells: pl.DataFrame) -> pl.DataFrame | None:
    """The values to draw, if any cell was thinned. The seeds of a group keep the same steps."""
    if "sample" not in records.columns:
        return None
    whole = _ranked(_flat(records.filter(pl.col("sample").is_null()), "cell", "metrics"), "cell")
    return (
        pl.concat([_flat(records, "cell", "sample"), whole])
        .join(cells.select("cell", "group").unique("cell"), on="cell", maintain_order="left")
        .filter(_is_sampled(pl.col("steps").max().over("group", "name")))
        .select("cell", *_FIELDS)
    )


def _flat(records: pl.DataFrame, key: str, column: str) -> pl.DataFrame:
    return records.select(key, column).explode(column).drop_nulls(column).unnest(column)


def _ranked(values: pl.DataFrame, key: str) -> pl.DataFrame:
    return values.with_columns(
        rank=_STEP.rank("ordinal").over(key, "name") - 1, steps=_STEP.count().over(key, "name")
    )


def _is_sampled(steps: pl.Expr) -> pl.Expr:
    """Strides are powers of two, so a shorter curve's sample holds a longer one's steps."""
    stride = pl.lit(2, pl.UInt32) ** (steps / MOST_STEPS).clip(1).log(2).ceil().cast(pl.UInt32)
    return (pl.col("rank") % stride == 0) | (pl.col("rank") + 1 == steps)
