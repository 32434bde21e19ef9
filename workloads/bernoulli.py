"""The hard instance behind the lower bound on error with E domains.

Each of m − 1 points hides a bit, which each domain flips with probability (1 − h) / 2. More data
from a domain only repeats that domain's version of the bit.
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from orchestrator.trial import Metric, ParameterError, Params, workload
from workloads.refusals import beyond, refuse
from workloads.streams import stream

LIMITS = {"E": (1, 10_000), "m": (2, 1_000)}
MOST_PER_DOMAIN = 10**15


def mass(E: int, m: int, h: float) -> float:
    """The probability of each point that hides a bit."""
    return 1 / max(m - 1, E * h * h)


@lru_cache(maxsize=4096)
def expected_excess(E: int, m: int, h: float, per_domain: float) -> float:
    p = mass(E, m, h)
    shown = 1 - (1 - p) ** per_domain
    vote = [shown * (1 - h) / 2, 1 - shown, shown * (1 + h) / 2]
    # The distribution of right votes less wrong ones, from −E to E.
    lead = np.ones(1)
    for _ in range(E):
        lead = np.convolve(lead, vote)
    wrong = lead[:E].sum() + lead[E] / 2
    return float((m - 1) * p * h * wrong)


def bound_shape(E: int, m: int, h: float) -> float:
    """The lower bound without its constant."""
    return min((m - 1) / (E * h), math.sqrt((m - 1) / E))


def resolve(params: Params) -> Params:
    """Spells a whole `per_domain` one way."""
    count = params.get("per_domain", math.inf)
    return {**params, "per_domain": int(count) if float(count).is_integer() else count}


def check(E: int, m: int, h: float, per_domain: float) -> None:
    refuse(beyond(LIMITS, {"E": E, "m": m}))
    if not 0 < h <= 1:
        raise ParameterError("h", f"the margin h must be above 0 and at most 1, not {h}")
    if per_domain != math.inf and not (1 <= per_domain <= MOST_PER_DOMAIN and per_domain % 1 == 0):
        raise ParameterError(
            "per_domain",
            f"per_domain must be a whole number from 1 to 1e15, or .inf, not {per_domain}",
        )


@workload(
    name="bernoulli",
    metrics={"excess": Metric("lower"), "expected_excess": Metric("lower"), "bound": Metric()},
    resolve=resolve,
    check=check,
)
def bernoulli(
    *, E: int, m: int = 11, h: float = 0.3, per_domain: float = math.inf, seed: int = 0
) -> dict[str, float]:
    """Learns each bit by a majority of the domains that showed it, and reports the excess error."""
    p = mass(E, m, h)
    # +1 where a domain's label is the hidden bit. The learner treats 0 and 1 alike, so the bits
    # themselves need not be drawn.
    votes = np.where(stream(seed, "flips").random((E, m - 1)) < (1 - h) / 2, -1, 1)
    if per_domain < math.inf:
        # The last point takes whatever mass is left.
        counts = stream(seed, "points").multinomial(int(per_domain), [p] * (m - 1) + [0], size=E)
        votes *= counts[:, :-1] > 0
    coins = stream(seed, "ties").choice([-0.5, 0.5], m - 1)
    wrong = np.count_nonzero(votes.sum(0) + coins < 0)
    return {
        "excess": float(wrong * p * h),
        "expected_excess": expected_excess(E, m, h, per_domain),
        "bound": bound_shape(E, m, h),
    }
