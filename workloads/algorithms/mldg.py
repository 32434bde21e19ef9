"""First-order meta-learning for domain generalisation (Li et al., 2018)."""

from __future__ import annotations

import math
from itertools import cycle
from typing import ClassVar

import torch
from torch import Tensor

from workloads.algorithms.base import Algorithm, running_statistics_held

ADAM_EPSILON = 1e-8


class MLDG(Algorithm):
    defaults: ClassVar = {"mldg_beta": 1.0, "meta_test": 2}
    limits: ClassVar = {"mldg_beta": (0, math.inf), "meta_test": (1, math.inf)}
    min_domains = 2

    def backward(self, x: Tensor, y: Tensor) -> Tensor:
        domains, beta = len(x), self.hyper["mldg_beta"]
        order = self.rng.permutation(domains).tolist()
        tests = min(self.hyper["meta_test"], domains - 1)
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        values = [weight.detach() for weight in weights]
        start = [value.clone() for value in values]
        total = [torch.zeros_like(value) for value in values]
        objectives = []

        def loss_and_gradient(domain: int) -> tuple[Tensor, list[Tensor]]:
            loss = self.losses(self.features(x[domain, None]), y[domain, None])[0]
            return loss.detach(), list(torch.autograd.grad(loss, weights, materialize_grads=True))

        # The inner step moves the model's own weights and puts them back, which costs far less
        # than a copy of the model for each pair.
        for train, test in zip(order[:-tests], cycle(order[-tests:])):
            train_loss, gradient = loss_and_gradient(train)
            torch._foreach_add_(total, gradient)
            self._first_adam_step(values, gradient)
            with running_statistics_held(self.body):
                test_loss, gradient = loss_and_gradient(test)
            torch._foreach_add_(total, gradient, alpha=beta)
            torch._foreach_copy_(values, start)
            objectives.append(train_loss.add(test_loss, alpha=beta))

        for weight, summed in zip(weights, total, strict=True):
            weight.grad = summed.div_(domains)
        return torch.stack(objectives).sum() / domains

    def _first_adam_step(self, values: list[Tensor], gradient: list[Tensor]) -> None:
        """An Adam without history moves by lr · g / (|g| + ε), whatever its betas."""
        group = self.optimizer.param_groups[0]
        if group["weight_decay"]:
            gradient = list(torch._foreach_add(gradient, values, alpha=group["weight_decay"]))
        sizes = torch._foreach_abs(gradient)
        torch._foreach_add_(sizes, ADAM_EPSILON)
        steps = torch._foreach_div(gradient, sizes)
        torch._foreach_mul_(steps, group["lr"])
        torch._foreach_sub_(values, steps)
