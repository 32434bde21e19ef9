"""More domains, or larger ones?"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.stats.comparisons import Claim, compare_one
from orchestrator.analysis.stats.samples import Reason, Sample
from orchestrator.description import PARAM

DOMAINS = "E"
AMOUNTS = ("N", "per_domain")
"""Examples in total, and for each domain."""


@dataclass(frozen=True)
class Doubling:
    """The change in the metric for each doubling, on average over the grid."""

    domains: Claim
    """Twice the domains, each as large as before."""
    per_domain: Claim
    """The same domains, each twice as large."""
    difference: Claim
    """The first minus the second. Both double the total."""


def doubling(
    domains: Sequence[float], per_domain: Sequence[float], points: Sample
) -> Doubling | None:
    """More domains or larger ones? Regresses each seed on both logarithms.

    For a total N, `per_domain` is N / E. Only the seeds that have every point count. None if the
    points that can be tested do not vary the two apart, or no seed has them all.
    """
    sizes = np.column_stack([domains, per_domain]).astype(float)
    positive = (np.isfinite(sizes) & (sizes > 0)).all(axis=-1)
    usable = (points.n > 0) & (points.flaw == Reason.NONE) & positive
    design = np.column_stack([np.log2(sizes[usable]), np.ones(usable.sum())])
    if len(design) < 3 or np.linalg.matrix_rank(design) < 3:
        return None
    by_domains, by_size, _ = np.linalg.pinv(design)
    slopes = (points[usable].contrast(w) for w in (by_domains, by_size, by_domains - by_size))
    found = Doubling(*map(compare_one, slopes))
    return found if found.difference.change.n else None


def compare_doublings(
    axes: Collection[str], settings: Sequence[Mapping[str, str | None]], sample: Sample
) -> Doubling | None:
    """None unless these numeric axes are the count of domains and an amount of examples."""
    amount = next((name for name in AMOUNTS if name in axes), None)
    if amount is None or DOMAINS not in axes or sample.identical:
        return None
    domains, sizes = ([float(s[PARAM + name] or 0) for s in settings] for name in (DOMAINS, amount))
    if amount == "N":
        sizes = [size / count if count else 0 for size, count in zip(sizes, domains, strict=True)]
    return doubling(domains, sizes, sample)
