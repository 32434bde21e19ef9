"""The statistics of the table that papers print, for the report and for exports alike."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.stats.comparisons import among_best
from orchestrator.analysis.stats.intervals import Better, Floats, Intervals, average, interval

BOLD = (
    "Bold: not significantly worse than the best {} (paired by seed, Holm's correction), "
    "and no seed lost to NaN or failure."
)


@dataclass(frozen=True)
class Standings:
    averages: Intervals | None
    """One for each row. They are also the last column of `leading` and `bold`."""
    leading: NDArray[np.bool_]
    """[rows, columns]: among the column's best, on the seeds that gave a number."""
    bold: NDArray[np.bool_]
    """Leading, and whole: divergence is not random, so the surviving seeds flatter a group."""


def standings(
    values: Floats, lost: NDArray[np.bool_], better: Better | None, averaged: bool = False
) -> Standings:
    """Ranks [rows, columns, seeds]. `lost` says which entries lost seeds to NaN or failure."""
    averages = None
    if averaged:
        by_seed = average(values)
        averages = interval(by_seed)
        values = np.concatenate([values, by_seed[:, None]], axis=1)
        lost = np.column_stack([lost, lost.any(axis=1)])
    leading = among_best(values.swapaxes(0, 1), better).T if better else np.zeros_like(lost)
    return Standings(averages, leading, leading & ~lost)
