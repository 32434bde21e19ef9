"""The defaults of `classify`, and the canonical form of its cells.

`resolve` runs once for each cell of a grid, so it reads no images and builds nothing.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.trial import ParameterError, Params
from workloads import datasets, swad
from workloads.algorithms import HYPERPARAMETERS, Algorithm, find_algorithm
from workloads.datasets.selection import out_of_range
from workloads.domainbed import hparams
from workloads.domainbed.adapter import Adapter
from workloads.domainbed.checkout import specific_keys
from workloads.models import from_timm
from workloads.models.registry import find_model
from workloads.names import folded, unknown
from workloads.refusals import beyond, refusals, refuse
from workloads.training.network import IMAGENET
from workloads.training.pretraining import canonical_pretrain


class Defaults(NamedTuple):
    model: str
    batch: int
    split: str = "pool"


OTHER_DATASETS = Defaults("wrn-16-4", 8)
BY_DATASET = {
    "rotated_digits": Defaults("tinyconv", 32),
    "rotated_mnist": Defaults("smallconv", 64),
    "colored_mnist": Defaults("mlp", 64, split="domainbed"),
    "rotated_cifar10": Defaults("wrn-10-2", 64),
    "blurred_cifar10": Defaults("wrn-10-2", 64),
    "split_cifar10": Defaults("wrn-10-2", 64),
    "cinic10": Defaults("wrn-10-2", 64),
}
LR_BY_OPTIMIZER = {"adam": 1e-3, "adamw": 1e-3, "sgd": 1e-2}
STEPS = 500
DOMAINBED_HOLDOUT = 0.2

LIMITS = {
    "lr": (0, math.inf),
    "weight_decay": (0, math.inf),
    "batch": (1, math.inf),
    "steps": (1, math.inf),
    "epochs": (1, math.inf),
    "eval_every": (1, math.inf),
    "dropout": (0, 1),
    "head_only": (0, 1),
}


def resolve(params: Params, data: Path = Path("data")) -> Params:
    """Fills in the defaults that depend on other parameters, and drops what the cell ignores."""
    try:
        return _resolved(_given(params), data)
    except (ParameterError, ExceptionGroup):
        # Only a cell that is refused anyway pays for the search for its other mistakes.
        first = refusals(lambda: _resolved(_given(params), data))
        refuse([*first, *_mistakes(_given(params), data)])
        raise


def _given(params: Params) -> Params:
    return {name: value for name, value in params.items() if value is not None}


def _resolved(cell: Params, data: Path) -> Params:
    if "target" not in cell and "leave_out" not in cell:
        raise ParameterError("target", "classify needs a target: the domain to test on")
    cell = datasets.canonical(cell, data)

    model, batch, split = BY_DATASET.get(cell["dataset"], OTHER_DATASETS)
    cell["model"] = folded(cell.get("model", model))
    find_model(cell["model"])
    if own_input := from_timm.is_timm(cell["model"]):
        cell["model"] = from_timm.PREFIX + from_timm.full_name(cell["model"]).lower()
        channels = datasets.find(cell["dataset"]).channels
        cell = from_timm.expected_input(cell["model"], channels) | cell
    kind = find_algorithm(folded(cell.get("algorithm", "erm")))
    if issubclass(kind, Adapter):
        cell = hparams.cell_defaults(kind.adapted, cell["dataset"]) | cell
    cell.setdefault("batch", batch)
    cell.setdefault("size", datasets.find(cell["dataset"]).size)
    cell.setdefault(
        "holdout", 0.0 if cell.setdefault("split", split) == "pool" else DOMAINBED_HOLDOUT
    )
    cell.setdefault("lr", LR_BY_OPTIMIZER[cell.get("optimizer", "adam")])
    if "epochs" not in cell:
        cell.setdefault("steps", STEPS)
    refuse(beyond(LIMITS, cell))
    if cell.get("mix") != "pooled" and (empty := empty_sources(cell)):
        raise ParameterError(
            "per_domain",
            f'per_domain gives "{empty[0]}" no images, but each step takes a batch from every '
            "source; set mix: pooled, or remove that source",
        )

    for name in ("normalize", "weights"):
        if cell.get(name) == "none" and not own_input:
            del cell[name]
    if not isinstance(cell.get("normalize", ""), str):
        cell["normalize"] = _mean_and_deviation(cell["normalize"])
    if "weights" in cell:
        cell["weights"] = cell["weights"].removeprefix("hf-hub:")
    if "pretrain" in cell and (pretrain := canonical_pretrain(cell.pop("pretrain"))):
        cell["pretrain"] = pretrain
    _resolve_algorithm(cell)
    _resolve_average(cell)
    return cell


def _mistakes(cell: Params, data: Path) -> Iterator[ParameterError]:
    """Those that do not follow from each other, also some that `check` would find later."""
    yield from beyond(LIMITS, cell)
    yield from out_of_range(cell)
    checks: dict[str, Callable[[Any], object]] = {
        "dataset": lambda _: datasets.canonical(cell, data),
        "model": lambda name: find_model(folded(name)),
        "normalize": lambda given: isinstance(given, str) or _mean_and_deviation(given),
        "pretrain": canonical_pretrain,
        "algorithm": lambda _: _resolve_algorithm(dict(cell)),
        "batch": partial(check_batch, folded(cell.get("algorithm", "erm"))),
    }
    yield from refusals(*(partial(checks[name], cell[name]) for name in checks if name in cell))


def empty_sources(cell: Params) -> list[datasets.Domain]:
    """The sources for which a canonical cell asks for no images."""
    if not isinstance(cell.get("per_domain"), Mapping):
        return []
    selection = datasets.Selection.of(cell)
    return [source for source in selection.sources or () if selection.images_of(source) == 0]


def check_batch(algorithm: str, batch: int) -> None:
    kind = find_algorithm(algorithm)
    kind.check(kind.min_domains, batch)


def _resolve_algorithm(cell: Params) -> None:
    name = cell["algorithm"] = folded(cell.get("algorithm", "erm"))
    kind = find_algorithm(name)
    defaults, unsaid = kind.defaults, {}
    if issubclass(kind, Adapter):
        refuse(hparams.conflicts(kind.adapted, cell))
        defaults = hparams.settable(kind.adapted, cell["dataset"], cell.get("hyper", {}))
        unsaid = hparams.general(cell["dataset"])
    given = {key: cell.pop(key) for key in HYPERPARAMETERS if key in cell}
    own = cell.pop("hyper", {})
    if not defaults and not own:
        return
    hyper = {key: given.get(key, default) for key, default in defaults.items()}
    if ":" in name:
        hyper |= {
            key: _own_value(kind, defaults, key, value)
            for key, value in own.items()
            # One search can then hold the spaces of several DomainBed classes.
            if key in defaults or key not in specific_keys(cell["dataset"])
        }
    # The sources and the batch are left to `check`, which does not see excluded cells.
    kind.check(kind.min_domains, kind.min_batch, **hyper)
    for key, value in hyper.items():
        if (key, value) not in unsaid.items():
            (cell if key in HYPERPARAMETERS else cell.setdefault("hyper", {}))[key] = value


def _resolve_average(cell: Params) -> None:
    given = {name: cell.pop(name) for name in swad.DEFAULTS if name in cell}
    if cell.pop("average", "none") == "none":
        return
    if not cell["holdout"]:
        raise ParameterError(
            "average", "swad follows the validation loss, so it needs a holdout, such as 0.2"
        )
    refuse(beyond(swad.LIMITS, given))
    cell |= {"average": "swad", **swad.DEFAULTS, **given}
    cell.setdefault("eval_every", swad.EVAL_EVERY)


def _own_value(kind: type[Algorithm], defaults: Mapping[str, Any], key: str, value: Any) -> Any:
    if key not in defaults:
        raise unknown("hyper", f"hyper-parameter of {kind.__name__}", key, list(defaults))
    default = defaults[key]
    if type(default) is float and type(value) is int:
        return float(value)
    if type(default) is int and type(value) is float and value.is_integer():
        return int(value)
    if isinstance(default, int | float) and not isinstance(value, int | float):
        raise ParameterError("hyper", f'hyper.{key} must be a number, not "{value}"')
    return value


def _mean_and_deviation(given: Any) -> tuple[float, ...] | str:
    numbers = tuple(map(float, given))
    means, deviations = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
    if len(numbers) not in (2, 6) or not all(map(math.isfinite, numbers)) or min(deviations) <= 0:
        raise ParameterError(
            "normalize",
            f"normalize takes none, imagenet, or a mean and a positive deviation such as "
            f"[0.5, 0.25], or three of each, not {given}",
        )
    if len(set(means)) == len(set(deviations)) == 1:
        return means[0], deviations[0]
    return "imagenet" if numbers == IMAGENET else numbers
