"""The objective of the algorithms that penalise differences between the domains' features."""

from __future__ import annotations

import math
from typing import ClassVar

from torch import Tensor

from workloads.algorithms.base import Algorithm


class Alignment(Algorithm):
    defaults: ClassVar = {"mmd_gamma": 1.0}
    limits: ClassVar = {"mmd_gamma": (0, math.inf)}
    min_domains = 2

    @staticmethod
    def penalty(features: Tensor) -> Tensor:
        """The mean over pairs of domains, for features [E, batch, d]."""
        raise NotImplementedError

    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        gamma: float = self.hyper["mmd_gamma"]
        features = self.features(x)
        return self.losses(features, y).mean() + gamma * self.penalty(features)
