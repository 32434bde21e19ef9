"""The curves along a numeric axis: one for each setting of the other axes, and their average."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from orchestrator.analysis.claims.effects import AxisEffects, Settings
from orchestrator.analysis.groups import dividing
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
    """[x]: the mean difference from the axis's baseline, or the only curve itself."""
    tolerance: float

    @property
    def aligned(self) -> bool:
        """Whether all curves have numbers at the same points, so that their average is of all."""
        return bool(((self.points.n > 0) == (self.points.n[0] > 0)).all())

    def setting(self, curve: int) -> Settings:
        values = self.settings.drop("group").row(curve, named=True)
        return {column: value for column, value in values.items() if value is not None}

    def trend(self, curve: int | None = None) -> Trend:
        """Of one curve, or else of the average."""
        return trend(self.x, self.average if curve is None else self.points[curve], self.tolerance)


def curves_along(
    study: Study, groups: pl.DataFrame, metric: str, axis: AxisEffects, tolerance: float
) -> Curves | None:
    """None unless the axis has three numbers or more, which the settings have in common."""
    if not study.axis(axis.column).numeric or len(axis.effects) < 2:
        return None
    groups = groups.drop_nulls(axis.column)
    others = dividing(groups, [axis.column])
    groups = groups.with_columns(
        x=pl.col(axis.column).cast(pl.String).cast(pl.Float64),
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
    average = points[0] if len(measured) == 1 else _average(axis, x.to_list())
    found = shapes(points, tolerance)
    return Curves(x.to_list(), settings, points, found, not measured.all(), average, tolerance)


def _average(axis: AxisEffects, x: list[float]) -> Sample:
    """The effects in the order of x, with zeros for the baseline."""
    rows = {float(e.value): e.differences for e in axis.effects if e.differences is not None}
    like = next(iter(rows.values()), Sample.of(np.zeros(0)))
    table = np.full((len(x), *like.table.shape), np.nan)
    flaw = np.zeros(len(x), dtype=np.int64)
    for index, value in enumerate(x):
        if value in rows:
            table[index], flaw[index] = rows[value].table, rows[value].flaw
    table[x.index(float(axis.baseline))] = 0
    return replace(like, table=table, flaw=flaw, origin=np.zeros_like(flaw))
