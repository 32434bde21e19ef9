"""Empirical risk minimisation: the mean loss over all source images."""

from __future__ import annotations

from typing import final

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from workloads.algorithms.base import Algorithm


@final
class ERM(Algorithm):
    capturable = True

    def backward(self, x: Tensor, y: Tensor) -> Tensor:
        # The loss is a sum over images, so a chunk's gradient needs no second forward pass.
        size = self.setup.chunk or y.numel()
        shares = []
        for images, labels in zip(
            x.flatten(0, 1).split(size), y.flatten().split(size), strict=True
        ):
            logits = self.head(self.encode(images))
            share = cross_entropy(logits, labels, reduction="sum") / y.numel()
            share.backward()
            shares.append(share.detach())
        return torch.stack(shares).sum()
