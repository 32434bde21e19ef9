"""About how many seconds a trial takes on one core. Only the ratios between trials matter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from workloads import datasets
from workloads.datasets import Domain
from workloads.datasets.sampling import SOURCE_SHARDS
from workloads.models.registry import find_model
from workloads.training.recipe import count_steps


class Work(NamedTuple):
    """What an algorithm does in a step. Times are in microseconds."""

    passes: float = 1
    """Forward and backward passes of each image."""
    step: float = 0
    domain: float = 0
    """For each domain, as a multiple of the model's cost of a step."""
    image: float = 0
    pair: float = 0
    """For each pair of images."""


WORK = {
    "irm": Work(step=700),
    "groupdro": Work(step=500),
    "mixup": Work(step=1_000, image=6),
    "mldg": Work(passes=2, domain=1.2),
    "coral": Work(step=1_500, image=3),
    "mmd": Work(step=1_500, pair=0.017),
    "dann": Work(passes=0.67, step=1_500, image=9),
    "cdann": Work(passes=0.67, step=2_000, image=9),
    "random_select": Work(passes=0.83, step=1_500, pair=0.002),
    "rl_select": Work(passes=0.83, step=3_000, pair=0.005),
}

IMAGES = {
    "rotated_digits": 1_797,
    "rotated_mnist": 70_000,
    "colored_mnist": 70_000,
    "rotated_cifar10": 60_000,
    "blurred_cifar10": 60_000,
    "split_cifar10": 12_000,
    "cinic10": 135_000,
    "domainnet": 100_000,
}
"""In a typical named domain, or in the set that numeric domains share. No file is read for this."""
OTHER_IMAGES = 2_500
CLASSES = {"colored_mnist": 2, "split_cifar10": 2, "pacs": 7, "domainnet": 345}
OTHER_CLASSES = 10
POOL_SHARE = 0.2

START = 30_000
LOAD_PIXEL = 0.002
AUGMENT_PIXEL = {"none": 0.0, "crop": 0.01, "domainbed": 0.1}
FORWARD_SHARE = 0.3


def cost(
    dataset: str,
    sources: Sequence[Domain] | None,
    E: int | None,
    N: int | None,
    per_domain: int | None,
    holdout: float,
    split: str,
    classes: Sequence[str] | None,
    size: int,
    leave_out: int | None,
    M: int | None,
    algorithm: str,
    model: str,
    batch: int,
    steps: int | None,
    epochs: int | None,
    eval_every: int | None,
    augment: str,
) -> float:
    drawn = E or len(sources or ()) or 1
    domains = max(drawn - (leave_out is not None), 1)
    available, tested = _images(dataset, split, drawn, classes, M)
    each = N / drawn if N else per_domain or available
    per_step = domains * batch
    _, steps = count_steps(math.ceil(domains * each * (1 - holdout)), per_step, steps, epochs)

    architecture, work = find_model(model), WORK.get(algorithm, Work())
    image = architecture.image_cost * (1 if architecture.rescales else (size / 32) ** 2)
    load = LOAD_PIXEL * size**2
    step = architecture.step_cost * (1 + work.domain * domains) + work.step
    step += per_step * (work.passes * image + work.image + load + AUGMENT_PIXEL[augment] * size**2)
    step += per_step**2 * work.pair

    scored = each if leave_out is not None else tested + domains * each * holdout
    evaluation = scored * (FORWARD_SHARE * image + load)
    return (START + steps * step + math.ceil(steps / (eval_every or steps)) * evaluation) / 1e6


def _images(
    dataset: str, split: str, sources: int, classes: Sequence[str] | None, M: int | None
) -> tuple[float, float]:
    """How many a source can have, and how many the target is scored on."""
    all_classes = CLASSES.get(dataset, OTHER_CLASSES)
    kept = len(classes) if classes else all_classes
    images = IMAGES.get(dataset, OTHER_IMAGES) * kept / all_classes
    shared = datasets.find(dataset).quantity is not None
    if split == "pool":
        available = images * (1 - POOL_SHARE) / (sources if shared else 1)
        tested = images * POOL_SHARE
    else:
        available = tested = images / (SOURCE_SHARDS + 1 if shared else 1)
    return available, min(tested, M * kept) if M else tested
