"""The one comparison behind every verdict: a t-test on the seeds that both sides have."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from orchestrator.analysis.stats.intervals import Better, Estimate, Intervals, interval
from orchestrator.analysis.stats.samples import Flags, Floats, Integers, Reason, Sample


@dataclass(frozen=True)
class Claim:
    """What one comparison found."""

    change: Estimate
    """Ours minus theirs. Its interval is not corrected, and there is none without a test."""
    p: float = math.nan
    """After correction for its family."""
    sign: int = 0
    """1: significantly above. −1: significantly below. 0: neither."""
    reason: Reason = Reason.NONE
    """Why there was no test."""
    identical: bool = False
    """Both sides gave the same number, seed for seed."""

    @classmethod
    def none(cls, reason: Reason) -> Claim:
        return cls(Estimate(0, math.nan, math.nan, math.nan), reason=reason)

    @property
    def undecided(self) -> bool:
        return not (self.sign or self.reason or self.identical)

    def verdict(self, better: Better | None) -> str:
        if self.identical:
            return "identical"
        if self.reason:
            return "no value" if self.reason == Reason.NO_SHARED_SEED else "not compared"
        if not self.sign:
            return "undecided"
        way = "higher" if self.sign > 0 else "lower"
        if better is None:
            return way
        return "better" if way == better else "worse"


@dataclass(frozen=True)
class Claims:
    """An array of claims. Those along the last axis are a family, which shares one error rate."""

    differences: Sample
    changes: Intervals
    reason: Integers
    identical: Flags
    alpha: float
    weights: Floats | float

    @cached_property
    def p(self) -> Floats:
        return holm(self.changes.p, self.weights)

    @cached_property
    def sign(self) -> Integers:
        return np.where(self.p < self.alpha, np.sign(self.changes.mean), 0).astype(np.int64)

    def at(self, index: int) -> Claim:
        p, sign, reason = float(self.p[index]), int(self.sign[index]), Reason(self.reason[index])
        return Claim(self.changes.at(index), p, sign, reason, bool(self.identical[index]))


@dataclass(frozen=True)
class Doubling:
    """The change in the metric for each doubling, on average over the grid."""

    domains: Claim
    """Twice the domains, each as large as before."""
    per_domain: Claim
    """The same domains, each twice as large."""
    difference: Claim
    """The first minus the second. Both double the total."""


def compare(differences: Sample, share: float = 1, weights: Floats | float = 1) -> Claims:
    """Tests paired differences, such as `ours.minus(theirs)`, with Holm's correction.

    The family gets this `share` of the sample's error rate, and its members share that by weight.
    """
    found = interval(differences)
    too_few = np.select([found.n == 0, found.n == 1], [Reason.NO_SHARED_SEED, Reason.ONE_SEED])
    reason = np.maximum(differences.flaw, too_few)
    identical = (found.n > 1) & ~(np.abs(differences.values) > 0).any(axis=-1)
    changes = found.without(reason != Reason.NONE)
    return Claims(differences, changes, reason, identical, differences.alpha * share, weights)


def compare_one(difference: Sample) -> Claim:
    """A single difference, as a family of its own."""
    return compare(difference[None]).at(0)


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


def doubling(
    domains: Sequence[float], per_domain: Sequence[float], points: Sample
) -> Doubling | None:
    """More domains or larger ones? Regresses each seed on both logarithms.

    For a total N, `per_domain` is N / E. Only the seeds that have every point count. None if the
    points that can be tested do not vary the two apart, or no seed has them all.
    """
    sizes = np.column_stack([domains, per_domain]).astype(float)
    positive = (np.isfinite(sizes) & (sizes > 0)).all(axis=-1)
    usable = (points.n > 0) & (points.flaw == Reason.NONE) & positive
    design = np.column_stack([np.log2(sizes[usable]), np.ones(usable.sum())])
    if len(design) < 3 or np.linalg.matrix_rank(design) < 3:
        return None
    by_domains, by_size, _ = np.linalg.pinv(design)
    slopes = (points[usable].contrast(w) for w in (by_domains, by_size, by_domains - by_size))
    found = Doubling(*map(compare_one, slopes))
    return found if found.difference.change.n else None
