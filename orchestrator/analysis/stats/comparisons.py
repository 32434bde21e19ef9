"""Comparisons paired by seed. The last axis of an array is the seed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.stats.intervals import (
    ALPHA,
    Better,
    Estimate,
    Floats,
    Integers,
    Intervals,
    difference,
    estimate,
    interval,
    moments,
)


@dataclass(frozen=True)
class Comparisons:
    differences: Intervals
    """Value minus baseline, over the seeds that both have. These intervals are not corrected."""
    p: Floats
    """After Holm's correction. NaN for fewer than two pairs."""
    sign: Integers
    """1: significantly above the baseline. −1: significantly below. 0: undecided."""


@dataclass(frozen=True)
class Doubling:
    """The change in the metric for each doubling, on average over the grid."""

    domains: Estimate
    """Twice the domains, each as large as before."""
    per_domain: Estimate
    """The same domains, each twice as large."""
    difference: Estimate
    """The first minus the second. Both double the total."""


def holm(p: Floats, weights: Floats | float = 1) -> Floats:
    """Corrects the p-values along the last axis. NaN is no test, and stays NaN.

    A test's share of the error rate follows its weight.
    """
    order = np.argsort(p / weights, axis=-1)
    shares = np.take_along_axis(np.isfinite(p) * weights, order, -1)
    remaining = shares[..., ::-1].cumsum(axis=-1)[..., ::-1]
    stepped = np.maximum.accumulate(np.take_along_axis(p / weights, order, -1) * remaining, axis=-1)
    corrected = np.empty_like(p)
    np.put_along_axis(corrected, order, np.minimum(stepped, 1), -1)
    return corrected


def compare(
    values: Floats, baseline: Floats, alpha: float = ALPHA, weights: Floats | float = 1
) -> Comparisons:
    """Tests each row of [..., comparisons, seeds] against its baseline, as one family."""
    differences = interval(difference(values, baseline))
    p = holm(differences.p, weights)
    sign = np.where(p < alpha, np.sign(differences.mean), 0).astype(np.int64)
    return Comparisons(differences, p, sign)


def among_best(values: Floats, better: Better, untested: bool = False) -> NDArray[np.bool_]:
    """Which rows of [..., rows, seeds] are not significantly worse than the one with the best mean.

    A row with too few seeds for a test is among them only with `untested`. So is the best, if no
    row could be tested against it.
    """
    merit = values if better == "higher" else -values
    n, mean, _ = moments(merit)
    best = np.argmax(np.where(n > 0, mean, -np.inf), axis=-1)[..., None]
    is_best = np.arange(values.shape[-2]) == best
    rivals = np.where(is_best[..., None], np.nan, merit)
    tests = compare(rivals, np.take_along_axis(merit, best[..., None], -2))
    tested = (n > 0) if untested else np.isfinite(tests.p)
    return np.where(is_best, tested.any(axis=-1, keepdims=True), tested & (tests.sign >= 0))


def doubling(
    domains: Sequence[float], per_domain: Sequence[float], values: Floats
) -> Doubling | None:
    """More domains or larger ones? Regresses each seed of [points, seeds] on both logarithms.

    For a total N, `per_domain` is N / E. Only the seeds that have every point count. None if the
    points do not vary the two apart, or no seed has them all.
    """
    sizes = np.column_stack([domains, per_domain]).astype(float)
    usable = np.isfinite(values).any(axis=-1) & (np.isfinite(sizes) & (sizes > 0)).all(axis=-1)
    design = np.column_stack([np.log2(sizes[usable]), np.ones(usable.sum())])
    complete = values[usable][:, np.isfinite(values[usable]).all(axis=0)]
    if len(design) < 3 or complete.size == 0 or np.linalg.matrix_rank(design) < 3:
        return None
    by_domains, by_size, _ = np.linalg.pinv(design) @ difference(complete, complete[:1])
    return Doubling(
        estimate(by_domains), estimate(by_size), estimate(difference(by_domains, by_size))
    )
