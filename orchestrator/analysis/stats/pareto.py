"""Which rows no other beats in both of two metrics."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.stats.comparisons import compare
from orchestrator.analysis.stats.intervals import Better, interval
from orchestrator.analysis.stats.ranking import challengers_among
from orchestrator.analysis.stats.samples import Flags, Floats, Sample


@dataclass(frozen=True)
class Front:
    compared: Flags
    """It has both numbers, and neither is `apart`. It lost no seeds."""
    on_front: Flags
    """No other row is as good in both and better in one, on the seeds that they share."""
    beaten: Flags
    """Some other row is significantly so."""


def pareto_front(
    x: Sample, y: Sample, better: tuple[Better, Better], whole: Flags | bool = True
) -> Front:
    """An x that is the same in every seed, as a count of FLOPs is, is taken as exact.

    The larger of a pair's two p-values has Bonferroni's correction for the rows tested against.
    """
    ways = [1 if way == "lower" else -1 for way in better]
    compared = (x.n > 0) & (y.n > 0) & ~x.apart & ~y.apart
    compared &= whole
    costs = [way * interval(rows).mean for way, rows in zip(ways, (x, y), strict=True)]
    order = np.lexsort((costs[1], costs[0]))
    order = order[compared[order]]
    by_means = costs[1][order] <= np.minimum.accumulate(costs[1][order])
    others = challengers_among(np.concatenate([order[by_means], order[~by_means]]), y)

    def behind(rows: Sample, way: int, cost: Floats) -> tuple[Floats, Floats]:
        changes = compare(rows[:, None].minus(rows[None, others])).changes
        gap = np.where(changes.n > 0, way * changes.mean, cost[:, None] - cost[others])
        return gap, np.where(gap > 0, changes.p, 1)

    (x_gap, x_p), (y_gap, y_p) = map(behind, (x, y), ways, costs)
    x_p = np.where(x.constant[:, None] & x.constant[others], 0, x_p)
    worse = (x_gap >= 0) & (y_gap >= 0) & ((x_gap > 0) | (y_gap > 0))
    clearly = worse & (np.maximum(x_p, y_p) * max(len(others) - 1, 1) < y.alpha)
    return Front(compared, compared & ~worse.any(axis=-1), compared & clearly.any(axis=-1))
