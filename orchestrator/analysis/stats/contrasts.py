"""What a value does against its axis's baseline, over the settings of all the other axes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.stats.comparisons import Claims, compare
from orchestrator.analysis.stats.intervals import Estimate, critical_t, moments
from orchestrator.analysis.stats.samples import (
    Flags,
    Floats,
    Integers,
    Reason,
    Sample,
    difference,
)

_WIDELY = 0.5
"""An effect differs widely if it is less than this share of itself somewhere else."""
_LENIENCY = 4
"""That is suspected at this many times the error rate."""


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
class Split:
    """Each contrast on its own at each value of one other axis, or in each single setting."""

    axis: int | None
    pair: Integers
    """One of the pairs of each of its pieces."""
    differences: Sample
    sign: Integers
    """[..., pieces]: as in `Claim`."""
    opposite: Flags
    """[..., contrasts]: significantly above the baseline in one piece, and below it in another."""


@dataclass(frozen=True)
class Contrasts:
    claims: Claims
    kept: Flags
    """[..., pairs]: it is among those that its contrast is the mean over."""
    seeds: Integers
    """[..., pairs]: how many both of its groups have."""
    splits: list[Split]


@dataclass(frozen=True)
class Variation:
    """Where along one other axis an effect is weakest, and where strongest."""

    axis: int | None
    pairs: tuple[int, int]
    changes: tuple[Estimate, Estimate]
    significant: bool
    """Otherwise it is only suspected."""


def contrasts(pairs: Pairs, groups: Sample) -> Contrasts:
    """Tests the contrasts as one family, with Holm's correction.

    Their pieces are two more families, one by axis and one by setting. A false reversal takes an
    error in one given direction, so the two together keep to one family's error rate.
    """
    changes = groups.take(pairs.ours).minus(groups.take(pairs.theirs))
    overall, used = _means(changes, pairs.contrast)

    pieces = []
    for axis, codes in enumerate(pairs.context.T):
        if len(kept := np.flatnonzero(codes >= 0)):
            keys = pairs.contrast[kept] * (codes.max() + 1) + codes[kept]
            _, first, piece = np.unique(keys, return_index=True, return_inverse=True)
            pieces.append((axis, kept[first], _means(changes.take(kept), piece)[0]))
    splits = []

    def add(axis: int | None, pair: Integers, differences: Sample, sign: Integers) -> None:
        above, below = (
            _sums(sign == way, pairs.contrast[pair], -1, len(pairs.weights)) > 0 for way in (1, -1)
        )
        splits.append(Split(axis, pair, differences, sign, above & below))

    if pieces:
        table = np.concatenate([means.table for _, _, means in pieces], axis=-3)
        flaw = np.concatenate([means.flaw for _, _, means in pieces], axis=-1)
        signs = compare(Sample(table, flaw, np.zeros_like(flaw), groups.alpha)).sign
        ends = np.cumsum([len(pair) for _, pair, _ in pieces])[:-1]
        for each, sign in zip(pieces, np.split(signs, ends, axis=-1), strict=True):
            add(*each, sign)
    if len(pieces) > 2:
        add(None, np.arange(len(pairs.ours)), changes, compare(changes).sign)
    # A single axis has the very comparisons of a forest plot, and must get its verdicts.
    weights = _shares(overall, pairs.weights) if pairs.context.shape[1] > 1 else 1
    return Contrasts(compare(overall, weights=weights), used, changes.n, splits)


def mean_curve(curves: Sample) -> Sample:
    """[curves, points] -> [points]: the mean change from the point that is most often sound."""
    reference = (curves.n * (curves.flaw == Reason.NONE)).sum(axis=0).argmax()
    rows, points = np.indices(curves.flaw.shape).reshape(2, -1)
    return _means(curves[rows, points].minus(curves[rows, reference]), points)[0]


def variations(pairs: Pairs, found: Contrasts) -> dict[int, Variation]:
    """The contrasts of one grid whose size differs widely between settings.

    The weakest and the strongest piece are picked from all, so their test has Bonferroni's
    correction for every two pieces. Of several axes, the clearest is given.
    """
    ways = np.sign(found.claims.changes.mean)
    varying: dict[int, Variation] = {}
    clearest: dict[int, tuple[bool, bool, float]] = {}
    for split in found.splits:
        pieces, owner = compare(split.differences), pairs.contrast[split.pair]
        size = ways[owner] * pieces.changes.mean
        order = np.lexsort((size, owner))
        order = order[pieces.reason[order] == Reason.NONE]
        contrast, starts, counts = np.unique(owner[order], return_index=True, return_counts=True)
        weak, strong = order[starts], order[starts + counts - 1]
        p = compare(split.differences[strong].minus(split.differences[weak])).changes.p
        tests = counts * (counts - 1) / 2 * len(found.splits)
        wide = (p * np.maximum(tests / _LENIENCY, 1) < pieces.alpha) & (
            size[weak] < _WIDELY * size[strong]
        )
        for row in np.flatnonzero(wide):
            index, least, most = int(contrast[row]), weak[row], strong[row]
            significant = bool(p[row] * tests[row] < pieces.alpha)
            clarity = significant, split.axis is not None, size[most] - size[least]
            if (significant or split.axis is not None) and clarity >= clearest.get(index, clarity):
                clearest[index] = clarity
                where = int(split.pair[least]), int(split.pair[most])
                changes = pieces.changes.at(least), pieces.changes.at(most)
                varying[index] = Variation(split.axis, where, changes, significant)
    return varying


def _shares(overall: Sample, weights: Floats) -> Floats:
    """Half of the error rate goes by `weights`, and half to where the differences are large.

    Idle axes then take little power from a real effect. Where there is none, normal differences'
    mean square about zero is independent of their t statistic, so the error rate holds. The fixed
    half keeps one wild value from starving the rest.
    """
    with np.errstate(all="ignore"):
        n, squares, _ = moments(overall.values**2)
        tested = (n > 1) & (overall.flaw == Reason.NONE)
        fixed, large = weights * tested, np.where(tested, weights * squares, 0)
        scale = fixed.sum(axis=-1, keepdims=True) / large.sum(axis=-1, keepdims=True)
        return np.asarray(weights + np.nan_to_num(large * scale))


def _means(changes: Sample, codes: Integers) -> tuple[Sample, Flags]:
    """Within each seed, the mean of the pairs that have each code, and which pairs count.

    Pairs that cannot be tested are left out. If none can, the mean keeps them and their flaw.
    """

    def in_any(flags: Flags) -> Flags:
        return np.asarray((_sums(flags, codes, -1) > 0)[..., codes])

    n = changes.n
    flaws = np.where(n == 1, np.maximum(changes.flaw, Reason.ONE_SEED), changes.flaw)
    sound = (n > 0) & (flaws == Reason.NONE)
    has_sound = in_any(sound)
    # Without a test, the mean is still of the pairs that lack only a second seed, if any do.
    single = flaws == Reason.ONE_SEED
    untested = np.where(in_any(single), single, n > 0)
    kept = np.where(has_sound, sound | ((flaws == Reason.TIED) & (n > 1)), untested)
    flaw = np.zeros((*kept.shape[:-1], codes.max() + 1), dtype=np.int64)
    for reason in np.unique(flaws[kept & ~has_sound]):
        flaw[_sums(kept & ~has_sound & (flaws == reason), codes, -1) > 0] = reason

    has = kept[..., None] & np.isfinite(changes.values)
    counted = kept[..., None] & (_sums(has, codes, -2) > 0)[..., codes, :]
    table, counted = _filled(changes, has, counted), counted[..., None]
    # Gains and losses are summed apart, so that those which cancel give exactly zero.
    gains, losses = (_sums(np.where(counted, way * table, 0).clip(0), codes, -3) for way in (1, -1))
    with np.errstate(all="ignore"):
        table = difference(gains, losses) / _sums(counted, codes, -3)
    return replace(changes, table=table, flaw=flaw, origin=np.zeros_like(flaw)), kept


def _filled(changes: Sample, has: Flags, wanted: Flags) -> Floats:
    """The table with all `wanted` seeds, so that a pair counts alike however many it `has`.

    A pair's mean fills its gaps. Its own seeds are then moved away from that mean, until the t
    interval of the full row is as wide as theirs alone (as in Banerjee's interval for a sum).
    """
    short = (wanted & ~has).any(axis=-1)
    if not short.any():
        return changes.table
    table, present = changes.table.copy(), has[short][..., None]
    own, full = present.sum(axis=1, keepdims=True), wanted[short].sum(axis=-1)[:, None, None]
    with np.errstate(all="ignore"):
        mean = np.where(present, table[short], 0).sum(axis=1, keepdims=True) / own
        stretch = critical_t(own, changes.alpha) / critical_t(full, changes.alpha)
        stretch = np.nan_to_num(stretch * np.sqrt(full * (full - 1) / (own * (own - 1))))
        table[short] = mean + np.where(present, stretch * (table[short] - mean), 0)
    return table


def _sums(values: NDArray[Any], codes: Integers, axis: int, count: int = 0) -> Floats:
    """Adds up the entries along an axis that have the same code."""
    order = np.argsort(codes, kind="stable")
    present, starts = np.unique(codes[order], return_index=True)
    rows = np.moveaxis(values, axis, 0)
    sums = np.zeros((count or len(present), *rows.shape[1:]))
    sums[present] = np.add.reduceat(rows[order], starts, dtype=float)
    return np.moveaxis(sums, 0, axis)
