"""Whether a curve falls, rises, does both or stays flat.

No deviation is pooled along a curve, since real ones are noisier at one end. Two exact tests share
the error rate: every pair of points with Holm's correction, which finds a dip, and each seed's
slope over the whole curve, which finds a steady change with few seeds.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.stats.comparisons import compare
from orchestrator.analysis.stats.intervals import (
    ALPHA,
    Estimate,
    Floats,
    Integers,
    difference,
    estimate,
    interval,
)

Verdict = Literal[
    "falling", "rising", "partly falling", "partly rising", "non-monotonic", "flat", "undecided"
]
"""Partly: it moves one way only, but the seeds do not tell its two ends apart."""

TOLERANCE = 0.02
# Together these bound the chance of calling a flat curve anything else at 4.5%.
_PAIRS_ALPHA = 0.025
_SLOPE_ALPHA = 0.02
# Pairs grow with the square of the points, so a longer curve is paired at evenly spaced ones.
_PAIRED_POINTS = 40


@dataclass(frozen=True)
class Change:
    """The paired difference from one point of a curve to a later one."""

    start: float
    end: float
    difference: Estimate
    verdict: Verdict
    """Of these two points alone, uncorrected."""


@dataclass(frozen=True)
class Trend:
    verdict: Verdict
    overall: Change | None
    """From the first point to the last, of those with two seeds if any two have. Else None."""
    last_doubling: Change | None
    """To the last point, from the nearest one at half its x or less. None if there is none."""


def trend(x: Sequence[float] | Floats, values: Floats, tolerance: float = TOLERANCE) -> Trend:
    """Judges one curve of [points, seeds]. Points without any value are left out."""
    points, values = curve_points(x, values, seeds=1)
    if len(points) < 2:
        return Trend("undecided", None, None)

    verdict = cast(Verdict, shapes(values[None], tolerance).item())
    if len((tested := curve_points(points, values, seeds=2))[0]) > 1:
        points, values = tested

    def change(start: int) -> Change:
        ends = values[[start, -1]]
        paired = estimate(difference(ends[1], ends[0]))
        verdict = cast(Verdict, verdicts(ends, tolerance).item())
        return Change(float(points[start]), float(points[-1]), paired, verdict)

    halves = np.flatnonzero((points > 0) & (points <= points[-1] / 2))
    return Trend(verdict, change(0), change(halves[-1]) if len(halves) else None)


def shapes(values: Floats, tolerance: float = TOLERANCE) -> NDArray[np.str_]:
    """The `Verdict` of each of [curves, points, seeds], whose points are in order or NaN."""
    found = np.full(len(values), "undecided", dtype="U14")
    seeds = np.isfinite(values).sum(axis=-1).clip(max=2)
    patterns, having = np.unique(seeds, axis=0, return_inverse=True)
    for index, pattern in enumerate(patterns):
        # A point with one seed cannot be tested, and would leave only one seed with a slope.
        if (pattern == 2).sum() < 2:
            continue
        curves = values[having == index][:, pattern == 2]
        own = verdicts(curves, tolerance).astype(found.dtype)
        ends = interval(difference(curves[:, -1], curves[:, 0]))
        own[(own == "falling") & ~(ends.high < 0)] = "partly falling"
        own[(own == "rising") & ~(ends.low > 0)] = "partly rising"
        own[(own == "flat") & (pattern == 1).any()] = "undecided"
        found[having == index] = own
    return found


def clearest(x: Sequence[float] | Floats, values: Floats, sign: int) -> tuple[float, float] | None:
    """The two points of [points, seeds] that most clearly differ in this direction, if any do."""
    points, values = curve_points(x, values, seeds=2)
    earlier, later = _pairs(len(points))
    changes = interval(difference(values[later], values[earlier]))
    p = np.where((np.sign(changes.mean) == sign) & (changes.p < ALPHA), changes.p, np.inf)
    best = p.argmin()
    return (float(points[earlier[best]]), float(points[later[best]])) if p[best] < ALPHA else None


def _pairs(points: int) -> tuple[Integers, Integers]:
    paired = np.linspace(0, points - 1, min(points, _PAIRED_POINTS)).round().astype(int)
    earlier, later = np.triu_indices(len(paired), 1)
    return paired[earlier], paired[later]


def curve_points(x: Sequence[float] | Floats, values: Floats, seeds: int) -> tuple[Floats, Floats]:
    """The points that have at least so many seeds, by rising x."""
    points = np.asarray(x, dtype=float)
    order = np.argsort(points)
    kept = order[np.isfinite(values[order]).sum(axis=-1) >= seeds]
    return points[kept], values[kept]


def verdicts(values: Floats, tolerance: float = TOLERANCE) -> NDArray[np.str_]:
    """For each curve in [..., points, seeds], of two or more points in order. Never "partly"."""
    points = values.shape[-2]
    earlier, later = _pairs(points)
    # With two points the slope is the one pair, which then gets the whole error rate.
    alpha = ALPHA if points == 2 else _PAIRS_ALPHA
    pairs = compare(values[..., later, :], values[..., earlier, :], alpha)

    from_first = difference(values, values[..., :1, :])
    with np.errstate(all="ignore"):
        weighted = from_first * (np.arange(points) - (points - 1) / 2)[:, None]
        up, down = weighted.clip(min=0).sum(axis=-2), -weighted.clip(max=0).sum(axis=-2)
    slope = interval(difference(up, down))
    sloped = slope.p < _SLOPE_ALPHA
    falls = (pairs.sign < 0).any(axis=-1) | (sloped & (slope.mean < 0))
    rises = (pairs.sign > 0).any(axis=-1) | (sloped & (slope.mean > 0))

    # All of these intervals must agree, so they need no correction.
    changes = pairs.differences
    flat = ((changes.low >= -tolerance) & (changes.high <= tolerance)).all(axis=-1)
    if points > _PAIRED_POINTS:
        # Points that were not paired with each other are bounded through the first.
        offsets = interval(from_first)
        flat &= offsets.high.max(axis=-1) - offsets.low.min(axis=-1) <= tolerance
    return np.select(
        [falls & rises, falls, rises, flat],
        ["non-monotonic", "falling", "rising", "flat"],
        "undecided",
    )
