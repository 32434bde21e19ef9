"""Each algorithm's step on `mnist-cnn` in bf16, in a long trial with no variable set."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial

from benchmarks.on_gpu.trials import (
    MNIST,
    Place,
    Stopped,
    Watched,
    begin_long_trial,
    in_turns,
    report,
)
from orchestrator.trial import Params
from workloads.algorithms import ALGORITHMS
from workloads.classify import classify

MOST_RATIO = 1.5
EXEMPT = ("mldg", "mmd")
WARM_UP_STEPS = 4
TIMED_STEPS = {8: 200, 192: 10}
"""By E. Even numbers, since DANN's steps alternate."""


def step_seconds(params: Params, place: Place, steps: int) -> float:
    times = []

    def watch(step: int) -> None:
        if step in (WARM_UP_STEPS, WARM_UP_STEPS + steps):
            times.append(place.wait())
        if len(times) == 2:
            raise Stopped

    with contextlib.suppress(Stopped):
        classify(Watched(place.device, watch), **params | {"steps": 10**7, "eval_every": None})
    return (times[1] - times[0]) / steps


def _cell(algorithm: str, domains: int, place: Place) -> Params:
    return place.sized(MNIST | {"E": domains, "algorithm": algorithm, "precision": "bf16"})


def _compile(algorithm: str, domains: int, place: Place) -> Iterator[None]:
    """Leaves the compiled code in torch's cache on disk, where the timed process finds it."""
    begin_long_trial(_cell(algorithm, domains, place), place.device)
    yield None


def _timed(domains: int, place: Place) -> Iterator[tuple[str, float] | None]:
    begin_long_trial(_cell("erm", domains, place), place.device)
    yield None
    for name in ["erm", "irm"] if place.tiny else ALGORITHMS:
        steps = 2 if place.tiny else TIMED_STEPS[domains]
        yield name, step_seconds(_cell(name, domains, place), place, steps)


def steps(place: Place, deadline: float) -> bool:
    counts = [8] if place.tiny else list(TIMED_STEPS)
    jobs = [partial(_timed, domains, place) for domains in counts]
    if not place.tiny:
        # These pass other shapes through the network than ERM does.
        others = [("mldg", 8), *((name, E) for name in ("dann", "rl_select") for E in counts)]
        jobs = [partial(_compile, name, domains, place) for name, domains in others] + jobs
    print(f"A step. The target is at most {MOST_RATIO} times ERM's, but for {' and '.join(EXEMPT)}")
    ran, erm = True, 0.0
    for index, result in in_turns(jobs, deadline):
        if isinstance(result, Exception):
            ran = report("a process", result)
            continue
        name, seconds = result
        erm = seconds if name == "erm" else erm
        missed = name not in EXEMPT and seconds > MOST_RATIO * erm
        text = f"{1e3 * seconds:8.2f} ms  {seconds / erm:5.2f}×" + "  MISSED" * missed
        report(f"{name}, E = {counts[index - len(jobs)]}", text)
    return ran
