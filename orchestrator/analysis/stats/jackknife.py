"""Intervals for a fit, from fitting again without each seed and each part of the test set."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.stats.intervals import Intervals
from orchestrator.analysis.stats.samples import Floats, Sample


@dataclass(frozen=True)
class Jackknife:
    values: Floats
    """[points, seeds], for the seeds that some point has."""
    without_parts: Floats
    """[parts, points, seeds]: the values without each of the parts that all of them have."""
    alpha: float

    @classmethod
    def of(cls, points: Sample) -> Jackknife:
        table = points.table[:, np.isfinite(points.values).any(axis=0)]
        values, parts = table[..., 0], np.moveaxis(table[..., 1:], -1, 0)
        parts = parts[np.isfinite(parts[:, np.isfinite(values)]).all(axis=-1)]
        if len(parts) < 2:
            return cls(values, parts[:0], points.alpha)
        return cls(values, values + (values - parts) / (len(parts) - 1), points.alpha)

    def intervals(self, estimates: Floats) -> Intervals:
        """The last axis has the estimate from all, then without each seed, then without each part.

        What differs by seed and by part at once counts in both variances, which errs on the wide
        side.
        """
        seeds, parts = self.values.shape[1], len(self.without_parts)
        mean = estimates[..., 0]
        n = np.full(mean.shape, np.isfinite(self.values).sum(axis=-1).min())
        with np.errstate(all="ignore"):
            of_seeds = (seeds - 1) * estimates[..., 1 : 1 + seeds].var(axis=-1)
            of_parts, freedom = np.zeros(mean.shape), n - 1.0
            if parts:
                of_parts = (parts - 1) * estimates[..., 1 + seeds :].var(axis=-1)
                spread = of_seeds**2 / (n - 1) + of_parts**2 / (parts - 1)
                freedom = np.where(of_parts > 0, (of_seeds + of_parts) ** 2 / spread, freedom)
        counts, seed_error, test_error = np.full_like(n, parts), of_seeds**0.5, of_parts**0.5
        return Intervals(n, mean, seed_error, n - 1.0, counts, test_error, freedom, self.alpha)
