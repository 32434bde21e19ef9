"""The curves along a numeric axis: one for each setting of the other axes, and their average."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from orchestrator.analysis.claims.effects import Settings
from orchestrator.analysis.groups import dividing
from orchestrator.analysis.stats.contrasts import mean_curve
from orchestrator.analysis.stats.samples import Sample
from orchestrator.analysis.stats.trends import Shapes, Trend, shapes, trend
from orchestrator.analysis.study import Study

_MOST_GAPS = 20
"""Settings that each have values of their own form no curves."""


@dataclass(frozen=True)
class Curves:
    x: list[float]
    settings: pl.DataFrame
    """The other axes' values, for each curve that has a number."""
    points: Sample
    """[curves, x]"""
    shapes: Shapes
    unfinished: bool
    """Some settings have no number at all."""
    average: Sample
    """[x]: the mean of the `complete` curves, up to a constant."""
    complete: int
    """How many curves have a number wherever any has."""
    tolerance: float

    def setting(self, curve: int) -> Settings:
        values = self.settings.drop("group").row(curve, named=True)
        return {column: value for column, value in values.items() if value is not None}

    def trend(self, curve: int | None = None) -> Trend:
        """Of one curve, or else of the average."""
        return trend(self.x, self.average if curve is None else self.points[curve], self.tolerance)


def curves_along(
    study: Study, groups: pl.DataFrame, metric: str, column: str, tolerance: float
) -> Curves | None:
    """None unless the axis has three numbers or more, which the settings have in common."""
    if not study.axis(column).numeric or groups[column].drop_nulls().n_unique() < 3:
        return None
    groups = groups.drop_nulls(column)
    others = dividing(groups, [column])
    groups = groups.with_columns(
        x=pl.col(column).cast(pl.String).cast(pl.Float64),
        curve=pl.col("group").first().over(others) if others else pl.lit(""),
    )
    x = groups["x"].unique().sort()
    settings = groups.unique("curve", keep="first", maintain_order=True)
    if settings.height * len(x) > _MOST_GAPS * groups.height:
        return None
    places = settings.select("curve").join(x.to_frame(), how="cross", maintain_order="left_right")
    once = groups.unique(["curve", "x"], keep="first")
    ids = places.join(once, on=["curve", "x"], how="left", maintain_order="left")["group"]
    points = study.sample(metric, ids)[np.arange(len(ids)).reshape(settings.height, len(x))]
    measured = np.asarray((points.n > 0).any(axis=-1))
    if not measured.any():
        return None
    points, settings = points[measured], settings.select("group", *others).filter(measured)
    present = points.n > 0
    complete = points[(present == present.any(axis=0)).all(axis=-1)]
    count = len(complete.table)
    average = mean_curve(complete) if count > 1 else complete[0] if count else points[0]
    found = shapes(points, tolerance)
    return Curves(
        x.to_list(), settings, points, found, not measured.all(), average, count, tolerance
    )
