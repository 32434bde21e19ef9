"""What a step reads and writes: tensors on the device, and Python values on the host."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from workloads.algorithms import ALGORITHMS, Algorithm

_BUILT_IN = frozenset(ALGORITHMS.values())
_MODULES_OWN = {"_parameters", "_buffers", "_modules"}
_ALGORITHMS_OWN = _MODULES_OWN | {
    *("setup", "rng", "updates", "metrics", "device_draws"),
    *("optimizer", "optimizers", "_trainable", "_frozen"),
}


def tensors(algorithm: Algorithm) -> dict[str, list[Tensor]]:
    """The weights, the buffers and each kind of optimizer state, by name."""
    found: dict[str, list[Tensor]] = {
        "weights": list(algorithm.parameters()),
        "buffers": list(algorithm.buffers()),
    }
    for optimizer in algorithm.optimizers:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                for name, value in sorted(optimizer.state.get(weight, {}).items()):
                    found.setdefault(name, []).append(value)
    return found


def all_tensors(algorithm: Algorithm) -> list[Tensor]:
    """Every tensor that outlasts a step, with the learning rates."""
    rates = [group["lr"] for each in algorithm.optimizers for group in each.param_groups]
    held = [tensor for kind in tensors(algorithm).values() for tensor in kind]
    return held + [rate for rate in rates if isinstance(rate, Tensor)]


def settle_optimizers(algorithm: Algorithm) -> None:
    """Makes now the tensors that optimizers would make later, so that a graph can refer to them."""
    for optimizer in algorithm.optimizers:
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        new = [weight for weight in weights if weight not in optimizer.state]
        rates = [float(group["lr"]) for group in optimizer.param_groups]
        for group in optimizer.param_groups:
            # A graph would keep a plain number as it was at the capture.
            group["lr"] = torch.zeros((), dtype=torch.float32, device=weights[0].device)
            if "capturable" in group:
                group["capturable"] = True
        optimizer.zero_grad()
        for weight in new:
            weight.grad = torch.zeros_like(weight)
        # At a rate of 0 no weight moves, and a state of zeros is the same as none.
        optimizer.step()
        optimizer.zero_grad()
        if new:
            torch._foreach_zero_([v for weight in new for v in optimizer.state[weight].values()])
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"].fill_(rate)


def phase(algorithm: Algorithm) -> Hashable:
    """The steps of a trial that agree on this run the same code."""
    return algorithm.features_are_frozen, algorithm.step_phase()


def fingerprint(algorithm: Algorithm) -> bytes:
    """A digest of all that a recording may have frozen. Algorithms with the same can share one."""
    modules = [
        (type(each), _without(vars(each), _ALGORITHMS_OWN if each is algorithm else _MODULES_OWN))
        for each in algorithm.modules()
    ]
    groups = [
        (type(optimizer), _without(group, {"params", "lr"}))
        for optimizer in algorithm.optimizers
        for group in optimizer.param_groups
    ]
    setup = _without(vars(algorithm.setup), {"model", "optimizer", "seed"})
    if type(algorithm) in _BUILT_IN:
        # None of these reads it inside a step, so trials that differ in `N` share their graphs.
        del setup["steps_per_epoch"]
    layouts = [(each.shape, each.stride(), each.dtype) for each in all_tensors(algorithm)]
    return digest(_comparable([modules, groups, setup, layouts]))


def digest(value: object) -> bytes:
    """A short stand-in for the value's `repr`, for keys that a worker keeps all its life."""
    return hashlib.blake2b(repr(value).encode(), digest_size=16).digest()


def _without(values: Mapping[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _comparable(value: Any) -> Hashable:
    """Plain values whose `repr` tells them apart. An unknown object equals only itself."""
    if value is None or isinstance(value, str | int | float | torch.dtype):
        return value
    if isinstance(value, type):
        return value, id(value)
    if isinstance(value, tuple | list | set):
        return tuple(map(_comparable, value))
    if isinstance(value, dict):
        return tuple((_comparable(key), _comparable(item)) for key, item in value.items())
    if isinstance(value, Optimizer):
        return _comparable([type(value), *value.state.values()])
    return id(value), value._version if isinstance(value, Tensor) else None


def host_random_state(algorithm: Algorithm) -> str:
    """Changes with any draw that a recording would not make again."""
    states = [random.getstate(), algorithm.rng.bit_generator.state]
    states.append([np.asarray(part).tolist() for part in np.random.get_state()])
    if not algorithm.head.weight.is_cpu:
        states.append(torch.get_rng_state().tolist())
    return repr(states)


@contextmanager
def random_state_restored(algorithm: Algorithm) -> Iterator[None]:
    """Rewinds every random stream at the end, so that the block's draws are made again."""
    device = algorithm.head.weight.device
    python, numpy, own = random.getstate(), np.random.get_state(), algorithm.rng.bit_generator.state
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        algorithm.rng.bit_generator.state = own


@contextmanager
def restored(algorithm: Algorithm) -> Iterator[None]:
    """Puts the algorithm's tensors and the random streams back at the end, in place."""
    held = [tensor.detach() for tensor in all_tensors(algorithm)]
    saved = [tensor.clone() for tensor in held]
    with random_state_restored(algorithm):
        try:
            yield
        finally:
            torch._foreach_copy_(held, saved)
