"""The statistics of the table that papers print, for the report and for exports alike."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.stats.comparisons import among_best
from orchestrator.analysis.stats.intervals import Better, Floats, average

BOLD = (
    "Bold: not significantly worse than the best {} (paired by seed, Holm's correction), "
    "with no seed lost or stopped early."
)


@dataclass(frozen=True)
class Standings:
    leading: NDArray[np.bool_]
    """[rows, columns]: among the column's best, on the seeds that gave a number."""
    bold: NDArray[np.bool_]
    """Leading, and whole: divergence is not random, so the surviving seeds flatter a group."""


def standings(
    values: Floats, lost: NDArray[np.bool_], better: Better | None, averaged: bool = False
) -> Standings:
    """Ranks [rows, columns, seeds]. `lost` says which entries lost seeds. An average comes last."""
    if averaged:
        values = np.concatenate([values, average(values)[:, None]], axis=1)
        lost = np.column_stack([lost, lost.any(axis=1)])
    leading = among_best(values.swapaxes(0, 1), better).T if better else np.zeros_like(lost)
    return Standings(leading, leading & ~lost)
