"""What `orch plan` finds out about a cell before it runs.

A hook runs once for each combination of the parameters that it names, so these name few.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from orchestrator.trial import ParameterError
from workloads import datasets
from workloads.algorithms import find_algorithm
from workloads.datasets import Domain, Selection
from workloads.datasets.selection import PerDomain
from workloads.domainbed.rehearsal import check_adapted
from workloads.hooks.parameters import check_batch
from workloads.models import Shape
from workloads.models.from_timm import NO_WEIGHTS, has_weights, is_timm
from workloads.models.registry import find_model
from workloads.names import unknown
from workloads.refusals import refusals, refuse
from workloads.speed.speedups import requested_speedups
from workloads.training.network import WEIGHT_SUFFIXES, build_model, find_weights
from workloads.training.pretraining import pretraining_data
from workloads.training.recipe import step_shape


def check_images(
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
    domain_seed: int | None,
    leave_out: int | None,
    target: Domain | None,
    M: int | None,
    pretrain: Mapping[str, Any] | None,
) -> list[str]:
    """It lists the dataset's folders, so it names nothing that a search would vary."""
    warnings = datasets.check(Selection.of(locals()), data, target, M)
    if pretrain is not None:
        channels = datasets.find(dataset).channels
        warnings += _check_pretraining(pretraining_data(pretrain, size), data, channels)
    return warnings


def check_training(
    data: Path,
    dataset: str,
    sources: Sequence[Domain] | None,
    E: int | None,
    leave_out: int | None,
    size: int,
    algorithm: str,
    batch: int,
    mix: str,
    steps: int | None,
    epochs: int | None,
    model: str,
    weights: str | None,
    pretrain: Mapping[str, Any] | None,
    freeze_bn: bool,
    normalize: Any,
    precision: str,
    eval_every: int | None,
    swad_converge: int | None,
) -> list[str]:
    given = dict(locals())
    channels = datasets.find(dataset).channels
    requested_speedups()
    refuse(
        refusals(
            lambda: _check_step(algorithm, Selection.of(given).count, batch, mix == "pooled"),
            lambda: check_batch(algorithm, batch),
            lambda: _check_model(model, (channels, size, size)),
            lambda: _check_normalize(normalize, dataset, channels),
        )
    )

    warnings = check_adapted(algorithm, dataset, model, (channels, size, size))
    if swad_converge and steps and eval_every and steps <= (swad_converge - 1) * eval_every:
        warnings.append(
            f"swad needs at least {swad_converge} evaluations to find its interval, and will "
            "average only the steps before the last; lower eval_every"
        )
    if has_weights(model, weights):
        _check_weights(model, (channels, size, size), weights, data)
        if normalize is None and weights and not weights.endswith(WEIGHT_SUFFIXES):
            warnings.append(f"{weights} was trained on normalised images; set normalize: imagenet")
    elif freeze_bn and pretrain is None:
        warnings.append("without weights or pretrain, freeze_bn leaves batch norm doing nothing")
    if steps is not None and epochs is not None:
        warnings.append("both steps and epochs are given; training ends at whichever comes first")
    if precision == "bf16" and not (torch.cuda.is_available() or cpu_has_bf16()):
        warnings.append(
            "this machine has no GPU and its CPU no bf16 instructions, so bf16 is about "
            "10 times slower than fp32 here"
        )
    return warnings


def data_fingerprint(
    data: Path,
    dataset: str,
    sources: Sequence[Domain] | None,
    E: int | None,
    split: str,
    classes: Sequence[str] | None,
    size: int,
    target: Domain | None,
    weights: str | None,
    pretrain: Mapping[str, Any] | None,
) -> str:
    """Covers all that the trial learns from: also a file of weights, and pre-training's images."""
    parts = [datasets.fingerprint(Selection.of(locals()), data, target)]
    if pretrain is not None:
        parts.append(datasets.fingerprint(pretraining_data(pretrain, size), data))
    if weights is not None and weights.endswith(WEIGHT_SUFFIXES):
        parts.append(_digest(data / weights, (data / weights).stat().st_ctime_ns))
    return "-".join(parts)


def _check_step(algorithm: str, sources: int, batch: int, pooled: bool) -> None:
    kind = find_algorithm(algorithm)
    if pooled and kind.min_domains > 1:
        raise ParameterError(
            "mix",
            f"{algorithm} compares domains, and mix: pooled puts them all in one batch; "
            "remove mix, or exclude this combination",
        )
    kind.check(*step_shape(sources, batch, pooled))


def _check_pretraining(selection: Selection, data: Path, channels: int) -> Sequence[str]:
    theirs = datasets.find(selection.dataset).channels
    if theirs != channels:
        raise ParameterError(
            "pretrain",
            f"cannot pretrain on {selection.dataset}: its images have {theirs} channels, "
            f"and the trial's {channels}",
        )
    try:
        return datasets.check(selection, data)
    except ParameterError as error:
        raise ParameterError("pretrain", f"pretrain: {error}") from error


def _check_normalize(normalize: Any, dataset: str, channels: int) -> None:
    if (normalize == "imagenet" or len(normalize or ()) == 6) and channels != 3:
        raise ParameterError(
            "normalize", f"these means are for RGB; give {dataset} a [mean, deviation]"
        )


def _check_model(name: str, shape: Shape) -> None:
    smallest = find_model(name).smallest
    if shape[1] < smallest:
        raise ParameterError(
            "model",
            f"{name} needs images of at least {smallest} pixels, and these have {shape[1]}; "
            f"set size: {smallest} or more, or choose another model",
        )
    if is_timm(name):
        _check_timm_model(name, shape)
    if ":" not in name:
        return
    try:
        model = build_model(name, shape, 2).eval()
        head, features = model.get_submodule("head"), model.get_submodule("features")
        found = tuple(features(torch.zeros(2, *shape)).shape)
    except Exception as error:
        raise ParameterError(
            "model",
            f"{name}(shape, classes) must make a module with `features` and `head` that takes "
            f"images of shape {shape}: {type(error).__name__}: {error}",
        ) from error
    if not isinstance(head, nn.Linear) or found != (2, head.in_features):
        raise ParameterError(
            "model",
            f"{name} needs an nn.Linear as `head`, and `features` that give [n, its inputs]; "
            f"its head is {head}, and 2 images give {list(found)}",
        )


@lru_cache(maxsize=64)
def _check_timm_model(name: str, shape: Shape) -> None:
    try:
        with torch.no_grad():
            build_model(name, shape, 2, NO_WEIGHTS).eval()(torch.zeros(1, *shape))
    except Exception as error:
        message = f"{name} cannot take images of shape {shape}: {error}. Try without size"
        raise ParameterError("model", message) from error


def _check_weights(model: str, shape: Shape, weights: str | None, data: Path) -> None:
    source = find_weights(model, weights, data)
    if isinstance(source, Path):
        _check_weights_file(model, shape, source, source.stat().st_ctime_ns)
        return
    if weights is None:
        return
    # Importing timm takes seconds, which the other models should not pay.
    import timm

    names = timm.list_pretrained(f"{model}.*")
    if f"{model}.{source}" not in names:
        raise unknown("weights", "weights", weights, [f"timm/{name}" for name in names])


@lru_cache(maxsize=64)
def _check_weights_file(model: str, shape: Shape, file: Path, stamp: int) -> None:
    try:
        build_model(model, shape, 2, file.name, file.parent)
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise ParameterError("weights", f"{file} holds no weights of {model}: {cause}") from error


@lru_cache(maxsize=64)
def _digest(file: Path, stamp: int) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:16]


def cpu_has_bf16() -> bool:
    features = torch.cpu.get_capabilities()
    return any(on for name, on in features.items() if "bf16" in name)
