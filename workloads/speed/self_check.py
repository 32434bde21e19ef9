"""A fast path is used only after it has given the ordinary path's numbers in this process."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence

import torch
from torch import Tensor

from orchestrator.trial import Trial
from workloads.algorithms import Algorithm
from workloads.speed import state

RATES = (1e-4, 2e-4, 4e-4)
"""The learning rate of each step of a check. They differ, to show a graph that has frozen it."""
TF32_ROUNDING = 2.0**-10
BF16_ROUNDING = 2.0**-7
MARGIN = 3
"""A fast path may deviate this many times as far as rounding the images moves the ordinary one."""
STEP_LENGTHS = "step lengths"
STEP_LENGTH_TOLERANCE = 0.1
"""Rounding decides the sign of some of Adam's updates, but hardly changes their length."""

Batch = tuple[Tensor, Tensor]
Step = Callable[[Tensor, Tensor], Tensor]
"""Trains on images and labels, and returns the objective."""
Measurement = Mapping[str, Tensor]
"""Vectors to compare, by a name for messages."""

_verdicts: dict[Hashable, bool] = {}
_warned_about: set[str] = set()
_new_warnings: list[str] = []


class Diverged(Exception):
    """The ordinary path gives no finite numbers, so it shows nothing about the fast one."""


def verdict(key: Hashable) -> bool | None:
    """Whether the check of that key passed. None if it has not run."""
    return _verdicts.get(key)


def run(key: Hashable, speedup: str, check: Callable[[], None]) -> bool:
    """Calls `check`, which raises if the speed-up must not be used, and remembers the verdict."""
    try:
        check()
    except Diverged:
        return False
    except Exception as error:
        _verdicts[key] = False
        if speedup not in _warned_about:
            _warned_about.add(speedup)
            cause = " ".join(str(error).partition("\n\n")[0].split())[:300] or repr(error)
            _new_warnings.append(
                f"training goes on without {speedup}, which is only slower: {cause}"
            )
    else:
        _verdicts[key] = True
    return _verdicts[key]


def report_fallbacks(trial: Trial) -> None:
    """Sets the trial's warning if a check has failed. Each speed-up warns once in a process."""
    if _new_warnings:
        trial.warning = "; ".join(_new_warnings)
        _new_warnings.clear()


def scratch_copy(algorithm: Algorithm) -> Algorithm:
    """A copy that can take steps without harm, whatever they change."""
    # A reported tensor may be part of an autograd graph, which cannot be copied.
    return copy.deepcopy(algorithm, {id(algorithm.metrics): {}})


def measure_steps(algorithm: Algorithm, step: Step, batches: Sequence[Batch]) -> Measurement:
    """Takes a step on each batch, and returns the objectives, gradients and changes of state.

    Each step starts from the same weights and in the same phase. Otherwise Adam would magnify the
    first step's rounding until it hid a real fault in the later ones.
    """
    weights = [weight.detach() for weight in algorithm.parameters()]
    start, updates = [weight.clone() for weight in weights], algorithm.updates
    before = _other_state(algorithm)
    objectives, lengths, layer_norms = [], [], []
    gradient_sum = move_sum = torch.zeros(())
    with state.random_state_restored(algorithm):
        for rate, (x, y) in zip(RATES, batches, strict=True):
            algorithm.set_lr(rate)
            objectives.append(step(x, y))
            move = _joined(weights) - _joined(start)
            lengths.append(move.norm() / rate)
            gradients = _gradients(algorithm)
            layer_norms += [gradient.norm() for gradient in gradients]
            gradient_sum, move_sum = gradient_sum + _joined(gradients), move_sum + move
            torch._foreach_copy_(weights, start)
            algorithm.updates = updates
    found = {
        "objective": _joined(objectives),
        "gradients": gradient_sum,
        # Rounding flips ReLUs, which turns a gradient far more than it changes its length.
        "gradient norms": _joined(layer_norms),
        STEP_LENGTHS: _joined(lengths),
        "weights": move_sum,
    }
    for name, after in _other_state(algorithm).items():
        # An optimizer makes its state at a weight's first step.
        existed = name in before and before[name].shape == after.shape
        found[name] = after - before[name] if existed else after
    return found


def perturbed(images: Tensor, rounding: float) -> Tensor:
    """The images, each value moved by up to the share `rounding`, and the same way every time."""
    generator = torch.Generator(images.device).manual_seed(0)
    return images * torch.empty_like(images).uniform_(
        1 - rounding, 1 + rounding, generator=generator
    )


def compare(ordinary: Measurement, noisy: Measurement, fast: Measurement, rounding: float) -> None:
    """Raises if `fast` differs from `ordinary` by more than rounding explains.

    How much that is depends on the model and the precision. `noisy`, the ordinary path on
    `perturbed` images, measures it.
    """
    if not all(values.isfinite().all() for values in ordinary.values()):
        raise Diverged
    for name, expected in ordinary.items():
        size, noise = expected.norm(), (noisy[name] - expected).norm()
        gap = (fast[name] - expected).norm()
        tolerance = STEP_LENGTH_TOLERANCE if name == STEP_LENGTHS else MARGIN * rounding
        if not gap <= MARGIN * noise + tolerance * size:
            raise ValueError(
                f"it changed the {name} by {float(gap / size):.1%}, "
                f"where rounding explains {float(noise / size):.1%}"
            )


def _gradients(algorithm: Algorithm) -> list[Tensor]:
    """The latest step's, with zeros for a weight that got none."""
    groups = [group for each in algorithm.optimizers for group in each.param_groups]
    weights = [weight for group in groups for weight in group["params"]]
    return [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]


def _other_state(algorithm: Algorithm) -> dict[str, Tensor]:
    """Copies of the buffers and of each kind of optimizer state."""
    kinds = state.tensors(algorithm)
    return {name: _joined(tensors) for name, tensors in kinds.items() if name != "weights"}


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    """One vector of all the values. Integer counters are left out, as they would drown the rest."""
    values = [tensor.detach().flatten() for tensor in tensors if tensor.is_floating_point()]
    return torch.cat(values) if values else torch.zeros(0)
