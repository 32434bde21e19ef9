"""Mixup between domains (Yan et al., 2020): each is blended with the next in a shuffled ring."""

from __future__ import annotations

import math
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from workloads.algorithms.base import Algorithm


class Mixup(Algorithm):
    defaults: ClassVar = {"mixup_alpha": 0.2}
    limits: ClassVar = {"mixup_alpha": (1e-6, math.inf)}
    min_domains = 2
    capturable = True

    def step_draws(self, domains: int, batch: int) -> dict[str, np.ndarray]:
        alpha = self.hyper["mixup_alpha"]
        ring = self.rng.permutation(domains)
        shares = self.rng.beta(alpha, alpha, domains)
        # Listing the pairs by their first domain spares a copy of x.
        place = np.argsort(ring)
        return {"second": np.roll(ring, -1)[place], "share": shares[place]}

    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        second, share = self.device_draws["second"], self.device_draws["share"]
        weight = share.to(x.dtype).view(-1, *[1] * (x.dim() - 1))
        mixed = torch.index_select(x, 0, second, out=torch.empty_like(x)).lerp_(x, weight)
        features = self.features(mixed)
        losses = torch.lerp(self.losses(features, y[second]), self.losses(features, y), share)
        return losses.mean()
