"""The law y = floor + a · x^(−α), with Student's t on a jackknife."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from orchestrator.analysis.stats.intervals import Estimate, moments
from orchestrator.analysis.stats.jackknife import Jackknife
from orchestrator.analysis.stats.samples import Floats, Sample
from orchestrator.analysis.stats.trends import shapes, testable

_FEWEST_POINTS = 4
_EXPONENTS = (0.02, 8.0)
# `data_to_reach` looks no further than this multiple of the largest x.
_HORIZON = 1e6


@dataclass(frozen=True)
class Declined:
    reason: str
    """A clause, such as "the curve is not shown to fall"."""


@dataclass(frozen=True)
class ScalingFit:
    floor: Estimate
    """The limit for endless data: a ceiling if the curve rises."""
    alpha: Estimate
    a: float
    holdout_error: float
    """Predicted minus observed mean at the largest x, when fitted without that point."""
    x: Floats
    """The points that were fitted. Anything beyond the last is extrapolation."""
    laws: Floats
    """[repeats, 3]: floor, a · x₀^(−α) and α, in the order that `Jackknife.intervals` takes."""
    jackknife: Jackknife


@dataclass(frozen=True)
class Reach:
    """How much data it takes to reach a value."""

    verdict: Literal["reachable", "never", "undecided"]
    """Whether the floor's interval lies beyond the value, short of it, or around it."""
    x: float
    """Where the law reaches it. This, `low` and `high` are at least the smallest fitted x, and
    infinite if it takes over a million times the largest."""
    low: float
    high: float


def fit_scaling(
    x: Sequence[float] | Floats, curve: Sample, rising: bool = False
) -> ScalingFit | Declined:
    """Fits the points' means by least squares. `rising` is for the likes of accuracy."""
    points = np.asarray(x, dtype=float)
    kept = np.argsort(points)
    kept = kept[(testable(curve) & np.isfinite(points) & (points > 0))[kept]]
    points, curve = points[kept], curve[kept]
    if len(np.unique(points)) < _FEWEST_POINTS:
        return Declined("it takes four points above zero, each with two or more seeds that differ")
    if not shapes(curve[None]).verdict.item().endswith("rising" if rising else "falling"):
        return Declined(f"the curve is not shown to {'rise' if rising else 'fall'} throughout")

    jackknife = Jackknife.of(curve)
    values = jackknife.values
    n, means, _ = moments(values)
    without_seeds = np.where(np.isfinite(values.T), means + (means - values.T) / (n - 1), means)
    laws = _fit(points, np.vstack([means, without_seeds, moments(jackknife.without_parts)[1]]))
    _, height, alpha = laws[0]
    if not np.isfinite(laws).all() or (height < 0) != rising:
        return Declined("the curve does not have the shape of a power law")
    if alpha < _EXPONENTS[0] * 1.001:
        return Declined("the curve shows no sign of levelling off")
    if alpha > _EXPONENTS[1] / 1.001:
        return Declined("the curve levels off too abruptly for a power law")

    held_out = _predict(_fit(points[:-1], means[:-1]), points[-1:] / points[0])
    with np.errstate(over="ignore"):
        a = float(height * points[0] ** alpha)
    floor, _, exponent = jackknife.intervals(laws.T)
    return ScalingFit(floor, exponent, a, float(held_out[0] - means[-1]), points, laws, jackknife)


def band(fit: ScalingFit, x: Floats) -> tuple[Floats, Floats, Floats]:
    """The law's value at each x, and the low and high ends of its interval."""
    found = fit.jackknife.intervals(_predict(fit.laws, x / fit.x[0]).T)
    return found.mean, found.low, found.high


def data_to_reach(fit: ScalingFit, goal: float) -> Reach:
    """Where the law and the two edges of its band first reach `goal`, to within 1%."""
    toward = -1 if fit.laws[0, 1] < 0 else 1
    nearest, farthest = sorted(toward * (end - goal) for end in (fit.floor.low, fit.floor.high))
    if nearest > 0:
        return Reach("never", math.inf, math.inf, math.inf)
    x = np.exp(np.arange(math.log(fit.x[0]), math.log(fit.x[-1] * _HORIZON), 0.005))
    reached = [toward * (curve - goal) <= 0 for curve in band(fit, x)]
    at, *ends = (float(x[where][0]) if where.any() else math.inf for where in reached)
    return Reach("reachable" if farthest < 0 else "undecided", at, min(ends), max(ends))


def _predict(laws: Floats, relative_x: Floats) -> Floats:
    floor, height, alpha = (laws[..., [part]] for part in range(3))
    with np.errstate(all="ignore"):
        return floor + height * relative_x**-alpha


def _fit(x: Floats, means: Floats) -> Floats:
    """[..., points] -> [..., 3]. The law is linear once α is fixed, so only α is searched."""
    log_x = np.log(x / x[0])
    lowest, highest = np.log(_EXPONENTS)
    best = np.full((*means.shape[:-1], 1), (lowest + highest) / 2)
    span, candidates = (highest - lowest) / 2, 33
    with np.errstate(all="ignore"):
        level = means.mean(axis=-1)
        centred = (means - level[..., None])[..., None, :]
        # Each round tries exponents between the neighbours of the last round's best.
        for _ in range(9):
            tried = np.clip(best + np.linspace(-span, span, candidates), lowest, highest)
            basis = np.exp(-np.exp(tried)[..., None] * log_x)
            offset = basis.mean(axis=-1)
            basis -= offset[..., None]
            overlap = (basis * centred).sum(axis=-1)
            height = overlap / (basis**2).sum(axis=-1)
            winner = np.argmax(height * overlap, axis=-1)[..., None]
            best = np.take_along_axis(tried, winner, -1)
            span, candidates = 2 * span / (candidates - 1), 9
        height, offset = (np.take_along_axis(part, winner, -1)[..., 0] for part in (height, offset))
        return np.stack([level - height * offset, height, np.exp(best[..., 0])], axis=-1)
