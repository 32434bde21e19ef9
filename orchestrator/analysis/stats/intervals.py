"""Student's t over seeds, and Stein's two-stage rule. The last axis of an array is the seed."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Better = Literal["lower", "higher"]

ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. With one seed `low` and `high` are NaN; with none, all are."""

    n: int
    mean: float
    low: float
    high: float

    @property
    def sign(self) -> int:
        """1 or −1 if the interval lies wholly above or below zero, and otherwise 0."""
        return int(self.low > 0) - int(self.high < 0)


@dataclass(frozen=True)
class Intervals:
    """An array of estimates. `p` is two-sided, for a true mean of zero, and NaN below two seeds."""

    n: Integers
    mean: Floats
    low: Floats
    high: Floats
    p: Floats

    def at(self, *index: int) -> Estimate:
        mean, low, high = (float(part[index]) for part in (self.mean, self.low, self.high))
        return Estimate(int(self.n[index]), mean, low, high)


def critical_t(n: Integers, alpha: float = ALPHA) -> Floats:
    """The multiple of the standard error that makes a 95% interval from n seeds."""
    # The quantile is slow, and a million groups have few distinct counts.
    counts, positions = np.unique(n, return_inverse=True)
    quantiles = special.stdtrit(np.where(counts > 1, counts - 1, np.nan), 1 - alpha / 2)
    return np.asarray(quantiles[positions]).reshape(np.shape(n))


def moments(values: Floats) -> tuple[Integers, Floats, Floats]:
    """The count, mean and sample deviation of the finite values."""
    finite = np.isfinite(values)
    n = finite.sum(axis=-1)
    with np.errstate(all="ignore"):
        mean = np.where(finite, values, 0).sum(axis=-1) / n
        squares = np.where(finite, values - mean[..., None], 0) ** 2
        deviation = np.sqrt(squares.sum(axis=-1) / np.where(n > 1, n - 1, np.nan))
    return n, mean, deviation


def half_width(deviation: Floats, estimated_from: Integers, n: Integers) -> Floats:
    """For a mean of n seeds. Under Stein's rule the deviation comes from the first stage alone."""
    with np.errstate(all="ignore"):
        return np.asarray(critical_t(estimated_from) * deviation / np.sqrt(n))


def interval(values: Floats) -> Intervals:
    n, mean, deviation = moments(values)
    half = half_width(deviation, n, n)
    with np.errstate(all="ignore"):
        t = np.where(mean == 0, 0, np.abs(mean) * np.sqrt(n) / deviation)
        p = np.where(n > 1, 2 * special.stdtr(n - 1, -t), np.nan)
        return Intervals(n, mean, mean - half, mean + half, p)


def picked_interval(values: Floats) -> Intervals:
    """For [..., rows, seeds]. Bonferroni's correction lets them hold for whichever row is picked.

    Each row has its own deviation: a pooled one is narrower, but fails where they differ.
    """
    n, mean, deviation = moments(values)
    with np.errstate(all="ignore"):
        half = critical_t(n, ALPHA / max(values.shape[-2], 1)) * deviation / np.sqrt(n)
    return replace(interval(values), low=mean - half, high=mean + half)


def estimate(values: Floats) -> Estimate:
    """The interval of one row of seeds."""
    return interval(values[None]).at(0)


def difference(values: Floats, baseline: Floats) -> Floats:
    """Paired by seed. Rounding error counts as none: without variance it would be significant."""
    with np.errstate(all="ignore"):
        change = values - baseline
        return np.where(np.abs(change) < 1e-12 * np.abs(baseline), 0, change)


def average(values: Floats) -> Floats:
    """[..., columns, seeds] -> [..., seeds]. A seed that lacks a column has no average."""
    with np.errstate(all="ignore"):
        return np.asarray(values.sum(axis=-2) / values.shape[-2])


def stein_total(deviation: Floats, first: Integers, target: float) -> Floats:
    """The seeds that bring the half-width to `target`, from the deviation of the `first` ones."""
    with np.errstate(all="ignore"):
        return np.asarray(np.ceil((critical_t(first) * deviation / target) ** 2))
