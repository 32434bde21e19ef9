"""Shortens curves for drawing, without hiding a spike or the step at which a curve diverged."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl


def in_outline(rows: pl.DataFrame, curve: Sequence[str], most: int) -> pl.Series:
    """Which rows to keep: up to about `most` of each curve that the columns `curve` tell apart.

    These are the lowest and the highest `value` in each of equal stretches of `step`, the curve's
    ends, and both sides of the place where it last stopped being finite. Stretches only double as
    a curve grows, so an outline can be extended and shortened again. Rows without a step stay.
    """
    step, row = pl.col("step"), pl.col("row")
    span = (step.max() - step.min()).over(curve)
    finite = pl.col("value").is_finite()
    points = (
        rows.with_row_index("row")
        .drop_nulls("step")
        .with_columns(
            stretch=step // 2 ** (2 * span / most).clip(1).log(2).ceil(),
            finite=finite,
            height=pl.when(finite).then("value").otherwise(step),
        )
    )
    height = pl.col("height")
    extremes = points.group_by(*curve, "stretch", "finite").agg(
        lowest=row.get(height.arg_min()), highest=row.get(height.arg_max())
    )
    last_finite = row.filter("finite").max()
    ends = points.group_by(curve).agg(
        first=row.min(),
        last=row.max(),
        last_finite=last_finite,
        diverged=row.filter(row > last_finite).min(),
    )
    kept = pl.concat([*extremes.select("lowest", "highest"), *ends.drop(curve)])
    return rows.select(step.is_null() | pl.row_index().is_in(kept.implode())).to_series()
