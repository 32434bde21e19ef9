"""About how many seconds a trial takes on one core. Only the ratios between trials matter."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from workloads.algorithms import find_algorithm
from workloads.datasets import Domain, Selection
from workloads.datasets.collection import Library
from workloads.datasets.sampling import SOURCE_SHARDS
from workloads.datasets.selection import PerDomain
from workloads.models.registry import find_model
from workloads.training.recipe import count_steps

POOL_SHARE = 0.2

# In microseconds.
START = 30_000
LOAD_PIXEL = 0.002
AUGMENT_PIXEL = {"none": 0.0, "crop": 0.01, "domainbed": 0.1}
FORWARD_SHARE = 0.3


def cost(
    data: Path,
    dataset: str,
    sources: Sequence[Domain] | None,
    E: int | None,
    N: int | None,
    per_domain: PerDomain | None,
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
    chosen = {"dataset": dataset, "sources": sources, "E": E, "split": split, "classes": classes}
    available, tested = _images(Selection.of(chosen), data, M)
    counted = Selection.of(chosen | {"per_domain": per_domain})
    asked = statistics.fmean(counted.images_of(source) or 0 for source in counted.draw(0))
    each = N / drawn if N else asked or available
    per_step = domains * batch
    _, steps = count_steps(math.ceil(domains * each * (1 - holdout)), per_step, steps, epochs)

    architecture, effort = find_model(model), find_algorithm(algorithm).effort
    image, load = architecture.image_cost_at(size), LOAD_PIXEL * size**2
    step = architecture.step_cost * (1 + effort.by_domain * domains) + per_step**2 * effort.pair
    step += per_step * (effort.passes * image + load + AUGMENT_PIXEL[augment] * size**2)

    scored = each if leave_out is not None else tested + domains * each * holdout
    evaluation = scored * (FORWARD_SHARE * image + load)
    return (START + steps * step + math.ceil(steps / (eval_every or steps)) * evaluation) / 1e6


@lru_cache(maxsize=1024)
def _images(selection: Selection, data: Path, M: int | None) -> tuple[float, float]:
    """How many a source can have, and how many a target of the same size is scored on."""
    library, sources = Library(selection, data), selection.draw(0)
    images = statistics.fmean(len(library.collection(source)) for source in sources)
    shared = library.dataset.quantity is not None
    if selection.split == "pool":
        available = images * (1 - POOL_SHARE) / (len(sources) if shared else 1)
        tested = images * POOL_SHARE
    else:
        available = tested = images / (SOURCE_SHARDS + 1 if shared else 1)
    return available, min(tested, M * len(library.classes)) if M else tested
