"""`seeds: {until: decided}`: when to look at the results, and what is still in question."""

from __future__ import annotations

import math

import numpy as np

from orchestrator.analysis.stats.comparisons import Claims
from orchestrator.analysis.stats.ranking import Ranking
from orchestrator.analysis.stats.samples import Flags, Reason


def planned_looks(least: int, most: int) -> list[int]:
    """The counts of seeds at which to test, each half as many again. They share the error rate."""
    looks = [least]
    while looks[-1] < most:
        looks.append(min(math.ceil(1.5 * looks[-1]), most))
    return looks


def open_comparisons(claims: Claims) -> Flags:
    """Those that more seeds could decide."""
    return np.asarray((claims.sign == 0) & _seeds_would_help(claims))


def open_contenders(ranking: Ranking) -> Flags:
    """The first row and its rivals, as long as more seeds could tell any of them from it."""
    contenders = ranking.leading & _seeds_would_help(ranking.from_first)
    contenders[ranking.order[:1]] = contenders.any()
    return np.asarray(contenders)


def _seeds_would_help(claims: Claims) -> Flags:
    tested = (claims.reason == Reason.NONE) & ~claims.identical
    return np.asarray(tested & ~claims.changes.test_bound)
