"""Conditional DANN (Li et al., 2018): the adversary knows the class, and classes weigh alike."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from workloads.algorithms.dann import DANN


class CDANN(DANN):
    capturable = True

    def make_adversary(self) -> nn.ModuleDict:
        adversary = super().make_adversary()
        adversary["embedding"] = nn.Embedding(self.setup.classes, self.head.in_features)
        return adversary

    def domain_loss(self, features: Tensor, y: Tensor) -> Tensor:
        losses = self.discriminator_losses(features + self.adversary["embedding"](y))
        labels = y.flatten()
        # `bincount` would wait for the device to learn the size of its result.
        counts = labels.new_zeros(self.setup.classes).index_add_(0, labels, torch.ones_like(labels))
        return (losses / counts[labels]).sum() / self.setup.classes
