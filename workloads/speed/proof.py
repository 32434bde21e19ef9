"""A fast path is trusted only after it has given the ordinary path's numbers in this process."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence

import torch
from torch import Tensor

from orchestrator.trial import Trial
from workloads.algorithms import Algorithm
from workloads.speed import state

RATES = (1e-4, 2e-4, 4e-4)
"""One for each step of a proof. They differ to show a frozen rate, and are too small to diverge."""
MARGIN = 4
"""A fast path may deviate this many times as far as rounding the images moves the ordinary one."""
LEAST_TOLERANCE = 1e-3

Batch = tuple[Tensor, Tensor]
Outcome = Mapping[str, Tensor]
"""Vectors to compare, by a name for messages."""

_verdicts: dict[Hashable, bool] = {}
_warned: set[str] = set()
_unsaid: list[str] = []


class Undecided(Exception):
    """The ordinary path has diverged, so it shows nothing about the fast one."""


def verdict(kind: Hashable) -> bool | None:
    return _verdicts.get(kind)


def attempt(kind: Hashable, what: str, prove: Callable[[], None]) -> bool:
    """Calls `prove`, which raises if the path is not to be used, and remembers the answer."""
    try:
        prove()
    except Undecided:
        return False
    except Exception as error:
        _verdicts[kind] = False
        if what not in _warned:
            _warned.add(what)
            cause = " ".join(str(error).partition("\n\n")[0].split())[:300] or repr(error)
            _unsaid.append(f"training goes on without {what}, which is only slower: {cause}")
    else:
        _verdicts[kind] = True
    return _verdicts[kind]


def tell_fallbacks(trial: Trial) -> None:
    """Hands new fallbacks to whoever watches the run. Each is told once in a process."""
    if _unsaid:
        trial.warning = "; ".join(_unsaid)
        _unsaid.clear()


def twin(algorithm: Algorithm) -> Algorithm:
    """A copy that can take steps without harm, whatever they change."""
    # A reported tensor may be part of an autograd graph, which cannot be copied.
    return copy.deepcopy(algorithm, {id(algorithm.metrics): {}})


def outcome(
    algorithm: Algorithm, step: Callable[[Tensor, Tensor], Tensor], batches: Sequence[Batch]
) -> Outcome:
    """The objectives of a step on each batch, and what the steps did to the algorithm."""
    before = {name: _joined(kind) for name, kind in state.tensors(algorithm).items() if kind}
    objectives = []
    with state.streams_held(algorithm):
        for rate, (x, y) in zip(RATES, batches, strict=True):
            algorithm.set_lr(rate)
            objectives.append(step(x, y))
    found = {"objective": _joined(objectives)}
    for name, kind in state.tensors(algorithm).items():
        if kind:
            after = _joined(kind)
            start = before.get(name, after[:0])
            found[name] = after - start if start.shape == after.shape else after
    return found


def rounded(images: Tensor, rounding: float) -> Tensor:
    """The images, each value moved by up to the share `rounding`, and the same way every time."""
    generator = torch.Generator(images.device).manual_seed(0)
    return images * torch.empty_like(images).uniform_(
        1 - rounding, 1 + rounding, generator=generator
    )


def compare(ordinary: Outcome, disturbed: Outcome, fast: Outcome, rounding: float) -> None:
    """Raises if `fast` differs by more than rounding explains.

    How much that is depends on the model, the optimizer and the precision. `disturbed`, the
    ordinary path on `rounded` images, measures it.
    """
    if not all(values.isfinite().all() for values in ordinary.values()):
        raise Undecided
    for name, expected in ordinary.items():
        size, noise = expected.norm(), (disturbed[name] - expected).norm()
        gap = (fast[name] - expected).norm()
        if not gap <= MARGIN * noise + max(MARGIN * rounding, LEAST_TOLERANCE) * size:
            raise ValueError(
                f"it changed the {name} by {float(gap / size):.1%}, "
                f"where rounding explains {float(noise / size):.1%}"
            )


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    """Counters are left out, as they would drown the rest."""
    values = [tensor.detach().flatten() for tensor in tensors if tensor.is_floating_point()]
    return torch.cat(values) if values else torch.zeros(0)
