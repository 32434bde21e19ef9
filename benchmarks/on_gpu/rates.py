"""Whole trials an hour with no variable set, beside a plain DataLoader loop."""

from __future__ import annotations

import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks.on_gpu import plain_loop
from benchmarks.on_gpu.trials import (
    CIFAR,
    MNIST,
    PACS,
    Place,
    Watched,
    begin_long_trial,
    in_turns,
    report,
)
from orchestrator.trial import Params
from workloads.classify import classify
from workloads.hooks.parameters import resolve

WINDOW_SECONDS = 2
WARM_UP_STEPS = 5


class Protocol(NamedTuple):
    name: str
    params: Params
    targets: dict[str, float]
    """By precision, how many times the plain loop's rate we aim for on an H100."""


SMALL = [
    Protocol("wrn-10-2 on CIFAR", CIFAR, {"fp32": 8, "bf16": 30}),
    Protocol("mnist-cnn, E = 2", MNIST | {"E": 2, "steps": 1000}, {"bf16": 15}),
    Protocol("wrn-16-4 on PACS", PACS, {}),
]
LARGE = [Protocol("mnist-cnn, E = 192", MNIST | {"E": 192, "steps": 50}, {"bf16": 10})]

PLAIN = ("plain loop", "fp32")
VARIANTS = [PLAIN, *((when, p) for p in ("fp32", "bf16") for when in ("first trials", "later"))]
"""A worker's first trials are not compiled. Neither count includes the one-time preparation."""


def _seconds(params: Params, when: str, place: Place) -> Iterator[float | None]:
    """The median of whole trials, each with a seed of its own."""
    if when == PLAIN[0]:
        plain = plain_loop.prepare(resolve(params), place.device)

    def trial(steps: int, seed: int) -> None:
        if when == PLAIN[0]:
            plain(steps)
        else:
            classify(Watched(place.device), **params | {"steps": steps, "seed": seed})

    if when == "later":
        begin_long_trial(params, place.device)
    trial(min(WARM_UP_STEPS, params["steps"]), 0)
    yield None
    times: list[float] = []
    while not times or (sum(times) < WINDOW_SECONDS and not place.tiny):
        start = place.wait()
        trial(params["steps"], len(times) + 1)
        times.append(place.wait() - start)
    yield statistics.median(times)


def rates(protocols: Sequence[Protocol], place: Place, deadline: float) -> bool:
    cases = [(protocol, *variant) for protocol in protocols for variant in VARIANTS]
    cases = cases[:2] if place.tiny else cases
    jobs = [
        partial(_seconds, place.sized(protocol.params) | {"precision": precision}, when, place)
        for protocol, when, precision in cases
    ]
    print("Trials an hour")
    plain: dict[str, float] = {}
    ran = True
    for index, seconds in in_turns(jobs, deadline):
        protocol, when, precision = cases[index]
        text = seconds
        if not isinstance(seconds, Exception):
            text = f"{3600 / seconds:7,.0f}"
            if when == PLAIN[0]:
                plain[protocol.name] = seconds
            elif protocol.name in plain:
                target = protocol.targets.get(precision)
                text += f"  {plain[protocol.name] / seconds:5.1f}×" + f" ({target=})" * bool(target)
        ran &= report(f"{protocol.name}, {precision}, {when}", text)
    return ran
