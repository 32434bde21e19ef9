"""More domains, or larger ones?"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from orchestrator.analysis.stats.comparisons import Doubling, doubling
from orchestrator.analysis.stats.samples import Sample
from orchestrator.description import PARAM

DOMAINS = "E"
AMOUNTS = ("N", "per_domain")
"""Examples in total, and for each domain."""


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
