"""Fisher's linear discriminant in one dimension: a shift whose effect is known in closed form.

A domain at shift Δ has two classes of unit variance, with means Δ − μ and Δ + μ.
"""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from orchestrator.trial import Metric, ParameterError, Trial, workload
from workloads.refusals import beyond, refuse
from workloads.streams import stream

SHIFT = 1.2
MU = 1.0
MOST_POINTS = 10_000_000
LIMITS = {
    "M": (1, MOST_POINTS),
    "mu": (0, math.inf),
    "shift": (-math.inf, math.inf),
    "target": (-math.inf, math.inf),
}


def draw(rng: np.random.Generator, per_class: int, shift: float, mu: float) -> NDArray[np.float64]:
    """One domain's points, [per_class, 2]. A smaller sample is the start of a larger one."""
    return np.asarray(rng.normal([shift - mu, shift + mu], size=(per_class, 2)))


def expected_error(N: float, shift: float, mu: float, target: float) -> float:
    """The threshold is normal with mean shift / 2 and variance 1 / N. N may be infinite."""
    cdf = NormalDist(0, math.sqrt(1 + 1 / N)).cdf
    return (cdf(shift / 2 - mu - target) + cdf(target - mu - shift / 2)) / 2


def check(N: int, shift: float, mu: float, target: float, M: int) -> None:
    if N % 4 or not 4 <= N <= MOST_POINTS:
        raise ParameterError(
            "N",
            f"N is split over two classes and two sources, so it must be a multiple of 4 from 4 "
            f"to {MOST_POINTS:,}, not {N}",
        )
    refuse(beyond(LIMITS, {"M": M, "mu": mu, "shift": shift, "target": target}))


@workload(
    name="fld",
    eval_only=("target", "M"),
    metrics={
        "error": Metric("lower", reads_target=True),
        "expected_error": Metric("lower", reads_target=True),
        "limit_error": Metric("lower", reads_target=True),
    },
    check=check,
)
def fld(
    trial: Trial,
    *,
    N: int,
    target: float,
    shift: float = SHIFT,
    mu: float = MU,
    M: int = 100,
    seed: int = 0,
) -> None:
    """Fits a threshold to N points from sources at 0 and `shift`, and tests it at `target`."""
    sources = [draw(stream(seed, "source", i), N // 4, at, mu) for i, at in enumerate((0, shift))]
    threshold = np.concatenate(sources).mean(0).mean()
    for cell in trial.cells:
        at = cell.get("target", target)
        test = draw(stream(seed, "target"), cell.get("M", M), at, mu)
        trial.log(
            cell=cell,
            error=np.mean((test > threshold) != np.array([False, True])),
            expected_error=expected_error(N, shift, mu, at),
            limit_error=expected_error(math.inf, shift, mu, at),
        )
