"""Invariant risk minimisation (Arjovsky et al., 2019), with the unbiased penalty of IRMv1."""

from __future__ import annotations

import math
from typing import ClassVar

from torch import Tensor

from workloads.algorithms.base import Algorithm


class IRM(Algorithm):
    defaults: ClassVar = {"irm_lambda": 100.0, "irm_anneal": 500}
    limits: ClassVar = {"irm_lambda": (0, math.inf), "irm_anneal": (0, math.inf)}
    min_domains = 2
    min_batch = 2
    capturable = True

    def step_phase(self) -> bool:
        """Whether the penalty has its full weight."""
        return bool(self.updates >= self.hyper["irm_anneal"])

    def before_update(self) -> None:
        if self.updates == self.hyper["irm_anneal"]:
            # The gradient's scale is about to jump, and Adam's old moments would overshoot.
            for state in self.optimizer.state.values():
                for value in state.values():
                    value.zero_()

    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        weight: float = self.hyper["irm_lambda"] if self.step_phase() else 1.0
        features = self.features(x)
        return self.losses(features, y).mean() + weight * penalty(self.head(features), y)


def penalty(logits: Tensor, y: Tensor) -> Tensor:
    """For logits [E, batch, classes]."""
    # d/ds of the cross-entropy of s · logits, at s = 1.
    slopes = (logits.softmax(2) * logits).sum(2) - logits.gather(2, y[..., None])[..., 0]
    return (slopes[:, ::2].mean(1) * slopes[:, 1::2].mean(1)).mean()
