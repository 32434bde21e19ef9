"""Domain-adversarial training (Ganin et al., 2016), in alternating steps."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from workloads.algorithms.base import Algorithm, Effort, Setup


class DANN(Algorithm):
    defaults: ClassVar = {"dann_lambda": 1.0, "dann_steps": 1}
    limits: ClassVar = {"dann_lambda": (0, math.inf), "dann_steps": (1, math.inf)}
    min_domains = 2
    effort = Effort(passes=0.67)
    capturable = True
    width: ClassVar[int] = 256

    def __init__(self, setup: Setup, **hyper: Any) -> None:
        super().__init__(setup, **hyper)
        self.adversary = self.build(self.make_adversary)
        self.add_optimizer(self.adversary.parameters())
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                if "betas" in group:
                    group["betas"] = (0.5, 0.9)

    def make_adversary(self) -> nn.ModuleDict:
        discriminator = nn.Sequential(
            nn.Linear(self.head.in_features, self.width),
            nn.ReLU(inplace=True),
            nn.Linear(self.width, self.width),
            nn.ReLU(inplace=True),
            nn.Linear(self.width, self.setup.domains),
        )
        return nn.ModuleDict({"discriminator": discriminator})

    def step_phase(self) -> bool:
        """Whether it is the adversary's turn."""
        steps: int = self.hyper["dann_steps"]
        return (self.updates + 1) % (1 + steps) < steps

    def backward(self, x: Tensor, y: Tensor) -> Tensor:
        adversarys_turn = self.step_phase()
        self.adversary.requires_grad_(adversarys_turn)
        with torch.set_grad_enabled(not adversarys_turn):
            features = self.features(x)
        objective = self.domain_loss(features, y)
        if not adversarys_turn:
            objective = self.losses(features, y).mean() - self.hyper["dann_lambda"] * objective
        objective.backward()
        return objective

    def domain_loss(self, features: Tensor, y: Tensor) -> Tensor:
        return self.discriminator_losses(features).mean()

    def discriminator_losses(self, inputs: Tensor) -> Tensor:
        """[E, batch, d] -> the cross-entropy of each image's domain, [E · batch]."""
        domains, batch, _ = inputs.shape
        domain = torch.arange(domains * batch, device=inputs.device) // batch
        logits = self.adversary["discriminator"](inputs.flatten(0, 1))
        return cross_entropy(logits, domain, reduction="none")
