"""Which optimisations a trial uses. They change its speed and rounding, so no id covers them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

from torch import nn
from torch.backends import cudnn
from torch.nn.modules.batchnorm import _BatchNorm

from workloads.models.registry import find_model
from workloads.names import unknown

VARIABLE = "ORCH_GPU_SPEEDUPS"

COMPILE_SECONDS = 60
"""Compiling takes up to half of this, and saves up to half of the work."""
CORES_IN_A_GPU = 1000
SHORTEST_STEP_SECONDS = 0.001
"""Below this, a GPU's time goes to starting kernels and not to arithmetic."""

_seconds_by_shape: defaultdict[Hashable, float] = defaultdict(float)


@dataclass(frozen=True)
class Speedups:
    channels_last: bool = False
    fused: bool = False
    """One kernel for an optimizer's step."""
    autotune: bool = False
    """cuDNN times its convolution kernels once for each shape, and keeps the fastest."""
    graphs: bool = False
    """A whole step is recorded once and then replayed, for the algorithms that allow it."""
    compile: bool = False
    """`torch.compile` of the features, which a worker reuses for all trials of one shape."""


def choose_speedups(
    network: nn.Module, params: Mapping[str, Any], images: int, steps: int
) -> Speedups:
    """For a trial of `steps` steps, with `images` in each."""
    device = next(network.parameters()).device.type
    if device == "cuda":
        chosen = requested_speedups() or gpu_defaults(network, params, images, steps)
    elif device == "cpu":
        # Group norm in bf16 is three times slower with the channels last.
        slower = params["precision"] == "bf16" and _has(network, nn.GroupNorm)
        chosen = Speedups(channels_last=not slower, fused=True)
    else:
        chosen = Speedups()
    allowed = find_model(params["model"]).channels_last
    return replace(chosen, channels_last=chosen.channels_last and allowed)


def gpu_defaults(
    network: nn.Module, params: Mapping[str, Any], images: int, steps: int
) -> Speedups:
    """Compiles a model with normalisation layers once a worker has a minute's work for it.

    Batch sizes count together, since they can share code. The channels go last, except for group
    norm that is not compiled.
    """
    shape = (params["model"], params["size"], params["precision"])
    step = max(arithmetic_seconds(params["model"], params["size"], images), SHORTEST_STEP_SECONDS)
    _seconds_by_shape[shape] += steps * step
    normalises = _has(network, _BatchNorm, nn.GroupNorm, nn.LayerNorm)
    compiles = normalises and _seconds_by_shape[shape] >= COMPILE_SECONDS
    return Speedups(
        channels_last=compiles or not _has(network, nn.GroupNorm),
        fused=True,
        autotune=True,
        graphs=True,
        compile=compiles,
    )


def layout_needs_compiling(network: nn.Module) -> bool:
    """Whether the defaults put this network's channels last only because it is to be compiled."""
    return requested_speedups() is None and _has(network, nn.GroupNorm)


def arithmetic_seconds(model: str, size: int, images: int) -> float:
    """Roughly what a GPU needs for one step's forward and backward pass."""
    return images * find_model(model).image_cost_at(size) / 1e6 / CORES_IN_A_GPU


def bf16_advice(
    model: str,
    size: int,
    batch: int,
    sources: Sequence[object] | None,
    E: int | None,
    precision: str,
) -> str | None:
    """Half the bits pay where a step is bound by arithmetic, and not by starting kernels."""
    images = batch * (E or len(sources or ()))
    if precision == "bf16" or arithmetic_seconds(model, size, images) < SHORTEST_STEP_SECONDS:
        return None
    return (
        f"On an A100 or a newer GPU, `precision: bf16` would train {model} faster. "
        "It changes the numbers slightly, so its cells are new ones."
    )


def requested_speedups() -> Speedups | None:
    """Exactly those that the environment names, if it names any."""
    known = [field.name for field in fields(Speedups)]
    words = [*known, "all", "none"]
    names = os.environ.get(VARIABLE, "").replace(",", " ").split()
    for name in names:
        if name not in words:
            raise ValueError(str(unknown(VARIABLE, f"word in {VARIABLE}", name, words)))
    if "none" in names and len(set(names)) > 1:
        raise ValueError(f'{VARIABLE} says "none" and also names speed-ups; keep one or the other')
    if "graphs" in names:
        # Only the fused optimizers read their learning rate on the device.
        names.append("fused")
    return Speedups(**{name: name in names or "all" in names for name in known}) if names else None


@contextmanager
def autotuning(on: bool) -> Iterator[None]:
    """A setting that outlasted the trial could cost the worker its place, and so its graphs."""
    before, cudnn.benchmark = cudnn.benchmark, on
    try:
        yield
    finally:
        cudnn.benchmark = before


def _has(network: nn.Module, *kinds: type[nn.Module]) -> bool:
    return any(isinstance(layer, kinds) for layer in network.modules())
