"""What a curve does, and what all the curves along a numeric axis do."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from orchestrator.analysis.claims.effects import Settings
from orchestrator.analysis.groups import dividing
from orchestrator.analysis.stats.comparisons import compare_one
from orchestrator.analysis.stats.contrasts import mean_curve
from orchestrator.analysis.stats.intervals import Better, Estimate, estimate, interval
from orchestrator.analysis.stats.samples import Sample
from orchestrator.analysis.stats.scaling import Declined, ScalingFit, fit_scaling
from orchestrator.analysis.stats.trends import Shapes, Trend, shapes, testable, trend
from orchestrator.analysis.study import Study

_MOST_GAPS = 20
"""Settings that each have values of their own form no curves."""
UNCLEAR = {"undecided", "not compared"}
_FALLING = {"falling", "falling level", "partly falling"}
_RISING = {"rising", "rising level", "partly rising"}
# Few seeds can miss one side of a turn, so a curve that only falls does not speak against one.
_LIKE = {
    "falling": _FALLING,
    "rising": _RISING,
    "valley": {"valley", "non-monotonic", *_FALLING, *_RISING},
    "peak": {"peak", "non-monotonic", *_FALLING, *_RISING},
}
_BY_CHANCE = 0.05
"""The share of curves that may seem unlike the rest by luck alone."""
_TURN = 0.1
"""The share of its range by which a curve must come back to be suspected of a turn."""


def course_of(verdict: str, bend: str) -> str:
    """A curve's shape in a word or two."""
    return f"{verdict} level" if bend == "level" else bend or verdict


class Stretch(NamedTuple):
    """The part of a curve over which it moves one way."""

    start: float
    end: float
    change: Estimate
    is_whole: bool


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

    @cached_property
    def courses(self) -> dict[str, list[int]]:
        """The curves of each course."""
        found: dict[str, list[int]] = {}
        for index, shape in enumerate(zip(self.shapes.verdict, self.shapes.bend, strict=True)):
            found.setdefault(course_of(*shape), []).append(index)
        return found

    @cached_property
    def average_trend(self) -> Trend:
        return trend(self.x, self.average, self.tolerance)

    @cached_property
    def usual_course(self) -> str | None:
        """That of the average, if it is clear and speaks for the curves."""
        average, total = self.average_trend, self.settings.height
        usual = course_of(average.verdict, average.bend).removesuffix(" level")
        if usual not in _LIKE or 2 * self.complete < total:
            return None
        unlike = sum(len(self.courses[c]) for c in self.courses.keys() - UNCLEAR - _LIKE[usual])
        return usual if unlike <= _BY_CHANCE * total else None

    def least_and_most(self) -> list[tuple[Settings, Estimate]]:
        """The two most unlike changes from end to end, the smaller first."""
        change = self.shapes.change
        unlike = {int(np.nanargmin(change)), int(np.nanargmax(change))}
        ends = sorted(unlike, key=lambda end: abs(change[end]))
        overall = {end: trend(self.x, self.points[end], self.tolerance).overall for end in ends}
        return [(self.setting(end), each.claim.change) for end, each in overall.items() if each]

    def stretch(self) -> Stretch:
        """Of the average. Few seeds show one side of a valley, and only hint at the other."""
        used = np.flatnonzero(testable(self.average))
        means = interval(self.average[used].minus(self.average[used[:1]])).mean
        used, means = used[np.isfinite(means)], means[np.isfinite(means)]
        first, last = sorted((int(means.argmin()), int(means.argmax())))
        start = used[first if abs(means[first] - means[0]) > _TURN * np.ptp(means) else 0]
        end = used[last if abs(means[last] - means[-1]) > _TURN * np.ptp(means) else -1]
        change = compare_one(self.average[end].minus(self.average[start])).change
        return Stretch(self.x[start], self.x[end], change, (start, end) == (used[0], used[-1]))


@dataclass(frozen=True)
class CurveClaim:
    """What one curve does, and the scaling law that it follows."""

    trend: Trend
    fit: ScalingFit | Declined | None = None
    """None where x is no amount of data."""
    is_passed: bool = False
    """The last point's whole interval already lies beyond the law's limit."""
    is_pinned: bool = False
    """The law's limit is known well enough to be quoted and drawn."""


def judge_curve(
    x: list[float], curve: Sample, tolerance: float, better: Better | None, *, with_law: bool
) -> CurveClaim:
    found = trend(x, curve, tolerance)
    if not with_law or found.overall is None or curve.identical:
        return CurveClaim(found)
    rising = found.verdict.endswith("rising") if better is None else better == "higher"
    fit = fit_scaling(x, curve, rising)
    if isinstance(fit, Declined):
        return CurveClaim(found, fit)
    last = estimate(curve[int(np.argmax(x))])
    is_passed = last.high < fit.floor.mean if fit.a > 0 else last.low > fit.floor.mean
    enough = max(abs(found.overall.claim.change.mean), 2 * tolerance)
    is_pinned = not is_passed and fit.floor.high - fit.floor.low <= enough
    return CurveClaim(found, fit, is_passed, is_pinned)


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
    present = points.n >= min(points.n.max(), 2)
    complete = points[(present == present.any(axis=0)).all(axis=-1)]
    count = len(complete.table)
    average = mean_curve(complete) if count > 1 else complete[0] if count else points[0]
    found = shapes(points, tolerance)
    return Curves(
        x.to_list(), settings, points, found, not measured.all(), average, count, tolerance
    )
