"""What a value does against its axis's baseline, over the settings of all the other axes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.stats.comparisons import Comparisons, compare
from orchestrator.analysis.stats.intervals import Floats, Integers, difference, moments


@dataclass(frozen=True)
class Pairs:
    """Pairs of groups that differ on one axis. The first arrays have an entry for each."""

    ours: Integers
    theirs: Integers
    """The rows of the group with the value, and of the one with the baseline."""
    contrast: Integers
    """Which value of which axis it is about. They count from 0, and none is left out."""
    context: Integers
    """[pairs, axes]: a code for the value that both groups have on each axis, or else −1."""
    weights: Floats
    """[contrasts]: an axis's sum to 1, so that one of many values takes no power from the rest."""


@dataclass(frozen=True)
class Parts:
    """Each contrast on its own at each value of one other axis, or in each single setting."""

    axis: int | None
    pair: Integers
    """One of the pairs of each part."""
    sign: Integers
    """[..., parts]: as in `Comparisons`."""
    opposite: NDArray[np.bool_]
    """[..., contrasts]: significantly above the baseline in one part, and below it in another."""


@dataclass(frozen=True)
class Contrasts:
    by_seed: Floats
    """[..., contrasts, seeds]: the mean difference over the pairs that have a number."""
    tests: Comparisons
    used: Integers
    """[..., contrasts]: the pairs that have a number in some seed."""
    parts: list[Parts]


def contrasts(pairs: Pairs, values: Floats) -> Contrasts:
    """Tests the contrasts of [..., groups, seeds] as one family, with Holm's correction.

    Their parts are two more families, one by axis and one by setting. A false reversal takes an
    error in one given direction, so the two together keep to one family's error rate.
    """
    changes = difference(values[..., pairs.ours, :], values[..., pairs.theirs, :])
    by_seed = _means(changes, pairs.contrast)
    used = _sums(np.isfinite(changes).sum(axis=-1, keepdims=True) > 0, pairs.contrast)[..., 0]

    splits = []
    for axis, codes in enumerate(pairs.context.T):
        if len(kept := np.flatnonzero(codes >= 0)):
            keys = pairs.contrast[kept] * (codes.max() + 1) + codes[kept]
            _, first, part = np.unique(keys, return_index=True, return_inverse=True)
            splits.append((axis, kept[first], _means(changes[..., kept, :], part)))
    parts = []

    def add(axis: int | None, pair: Integers, sign: Integers) -> None:
        above, below = (
            _sums((sign == way)[..., None], pairs.contrast[pair], by_seed.shape[-2])[..., 0] > 0
            for way in (1, -1)
        )
        parts.append(Parts(axis, pair, sign, above & below))

    if splits:
        signs = _test(np.concatenate([means for _, _, means in splits], axis=-2)).sign
        ends = np.cumsum([len(pair) for _, pair, _ in splits])[:-1]
        for (axis, pair, _), sign in zip(splits, np.split(signs, ends, axis=-1), strict=True):
            add(axis, pair, sign)
    if len(splits) > 2:
        add(None, np.arange(len(pairs.ours)), _test(changes).sign)
    tests = _test(by_seed, _shares(by_seed, pairs.weights))
    return Contrasts(by_seed, tests, used.astype(np.int64), parts)


def _shares(by_seed: Floats, weights: Floats) -> Floats:
    """Half of the error rate goes by `weights`, and half to where the differences are large.

    Idle axes then take little power from a real effect. Where there is none, normal differences'
    mean square about zero is independent of their t statistic, so the error rate holds. The fixed
    half keeps one wild value from starving the rest.
    """
    with np.errstate(all="ignore"):
        n, squares, _ = moments(by_seed**2)
        fixed, large = weights * (n > 1), np.where(n > 1, weights * squares, 0)
        scale = fixed.sum(axis=-1, keepdims=True) / large.sum(axis=-1, keepdims=True)
        return np.asarray(weights + np.nan_to_num(large * scale))


def _test(changes: Floats, weights: Floats | float = 1) -> Comparisons:
    return compare(changes, np.zeros(1), weights=weights)


def _means(changes: Floats, codes: Integers) -> Floats:
    """Gains and losses are summed apart, so that those which cancel give exactly zero."""
    finite = np.isfinite(changes)
    gains, losses = (_sums(np.where(finite, way * changes, 0).clip(0), codes) for way in (1, -1))
    with np.errstate(all="ignore"):
        return np.asarray(difference(gains, losses) / _sums(finite, codes))


def _sums(values: Floats | NDArray[np.bool_], codes: Integers, count: int = 0) -> Floats:
    """[..., rows, seeds] -> [..., codes, seeds]."""
    order = np.argsort(codes, kind="stable")
    present, starts = np.unique(codes[order], return_index=True)
    sums = np.zeros((*values.shape[:-2], count or len(present), values.shape[-1]))
    sums[..., present, :] = np.add.reduceat(values[..., order, :], starts, axis=-2, dtype=float)
    return sums
