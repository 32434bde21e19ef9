"""The parameter `pretrain`: one more run of `classify`, whose features a trial starts from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from orchestrator.trial import ParameterError, Params
from workloads import datasets
from workloads.names import unknown

PREREQUISITE = "pretrain"

DEFAULTS: Params = {
    "epochs": 100,
    "optimizer": "sgd",
    "lr": 0.01,
    "weight_decay": 1e-5,
    "schedule": "cosine",
    "batch": 128,
    "augment": "none",
}
"""The sample-size study's. They do not follow the cell's, so one run serves a sweep of those."""

_CHOICES = {
    "optimizer": ("adam", "adamw", "sgd"),
    "schedule": ("constant", "cosine"),
    "augment": ("none", "crop", "domainbed"),
}
_COUNTS = ("epochs", "steps", "batch", "N")
_RATES = ("lr", "weight_decay")
_KEYS = ("dataset", "domain", "classes", *_COUNTS, *_RATES, *_CHOICES)


def canonical_pretrain(given: str | Mapping[str, Any]) -> Params | None:
    """From `cinic10/imagenet`, or a mapping with `dataset` and `domain`.

    `dataset: null` means none, so that one grid can set the other keys for just some cases.
    """
    if isinstance(given, str):
        dataset, _, domain = given.rpartition("/")
        given = {"dataset": dataset, "domain": domain} if dataset else {}
    if given.get("dataset", "") is None:
        return None
    given = {key: _checked(key, value) for key, value in given.items() if value is not None}
    if "dataset" not in given or "domain" not in given:
        raise ParameterError(
            "pretrain",
            "pretrain needs a dataset and a domain, as in cinic10/imagenet "
            "or {dataset: cinic10, domain: imagenet, epochs: 10}",
        )
    pretrain = DEFAULTS | given
    if "steps" in given and "epochs" not in given:
        del pretrain["epochs"]
    try:
        pretrain = datasets.canonical(pretrain | {"target": pretrain.pop("domain")})
    except ParameterError as error:
        raise ParameterError("pretrain", f"pretrain: {error}") from error
    pretrain["domain"] = pretrain.pop("target")
    return pretrain


def pretraining_data(pretrain: Mapping[str, Any], size: int) -> datasets.Selection:
    return datasets.Selection.of({**pretrain, "sources": [pretrain["domain"]], "size": size})


def prerequisites(
    pretrain: Mapping[str, Any] | None,
    model: str,
    weights: str | None,
    size: int,
    normalize: Any,
    precision: str,
) -> dict[str, Params]:
    if pretrain is None:
        return {}
    run = dict(pretrain)
    domain = run.pop("domain")
    run |= {"sources": [domain], "target": domain, "split": "pool", "holdout": 0.0}
    run |= {"model": model, "weights": weights, "size": size}
    run |= {"normalize": normalize, "precision": precision}
    return {PREREQUISITE: {name: value for name, value in run.items() if value is not None}}


def _checked(key: str, value: Any) -> Any:
    if key not in _KEYS:
        raise unknown("pretrain", "key of pretrain", str(key), _KEYS)
    if key in _CHOICES and value not in _CHOICES[key]:
        raise unknown("pretrain", key, str(value), _CHOICES[key])
    if key in _COUNTS and isinstance(value, float) and value.is_integer():
        value = int(value)
    if key in _COUNTS and not (type(value) is int and value >= 1):
        raise ParameterError("pretrain", f'pretrain.{key} must be a count from 1, not "{value}"')
    if key in _RATES and not (type(value) in (int, float) and value >= 0):
        raise ParameterError("pretrain", f'pretrain.{key} must be 0 or more, not "{value}"')
    return float(value) if key in _RATES else str(value) if key == "dataset" else value
