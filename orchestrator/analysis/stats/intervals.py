"""Student's t intervals over seeds and, where a sample has its parts, over the test set too."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy import special

from orchestrator.analysis.stats.samples import ALPHA, Flags, Floats, Integers, Sample

Better = Literal["lower", "higher"]

_TEST_BOUND = 0.8
"""More seeds no longer help once endless ones would leave this share of an interval's width."""


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval. With one seed `low` and `high` are NaN; with none, all are."""

    n: int
    mean: float
    low: float = math.nan
    high: float = math.nan
    test_set: bool = False
    """The interval allows for the test set."""
    test_bound: bool = False
    """Only more test examples would make it much narrower."""

    @property
    def sign(self) -> int:
        """1 or −1 if the interval lies wholly above or below zero, and otherwise 0."""
        return int(self.low > 0) - int(self.high < 0)

    def __abs__(self) -> Estimate:
        if self.mean < 0:
            return replace(self, mean=-self.mean, low=-self.high, high=-self.low)
        return self


@dataclass(frozen=True)
class Intervals:
    """An array of estimates.

    Allowing for the test set adds degrees of freedom, so that with few seeds it could narrow an
    interval. The wider of the two counts, and so does the larger p-value.
    """

    n: Integers
    mean: Floats
    seed_error: Floats
    """The standard error over seeds. NaN where there is no interval."""
    seed_freedom: Floats
    parts: Integers
    """Of the test set, that every seed has."""
    test_error: Floats
    """What the test set adds, in quadrature."""
    freedom: Floats
    """Of both together, by Satterthwaite's formula."""
    alpha: float

    @cached_property
    def half(self) -> Floats:
        half = _quantile(self.seed_freedom, self.alpha) * self.seed_error
        if self.test_error.any():
            half = np.maximum(half, _quantile(self.freedom, self.alpha) * self._error)
        return np.asarray(half)

    @cached_property
    def low(self) -> Floats:
        return np.asarray(self.mean - self.half)

    @cached_property
    def high(self) -> Floats:
        return np.asarray(self.mean + self.half)

    @cached_property
    def p(self) -> Floats:
        """Two-sided, for a true mean of zero."""
        p = _p_value(self.mean, self.seed_error, self.seed_freedom)
        if self.test_error.any():
            p = np.maximum(p, _p_value(self.mean, self._error, self.freedom))
        return p

    @cached_property
    def test_bound(self) -> Flags:
        endless = _quantile(self.parts - 1, self.alpha) * self.test_error
        return np.asarray(endless > _TEST_BOUND * self.half)

    @property
    def _error(self) -> Floats:
        return np.asarray(np.hypot(self.seed_error, self.test_error))

    def at(self, *index: int) -> Estimate:
        mean, low, high = (float(part[index]) for part in (self.mean, self.low, self.high))
        test_set, test_bound = bool(self.parts[index] > 1), bool(self.test_bound[index])
        return Estimate(int(self.n[index]), mean, low, high, test_set, test_bound)

    def __iter__(self) -> Iterator[Estimate]:
        arrays = self.n, self.mean, self.low, self.high, self.parts > 1, self.test_bound
        return map(Estimate, *(array.tolist() for array in arrays))

    def without(self, hidden: Flags) -> Intervals:
        """Leaves these with only their means."""
        return replace(self, seed_error=np.where(hidden, np.nan, self.seed_error))

    def picked_from(self, count: int) -> Intervals:
        """With Bonferroni's correction, so that they hold for whichever of so many is picked."""
        return replace(self, alpha=self.alpha / max(count, 1))


def interval(sample: Sample) -> Intervals:
    """Copies of one run are one observation, and get no interval."""
    # Squares of a loss that exploded would overflow. A power of two changes no digit.
    largest = np.fmax.reduce(np.abs(sample.values), axis=-1, initial=0)
    scale = np.ldexp(1.0, np.frexp(largest)[1] - 1)
    table = sample.table / np.asarray(scale)[..., None, None]
    n, mean, deviation = moments(table[..., 0])
    measured = n
    if sample.first_stage is not None:
        measured, _, deviation = moments(table[..., : sample.first_stage, 0])
    with np.errstate(all="ignore"):
        variance, seed_freedom = deviation**2 / n, np.asarray(measured - 1.0)
        parts, added, freedom = _test_set_variance(table, variance, seed_freedom)
        errors = np.sqrt(variance) * scale, np.sqrt(added) * scale
    found = Intervals(
        n, mean * scale, errors[0], seed_freedom, parts, errors[1], freedom, sample.alpha
    )
    return found.without(sample.constant)


def estimate(sample: Sample) -> Estimate:
    """The interval of a single row."""
    return interval(sample[None]).at(0)


def moments(values: Floats) -> tuple[Integers, Floats, Floats]:
    """The count, mean and sample deviation of the finite values along the last axis."""
    finite = np.isfinite(values)
    n = finite.sum(axis=-1)
    with np.errstate(all="ignore"):
        mean = np.where(finite, values, 0).sum(axis=-1) / n
        squares = np.where(finite, values - mean[..., None], 0) ** 2
        deviation = np.sqrt(squares.sum(axis=-1) / np.where(n > 1, n - 1, np.nan))
    return n, mean, deviation


def critical_t(n: Integers, alpha: float = ALPHA) -> Floats:
    """The multiple of the standard error that makes an interval from n seeds."""
    return _quantile(n - 1, alpha)


def stein_total(deviation: Floats, first: Integers, target: float) -> Floats:
    """The seeds that bring the half-width to `target`, from the deviation of the `first` ones."""
    with np.errstate(all="ignore"):
        return np.asarray(np.ceil((critical_t(first) * deviation / target) ** 2))


def _test_set_variance(
    table: Floats, seed_variance: Floats, seed_freedom: Floats
) -> tuple[Integers, Floats, Floats]:
    """The count of parts, the variance that they add to the mean, and the freedom of the sum.

    This is the two-way analysis of variance of seeds × parts. The seeds' variance holds the
    residual already, so the parts add only their own component.
    """
    if table.shape[-1] == 1:
        return np.zeros(table.shape[:-2], np.int64), np.zeros(table.shape[:-2]), seed_freedom
    used, cells = np.isfinite(table[..., :1]), table[..., 1:]
    whole = (np.isfinite(cells) | ~used).all(axis=-2, keepdims=True)
    cells = np.where(used & whole, cells, np.nan)
    n = used.sum(axis=(-2, -1))
    part_means = moments(cells.swapaxes(-2, -1))[1]
    parts, grand, between = moments(part_means)
    fitted = moments(cells)[1][..., None] + part_means[..., None, :] - grand[..., None, None]
    residual_freedom = (n - 1) * (parts - 1)
    residual = np.nansum((cells - fitted) ** 2, axis=(-2, -1)) / residual_freedom

    of_parts, of_residual = between**2 / parts, residual / (n * parts)
    added = np.where(of_parts > of_residual, of_parts - of_residual, 0)
    spread = (
        seed_variance**2 / seed_freedom
        + of_parts**2 / (parts - 1)
        + of_residual**2 / residual_freedom
    )
    return parts, added, np.where(added > 0, (seed_variance + added) ** 2 / spread, seed_freedom)


def _quantile(freedom: Floats | Integers, alpha: float) -> Floats:
    # The quantile is slow, and a million groups have few distinct counts.
    distinct, positions = np.unique(freedom, return_inverse=True)
    quantiles = special.stdtrit(np.where(distinct > 0, distinct, np.nan), 1 - alpha / 2)
    return np.asarray(quantiles[positions]).reshape(np.shape(freedom))


def _p_value(mean: Floats, error: Floats, freedom: Floats) -> Floats:
    with np.errstate(all="ignore"):
        t = np.where((mean == 0) & (error == 0), 0, np.abs(mean) / error)
        return np.asarray(2 * special.stdtr(freedom, -t))
