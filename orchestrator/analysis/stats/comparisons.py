"""The one comparison behind every verdict: a t-test on the seeds that both sides have."""

from __future__ import annotations

import math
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
    tests: int = 1
    """How many its family has."""

    @classmethod
    def none(cls, reason: Reason) -> Claim:
        return cls(Estimate(0, math.nan), reason=reason)

    @property
    def undecided(self) -> bool:
        return not (self.sign or self.reason or self.identical)

    @property
    def only_alone(self) -> bool:
        """It is significant only before correction, so a smaller family may have decided it."""
        return self.undecided and self.change.sign != 0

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

    @cached_property
    def tests(self) -> int:
        return int(np.isfinite(self.changes.p).sum())

    def at(self, index: int) -> Claim:
        p, sign, reason = float(self.p[index]), int(self.sign[index]), Reason(self.reason[index])
        identical = bool(self.identical[index])
        return Claim(self.changes.at(index), p, sign, reason, identical, self.tests)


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
