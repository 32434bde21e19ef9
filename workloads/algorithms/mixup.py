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

    _mixed: Tensor | None = None
    """Kept between steps: at large E, fresh pages for it would cost more than the mixing."""

    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        alpha = self.hyper["mixup_alpha"]
        ring = self.rng.permutation(len(x))
        shares = self.rng.beta(alpha, alpha, len(x))
        # Listing the pairs by their first domain spares a copy of x.
        place = np.argsort(ring)
        second = self.to_device(np.roll(ring, -1)[place])
        share = self.to_device(shares[place])

        weight = share.to(x.dtype).view(-1, *[1] * (x.dim() - 1))
        if self._mixed is None or self._mixed.shape != x.shape:
            self._mixed = torch.empty_like(x)
        torch.index_select(x, 0, second, out=self._mixed).lerp_(x, weight)
        features = self.features(self._mixed)
        losses = torch.lerp(self.losses(features, y[second]), self.losses(features, y), share)
        return losses.mean()
