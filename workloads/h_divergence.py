"""The H-divergence between samples, estimated by a classifier that tells them apart."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.floating]
"""[n, d]. Every start of a sample is itself a sample."""
Sides = NDArray[np.bool_]
Classifier = Callable[[Points, Sides, Points], Sides]
"""Learns from points and the sample that each is from, and guesses that for other points."""

FOLDS = 5
RIDGE = 0.1
"""Relative to a feature's variance."""
MOST_MIXTURES = 21
FINEST_MIXTURE = 10
SATURATED = 1.8
"""With sources this far apart (5% error), no target can be shown to lie farther."""


def distance(first: Points, second: Points, classifier: Classifier, seed: int) -> float:
    """2(1 − 2e) in [0, 2], for the cross-validated error e on equally many points of each."""
    count = min(len(first), len(second))
    points = np.concatenate([first[:count], second[:count]])
    sides = np.arange(2 * count) >= count
    # Samples take turns among classes, so folds by position would be folds by class.
    folds = np.tile(np.random.default_rng(seed).permutation(count) % FOLDS, 2)
    wrong = 0
    for fold in range(FOLDS):
        held = folds == fold
        guesses = classifier(points[~held], sides[~held], points[held])
        wrong += int(np.count_nonzero(guesses != sides[held]))
    return max(0.0, 2 * (1 - wrong / count))


def threshold(points: Points, sides: Sides, unseen: Points) -> Sides:
    """The threshold on the first coordinate with the fewest mistakes, facing either way."""
    order = np.argsort(points[:, 0])
    gaps = np.cumsum(np.where(sides[order], 1, -1))
    best = np.abs(gaps).argmax()
    guesses: Sides = (unseen[:, 0] <= points[order[best], 0]) == (gaps[best] > 0)
    return guesses


def ridge(points: Points, sides: Sides, unseen: Points) -> Sides:
    """Ridge regression on ±1."""
    mean = points.mean(0)
    centred = points - mean
    scatter = centred.T @ centred
    # The floor keeps images that are all alike solvable.
    scatter[np.diag_indices_from(scatter)] += max(RIDGE * scatter.diagonal().mean(), 1e-6)
    direction = np.linalg.solve(scatter, centred[sides].sum(0))
    guesses: Sides = (unseen - mean) @ direction > 0
    return guesses


def mixtures(sources: int) -> list[tuple[float, ...]]:
    """Shares of the sources on a regular lattice, with the even mixture first."""
    parts = max(
        parts
        for parts in range(1, FINEST_MIXTURE + 1)
        if parts == 1 or math.comb(parts + sources - 1, parts) <= MOST_MIXTURES
    )
    lattice = [
        tuple(picks.count(source) / parts for source in range(sources))
        for picks in combinations_with_replacement(range(sources), parts)
    ]
    return list(dict.fromkeys([(1 / sources,) * sources, *lattice]))


def mix(samples: Sequence[Points], shares: Sequence[float], count: int) -> Points:
    """`count` points in all, from the start of each sample."""
    sizes = np.diff(np.rint(np.cumsum([0, *shares]) * count).astype(int))
    return np.concatenate([sample[:size] for sample, size in zip(samples, sizes, strict=True)])


def verdict(near: float, far: float, epsilon: float | None) -> str:
    """Where a target lies. One source has no `epsilon` to measure it by."""
    if epsilon is None or epsilon >= SATURATED:
        return "uninformative"
    if far <= epsilon:
        return "inside"
    return "outside" if near > epsilon else "between"
