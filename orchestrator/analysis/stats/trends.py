"""Whether a curve falls, rises, does both or stays flat.

No deviation is pooled along a curve, since real ones are noisier at one end. Three tests share the
error rate. Every pair of points, with Holm's correction, finds a step. Each seed's slope over the
whole curve finds a steady change with few seeds. An inner point against both ends finds a turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, cast

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.stats.comparisons import Claim, Claims, compare, compare_one
from orchestrator.analysis.stats.intervals import Estimate, Intervals, estimate
from orchestrator.analysis.stats.samples import Flags, Floats, Integers, Reason, Sample

Verdict = Literal[
    "falling",
    "rising",
    "partly falling",
    "partly rising",
    "non-monotonic",
    "flat",
    "undecided",
    "not compared",
]
"""Partly: it moves one way only, but the seeds do not tell its two ends apart."""
Bend = Literal["", "valley", "peak", "level"]
"""It falls and then rises, does the reverse, or levels off."""

TOLERANCE = 0.02
_BY_SIGN: dict[int, Verdict] = {-1: "falling", 1: "rising"}
# Shares of the error rate. The turn's test seldom errs alone, so that all three keep within it.
_PAIRS_SHARE = 0.4
_SLOPE_SHARE = 0.36
_TURN_SHARE = 1
_LEVEL = 1 / 3
"""A curve has levelled off if its second half changes by less than this share of the whole."""
# Pairs grow with the square of the points, so a longer curve is paired at evenly spaced ones.
_PAIRED_POINTS = 40
_NUMBERS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Shapes:
    """An entry for each of many curves."""

    verdict: NDArray[np.str_]
    bend: NDArray[np.str_]
    at: Integers
    """The point at which it bends."""
    change: Floats
    """From the first point that can be tested to the last."""


@dataclass(frozen=True)
class Change:
    """The comparison of two points of a curve, alone and uncorrected."""

    start: float
    end: float
    claim: Claim
    verdict: Verdict
    """That of a curve of these two points."""
    means: tuple[Estimate, Estimate]
    """Of both points, on the seeds that they share."""


@dataclass(frozen=True)
class Trend:
    verdict: Verdict
    overall: Change | None = None
    """From the first point to the last, of those that can be tested if any two can."""
    last_step: Change | None = None
    """To the last point, from the nearest one at half its x or less."""
    bend: Bend = ""
    legs: tuple[Change, ...] = ()
    """From the first point to the bend, and from there to the last."""
    clearest: Change | None = None
    """Where a curve that partly falls or rises does so most clearly."""


def trend(x: Sequence[float] | Floats, curve: Sample, tolerance: float = TOLERANCE) -> Trend:
    """Judges one curve. Points without any value are left out."""
    order = np.argsort(x)
    order = order[curve.n[order] > 0]
    points, curve = np.asarray(x, dtype=float)[order], curve[order]
    if len(points) < 2:
        return Trend("not compared")
    shape = shapes(curve[None], tolerance)
    verdict, bend, at = cast(Verdict, shape.verdict.item()), shape.bend.item(), shape.at.item()
    used = np.flatnonzero(testable(curve))
    if len(used) < 2:
        used = np.arange(len(points))

    def change(start: int, end: int) -> Change:
        first, last = curve[start], curve[end]
        means = estimate(first.shared_with(last)), estimate(last.shared_with(first))
        claim = compare_one(last.minus(first))
        is_flat = -tolerance <= claim.change.low and claim.change.high <= tolerance
        alone = _BY_SIGN.get(claim.sign, "flat" if is_flat else "undecided")
        alone = "not compared" if claim.reason else alone
        return Change(float(points[start]), float(points[end]), claim, alone, means)

    first, last = used[0], used[-1]
    halves = used[(points[used] > 0) & (points[used] <= points[last] / 2)]
    clearest = None
    if verdict.startswith("partly"):
        earlier, later = (used[side] for side in _pairs(len(used)))
        pairs = compare(curve[later].minus(curve[earlier])).changes
        p = _one_way(pairs, -1 if verdict == "partly falling" else 1)
        clearest = change(earlier[p.argmin()], later[p.argmin()]) if p.min() < curve.alpha else None
    return Trend(
        verdict,
        change(first, last),
        change(halves[-1], last) if len(halves) else None,
        cast(Bend, bend),
        (change(first, at), change(at, last)) if bend else (),
        clearest,
    )


def testable(points: Sample) -> Flags:
    return np.asarray((points.n > 1) & (points.flaw == Reason.NONE))


def shapes(curves: Sample, tolerance: float = TOLERANCE) -> Shapes:
    """Judges [curves, points], whose points are in order, on those that can be tested."""
    count = len(curves.table)
    verdict, bend = np.full(count, "not compared", dtype="U14"), np.full(count, "", dtype="U6")
    at, change = np.zeros(count, dtype=np.int64), np.full(count, np.nan)
    usable = testable(curves)
    patterns, having = np.unique(usable, axis=0, return_inverse=True)
    for index, pattern in enumerate(patterns):
        points, rows = np.flatnonzero(pattern), np.flatnonzero(having == index)
        if len(points) < 2:
            continue
        size = len(rows) * len(_pairs(len(points))[0]) * curves.table[0, 0].size
        for some in np.array_split(rows, min(size // _NUMBERS_AT_ONCE + 1, len(rows))):
            own = _judge(curves[some].take(points), tolerance)
            verdict[some], bend[some] = own.verdict, own.bend
            at[some], change[some] = points[own.at], own.change
    verdict[(verdict == "flat") & ((curves.n > 0) & ~usable).any(axis=-1)] = "undecided"
    return Shapes(verdict, bend, at, change)


def _judge(curves: Sample, tolerance: float) -> Shapes:
    count = curves.flaw.shape[-1]
    earlier, later = _pairs(count)
    # With two points the slope is the one pair, which then gets the whole error rate.
    share = 1 if count == 2 else _PAIRS_SHARE
    pairs = compare(curves.take(later).minus(curves.take(earlier)), share)
    slope = compare(curves.contrast(np.arange(count) - (count - 1) / 2)[:, None], _SLOPE_SHARE)
    signs = np.hstack([pairs.sign, slope.sign])
    falls, rises = (signs < 0).any(axis=-1), (signs > 0).any(axis=-1)

    from_first = compare(curves.minus(curves.take([0]))).changes
    to_last = compare(curves.take([-1]).minus(curves)).changes
    (valley, bottom), (peak, top) = (_turn(from_first, to_last, way) for way in (-1, 1))
    verdict = np.select(
        [
            (falls & rises) | valley | peak,
            falls & (from_first.high[:, -1] < 0),
            rises & (from_first.low[:, -1] > 0),
            falls,
            rises,
            _is_flat(pairs, from_first, tolerance),
            (pairs.reason == Reason.NONE).any(axis=-1),
        ],
        [
            "non-monotonic",
            "falling",
            "rising",
            "partly falling",
            "partly rising",
            "flat",
            "undecided",
        ],
        "not compared",
    )

    middle, change = (count - 1) // 2, from_first.mean[:, -1]
    late = [middle, count - 2]
    level = (
        np.isin(verdict, ["falling", "rising"])
        & ~pairs.sign[:, earlier >= middle].any(axis=-1)
        & ((to_last.low[:, late] <= 0) & (to_last.high[:, late] >= 0)).all(axis=-1)
        & (np.abs(to_last.mean[:, middle]) + to_last.half[:, middle] < _LEVEL * np.abs(change))
    )

    def turns_once(at: Integers, way: int) -> Flags:
        before, after = later <= at[:, None], earlier >= at[:, None]
        against = (before & (pairs.sign == -way)) | (after & (pairs.sign == way))
        return np.asarray(~against.any(axis=-1))

    bends = [valley & ~peak & turns_once(bottom, -1), peak & ~valley & turns_once(top, 1), level]
    bend = np.select(bends, ["valley", "peak", "level"], "")
    return Shapes(verdict, bend, np.select(bends, [bottom, top, middle]), change)


def _turn(from_first: Intervals, to_last: Intervals, way: int) -> tuple[Flags, Integers]:
    """Whether some inner point lies above both ends, or with −1 below, and the farthest that does.

    The larger of its two one-sided p-values is corrected for the inner points and the two shapes.
    """
    inner = max(from_first.mean.shape[-1] - 2, 1)
    p = np.maximum(_one_way(from_first, way), _one_way(to_last, -way)) / 2
    turns = p * inner * 2 < from_first.alpha * _TURN_SHARE
    farthest = np.where(turns, way * from_first.mean, -np.inf).argmax(axis=-1)
    return np.asarray(turns.any(axis=-1)), farthest


def _one_way(changes: Intervals, way: int) -> Floats:
    """The two-sided p-values of the changes in this direction, and 1 for all others."""
    return np.where((way * changes.mean > 0) & np.isfinite(changes.p), changes.p, 1)


def _is_flat(pairs: Claims, from_first: Intervals, tolerance: float) -> Flags:
    """All of these intervals must agree, so they need no correction."""
    flat = ((pairs.changes.low >= -tolerance) & (pairs.changes.high <= tolerance)).all(axis=-1)
    if from_first.mean.shape[-1] > _PAIRED_POINTS:
        # Points that were not paired with each other are bounded through the first.
        flat &= from_first.high.max(axis=-1) - from_first.low.min(axis=-1) <= tolerance
    return np.asarray(flat)


def _pairs(points: int) -> tuple[Integers, Integers]:
    paired = np.linspace(0, points - 1, min(points, _PAIRED_POINTS)).round().astype(int)
    earlier, later = np.triu_indices(len(paired), 1)
    return paired[earlier], paired[later]
