"""Which rows can still be the best. The opening, the bold type and adaptive seeds all ask here."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.stats.comparisons import Claims, compare, holm
from orchestrator.analysis.stats.intervals import Better, interval
from orchestrator.analysis.stats.samples import Flags, Floats, Integers, Reason, Sample

_MOST_NUMBERS = 2_000_000


@dataclass(frozen=True)
class Ranking:
    order: Integers
    """The rows that have a number, by their difference from the first. Exploded ones come last."""
    beaten: Flags
    """Significantly worse than some other row, and so not the best."""
    only_alone: Flags
    """It would be beaten, but for the correction."""
    reason: Integers
    """Why a row that is not beaten could not be tested against the first, or that against any."""
    from_first: Claims

    @property
    def leading(self) -> Flags:
        """The first, and those that a test does not tell from it."""
        return np.asarray(~self.beaten & (self.reason == Reason.NONE))


def rank(rows: Sample, better: Better) -> Ranking:
    """Compares the rows on the seeds that each pair shares, with Holm's correction over the rows.

    A row's p-value is its smallest against a better row. That keeps the truly best row unbeaten,
    since each of the others has only its share of the error rate to beat it by luck.
    """
    way = 1 if better == "higher" else -1
    merit, apart = way * interval(rows).mean, rows.apart
    first, from_first = _leader(rows, way, merit, apart)
    is_first = np.arange(len(merit)) == first
    lead = np.where(from_first.changes.n > 0, way * from_first.changes.mean, merit - merit[first])
    order = np.lexsort((-merit, -lead, apart, ~is_first))
    order = order[rows.n[order] > 0]

    challengers = challengers_among(order, rows)
    pairs = compare(rows[:, None].minus(rows[None, challengers])).changes
    worse = np.where((way * pairs.mean < 0) | np.isnan(pairs.p), pairs.p, 1)
    p = np.fmin.reduce(worse, axis=-1, initial=np.nan)
    p[first] = np.nan
    beaten = holm(p) < rows.alpha

    reason = np.where(beaten, Reason.NONE, from_first.reason)
    others = from_first.reason[order[1:]]
    reason[first] = others.min() if len(others) else Reason.NO_COUNTERPART
    sound = (rows.flaw == Reason.NONE) & (rows.n > 1)
    own_flaws = Reason.ONE_SEED, Reason.TIED, Reason.COPIES, Reason.EXPLODED, Reason.OUTDATED
    blamed = (
        sound & np.isin(reason, own_flaws) & (~sound[first] | (is_first & ~sound[order[1:]].any()))
    )
    reason = np.where(rows.flaw > 0, np.where(beaten, Reason.NONE, rows.flaw), reason)
    reason = np.where(blamed, Reason.OTHER_SIDE, reason)
    return Ranking(order, beaten, (p < rows.alpha) & ~beaten, reason, from_first)


def challengers_among(order: Integers, rows: Sample) -> Integers:
    """The first of these rows: as many as all rows can be tested against in little memory."""
    return order[: max(_MOST_NUMBERS // max(rows.table.size, 1), 1)]


def _leader(rows: Sample, way: int, merit: Floats, apart: Flags) -> tuple[int, Claims]:
    """Starts at the best mean, and moves to any row that is better on the seeds that they share.

    Seeds differ in difficulty, so the means of rows with unequal seeds can be in the wrong order.
    """
    first = int(np.lexsort((-merit, apart, np.isnan(merit)))[0])
    untried = ~apart
    while True:
        untried[first] = False
        claims = compare(rows.minus(rows[[first]]))
        gain = way * claims.changes.mean
        ahead = untried & (gain > 0) & (claims.changes.n >= min(rows.n[first], 2))
        if not ahead.any():
            return first, claims
        first = int(np.argmax(np.where(ahead, gain, 0)))
