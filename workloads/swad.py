"""SWAD (Cha et al., 2021): the mean of every step's weights while the validation loss is low.

The steps between two evaluations are a segment, and its loss is the one measured at its end.

The valley was that of the authors' code on 1,964 of 2,000 simulated curves. In the rest it formed
at the very start or end of training. The average is logged at the last step, with `swad_start` and
`swad_end`, so every rule selects it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

DEFAULTS = {"swad_converge": 3, "swad_tolerance": 6, "swad_ratio": 0.3}
LIMITS = {name: (int(isinstance(value, int)), math.inf) for name, value in DEFAULTS.items()}
EVAL_EVERY = 100


class Valley(NamedTuple):
    """The first and the last segment that are averaged."""

    first: int
    last: int
    over: bool
    """No later loss can change it."""


def find_valley(
    losses: Sequence[float], converge: int, tolerance: int, ratio: float
) -> Valley | None:
    """It forms at the first loss that is the lowest of `converge` in a row.

    Their mean, plus `ratio` of it, is the threshold. The valley ends at the last loss under the
    threshold before `tolerance` in a row are above it.
    """
    for low in range(len(losses) - converge + 1):
        window = losses[low : low + converge]
        if all(map(math.isfinite, window)) and window[0] == min(window):
            break
    else:
        return None
    under = [loss <= (1 + ratio) * sum(window) / converge for loss in losses]
    # The authors' code also takes the segments just before, while both their ends lie low.
    first, earliest = low, max(low - (tolerance - converge) + 1, 1)
    while first > earliest and under[first - 1] and under[first - 2]:
        first -= 1
    last = low
    for index in range(low + 1, len(losses)):
        if under[index]:
            last = index
        elif index - last >= tolerance:
            return Valley(first, last, over=True)
    return Valley(first, last, over=False)


@dataclass
class Mean:
    """Of the weights after each of the steps `start` to `end`."""

    start: int
    end: int
    tensors: list[Tensor]

    def add(self, tensors: Sequence[Tensor], end: int) -> None:
        """`tensors` are the mean of the steps that follow, up to `end`."""
        share = (end - self.end) / (end - self.start + 1)
        torch._foreach_lerp_(self.tensors, list(tensors), share)
        self.end = end


@dataclass
class Swad:
    """A checkpoint holds it as it is. Only the open segment is on the device."""

    converge: int
    tolerance: int
    ratio: float
    names: list[str] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    open: Mean | None = None
    undecided: dict[int, Mean] = field(default_factory=dict)
    average: Mean | None = None
    over: bool = False

    def add_step(self, step: int, model: Mapping[str, Tensor]) -> None:
        self.names = self.names or [name for name, t in model.items() if t.is_floating_point()]
        tensors = [model[name].detach() for name in self.names]
        if self.open is None:
            self.open = Mean(step, step, [tensor.clone() for tensor in tensors])
            return
        if self.open.tensors[0].device != tensors[0].device:
            # It comes from a checkpoint.
            pairs = zip(self.open.tensors, tensors, strict=True)
            self.open.tensors = [torch.empty_like(now).copy_(saved) for saved, now in pairs]
        self.open.add(tensors, step)

    def end_segment(self, loss: float) -> None:
        assert self.open is not None
        self.open.tensors = [tensor.cpu() for tensor in self.open.tensors]
        self.undecided[len(self.losses)], self.open = self.open, None
        self.losses.append(loss)
        valley = find_valley(self.losses, self.converge, self.tolerance, self.ratio)
        if valley is None:
            self.undecided.pop(len(self.losses) - 1 - max(self.converge, self.tolerance), None)
            return
        self.over = valley.over
        for index in [index for index in self.undecided if index <= valley.last]:
            segment = self.undecided.pop(index)
            if self.average is not None:
                self.average.add(segment.tensors, segment.end)
            elif index == valley.first:
                self.average = segment

    def finish(self, model: Mapping[str, Tensor]) -> dict[str, float]:
        """Makes `model` the average, or that of the last segment if no valley formed."""
        mean = self.average or self.undecided[len(self.losses) - 1]
        for name, tensor in zip(self.names, mean.tensors, strict=True):
            model[name].detach().copy_(tensor)
        return {"swad_start": mean.start, "swad_end": mean.end}
