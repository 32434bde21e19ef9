"""The law y = floor + Σ aᵢ · xᵢ^(−αᵢ) in several amounts, with a Huber loss on log y.

The loss and its threshold are those of Hoffmann et al. (2022), "Training Compute-Optimal Large
Language Models". Intervals come from a jackknife, or else from resampling the runs.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.analysis.stats.intervals import Estimate
from orchestrator.analysis.stats.jackknife import Jackknife
from orchestrator.analysis.stats.samples import Floats, Sample
from orchestrator.analysis.stats.scaling import Declined

HUBER = 1e-3
RESAMPLES = 300
MOST_AMOUNTS = 3
MOST_POINTS = 2000
HELD_OUT = 0.2
"""The share of the points, from the largest down, that the test of the law leaves out."""
_EXPONENTS = (0.005, 5.0)
_STARTING_EXPONENTS = (0.1, 0.35, 1.0)
_STARTING_FLOORS = (0.1, 0.5, 0.9)
_THRESHOLDS = (*[0.1] * 25, *[0.01] * 15, *[HUBER] * 60)
"""One for each iteration. A wide threshold makes the loss smooth while the fit is far off."""
_SMALLEST_TERM = 1e-4
"""As a share of y. Below it, nothing says that y falls with that amount."""
_MOST_CORRELATION = 0.98


@dataclass(frozen=True)
class Law:
    """A fitted law. Each estimate is made from all of `fits`, and so has an interval."""

    fits: Floats
    """[1 + repeats, 1 + 2 · amounts]: the floor, each term's log at `centre`, and each α."""
    centre: Floats
    """The logs of the amounts from which x is counted, which keeps a and α apart."""
    jackknife: Jackknife | None
    """None: the repeats are resamples of the points."""
    points: int
    held_out: int
    """How many of the largest points the law was fitted without, as a test."""
    holdout_error: float
    """Its worst relative error on those, predicted over observed less 1. NaN without a test."""
    typical_error: float
    """The median of its relative errors on all points, without sign."""

    @property
    def floor(self) -> Estimate:
        return self.estimate(self.fits[:, 0])

    def exponent(self, amount: int) -> Estimate:
        return self.estimate(self._exponents[:, amount])

    def factor(self, amount: int) -> Estimate:
        logs = self._heights[:, amount] + self._exponents[:, amount] * self.centre[amount]
        return self.estimate(logs, are_logs=True)

    def curve(self, x: Floats) -> Floats:
        """[points, amounts] -> [points]."""
        return np.asarray(
            _terms(self.fits[:1], np.log(x) - self.centre).sum(-1)[0] + self.fits[0, 0]
        )

    def at(self, x: Floats) -> Estimate:
        return self._value(np.log(x) - self.centre)

    def best_split(self, powers: Floats, budget: float) -> tuple[list[Estimate], Estimate]:
        """The amounts with the lowest y whose product, each to its power, is `budget`; and that y.

        There, αᵢ times term i over power i is the same for all i.
        """
        exponents = self._exponents
        pulls = self._heights + np.log(exponents / powers)
        weights = powers / exponents
        room = math.log(budget) - powers @ self.centre
        common = ((weights * pulls).sum(-1) - room) / weights.sum(-1)
        logs = (pulls - common[:, None]) / exponents
        amounts = [self.estimate(each, are_logs=True) for each in (logs + self.centre).T]
        return amounts, self._value(logs)

    def growth(self, powers: Floats, amount: int) -> Estimate:
        """The γ in: the best value of this amount grows as budget^γ."""
        exponents = self._exponents
        return self.estimate(1 / exponents[:, amount] / (powers / exponents).sum(-1))

    def estimate(self, values: Floats, *, are_logs: bool = False) -> Estimate:
        """From a quantity's value under each of `fits`."""
        if self.jackknife:
            found = self.jackknife.intervals(values[None]).at(0)
        else:
            low, high = np.quantile(values[1:], [0.025, 0.975])
            found = Estimate(self.points, values[0], min(low, values[0]), max(high, values[0]))
        numbers = np.array([found.mean, found.low, found.high])
        with np.errstate(over="ignore"):
            mean, low, high = (np.exp(numbers) if are_logs else numbers).tolist()
        return replace(found, mean=mean, low=low, high=high)

    @property
    def _heights(self) -> Floats:
        return self.fits[:, 1 : 1 + len(self.centre)]

    @property
    def _exponents(self) -> Floats:
        return self.fits[:, 1 + len(self.centre) :]

    def _value(self, logs: Floats) -> Estimate:
        y = self.fits[:, 0] + np.exp(self._heights - self._exponents * logs).sum(-1)
        return self.estimate(np.log(y), are_logs=True)


def fit_law(x: Floats, sample: Sample, names: list[str]) -> Law | Declined:
    """`x` is [points, amounts], and `sample` has each point's seeds. `names` are for reasons."""
    has_value = np.isfinite(sample.values).any(axis=-1)
    x, sample = x[has_value], sample[has_value]
    jackknife = Jackknife.of(sample)
    values = jackknife.values
    if reason := _why_not(x, values, names):
        return Declined(reason)
    point, seed = np.nonzero(np.isfinite(values))
    centre = np.log(x).mean(axis=0)
    logs, y = (np.log(x) - centre)[point], values[point, seed]
    best = _from_several_starts(logs, y)
    shares = _terms(best[None], logs)[0] / y[:, None]
    for name, share, exponent in zip(names, shares.T, best[1 + len(names) :], strict=True):
        if np.ptp(share * y) < _SMALLEST_TERM * y.mean() or exponent <= _EXPONENTS[0]:
            return Declined(f"it does not fall with {name}")
        if exponent >= _EXPONENTS[1]:
            return Declined(f"it levels off with {name} too abruptly for a power law")

    seeds = values.shape[1]
    by_seed = (sample.n > 1).all() and not sample.flaw.any() and 2 * len(y) > values.size
    if by_seed:
        # A run whose errors all lie in one part has none without it, and that has no logarithm.
        without_parts = np.maximum(jackknife.without_parts[:, point, seed], y / 2)
        targets = np.vstack([np.tile(y, (seeds, 1)), without_parts])
        weights = (seed != np.arange(len(targets))[:, None]).astype(float)
    else:
        weights = np.random.default_rng(0).multinomial(len(x), [1 / len(x)] * len(x), RESAMPLES)
        targets, weights = y[None], weights[:, point].astype(float)
    repeats, _ = _fitted(np.tile(best, (len(weights), 1)), logs, targets, weights)

    means = np.nanmean(values, axis=1)
    size = np.log(x).sum(axis=1)
    large = size >= np.quantile(size, 1 - HELD_OUT)
    holdout_error = math.nan
    if not _why_not(x[~large], values[~large], names):
        without = _from_several_starts(logs[~large[point]], y[~large[point]])
        errors = _predicted(without, np.log(x[large]) - centre) / means[large] - 1
        holdout_error = float(errors[np.abs(errors).argmax()])
    return Law(
        np.vstack([best, repeats]),
        centre,
        jackknife if by_seed else None,
        len(x),
        int(large.sum()),
        holdout_error,
        float(np.median(np.abs(_predicted(best, np.log(x) - centre) / means - 1))),
    )


def _why_not(x: Floats, values: Floats, names: list[str]) -> str | None:
    fewest = 2 * len(names) + 3
    if len(names) > MOST_AMOUNTS or len(x) > MOST_POINTS:
        return f"a law has at most {MOST_AMOUNTS} amounts and {MOST_POINTS:,} settings"
    if (values <= 0).any():
        return "some of its values are zero or less"
    if len(np.unique(x, axis=0)) < fewest:
        return f"it takes {fewest} settings with different amounts"
    for name, amounts in zip(names, x.T, strict=True):
        if not (np.isfinite(amounts) & (amounts > 0)).all():
            return f"{name} is missing, or zero or less, in some settings"
        if len(np.unique(amounts)) < 3:
            return f"it takes three values of {name}"
    for one, other in itertools.combinations(range(len(names)), 2):
        if abs(np.corrcoef(np.log(x[:, [one, other]]).T)[0, 1]) > _MOST_CORRELATION:
            return f"{names[one]} and {names[other]} move together, so their effects look alike"
    return None


def _terms(fits: Floats, logs: Floats) -> Floats:
    """[fits, parameters] and [runs, amounts] -> [fits, runs, amounts]."""
    amounts = logs.shape[1]
    heights, exponents = fits[:, None, 1 : 1 + amounts], fits[:, None, 1 + amounts :]
    return np.asarray(np.exp(np.clip(heights - exponents * logs, -200, 200)))


def _predicted(fit: Floats, logs: Floats) -> Floats:
    return np.asarray(fit[0] + _terms(fit[None], logs)[0].sum(-1))


def _from_several_starts(logs: Floats, y: Floats) -> Floats:
    amounts, starts = logs.shape[1], []
    for share in _STARTING_FLOORS:
        floor = share * y.min()
        height = math.log((np.median(y) - floor) / amounts)
        for exponents in itertools.product(_STARTING_EXPONENTS, repeat=amounts):
            starts.append([floor, *[height] * amounts, *exponents])
    fits, losses = _fitted(np.array(starts), logs, y, np.ones((len(starts), len(y))))
    return np.asarray(fits[losses.argmin()])


def _fitted(fits: Floats, logs: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Improves many fits at once, each with its own weights of the runs. Also gives their losses.

    These are Levenberg-Marquardt steps on reweighted least squares. scipy would take the fits one
    by one, and a report would wait seconds for each law.
    """
    amounts, target = logs.shape[1], np.log(y)
    lowest = np.array([0, *[-np.inf] * amounts, *[_EXPONENTS[0]] * amounts])
    highest = np.array([*[np.inf] * (1 + amounts), *[_EXPONENTS[1]] * amounts])
    damping, identity = np.full(len(fits), 1e-3), np.eye(fits.shape[1])

    def loss(fits: Floats, threshold: float) -> Floats:
        sizes = np.abs(np.log(fits[:, :1] + _terms(fits, logs).sum(-1)) - target)
        within = np.minimum(sizes, threshold)
        return np.asarray((weights * within * (sizes - within / 2)).sum(-1))

    for threshold in _THRESHOLDS:
        terms = _terms(fits, logs)
        total = fits[:, :1] + terms.sum(-1)
        residuals = np.log(total) - target
        slopes = np.concatenate([np.ones_like(terms[..., :1]), terms, -terms * logs], -1)
        slopes /= total[..., None]
        robust = weights * threshold / np.maximum(np.abs(residuals), threshold)
        gradient = ((robust * residuals)[:, None] @ slopes)[:, 0]
        # A parameter at its bound stays there while the loss pushes it outwards.
        free = ~(((fits <= lowest) & (gradient > 0)) | ((fits >= highest) & (gradient < 0)))
        slopes *= free[:, None]
        curvature = (slopes * robust[..., None]).swapaxes(1, 2) @ slopes
        curvature += identity * (damping[:, None, None] * curvature + 1e-12)
        step = np.linalg.solve(curvature, (gradient * free)[..., None])[..., 0]
        tried = np.clip(fits - step, lowest, highest)
        better = loss(tried, threshold) <= loss(fits, threshold)
        fits = np.where(better[:, None], tried, fits)
        damping = np.clip(np.where(better, damping / 5, damping * 10), 1e-12, 1e6)
    return fits, loss(fits, HUBER)
