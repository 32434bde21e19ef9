"""First-order meta-learning for domain generalisation (Li et al., 2018).

A perceptron's pairs run side by side through `vmap`, so its forward pass must not branch on values.
The inner step is Adam's, whatever the cell's optimizer.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call, grad_and_value, vmap
from torch.nn.functional import cross_entropy

from workloads.algorithms.base import Algorithm, Effort, running_statistics_held

ADAM_EPSILON = 1e-8

MAX_COPIED_WEIGHTS = 2**22
"""Pairs that run side by side each have a copy of the weights: at most this many numbers in all."""
MIN_SIDE_BY_SIDE = 8
"""With fewer pairs than this, `vmap` costs more than it saves."""

Terms = Iterator[tuple[float, Tensor, Sequence[Tensor]]]
"""The terms of the objective: a factor, a loss, and the loss's gradient."""


class MLDG(Algorithm):
    defaults: ClassVar = {"mldg_beta": 1.0, "meta_test": 2}
    limits: ClassVar = {"mldg_beta": (0, math.inf), "meta_test": (1, math.inf)}
    min_domains = 2
    effort = Effort(passes=2, by_domain=True)
    capturable = True

    def step_draws(self, domains: int, batch: int) -> dict[str, np.ndarray]:
        order = self.rng.permutation(domains)
        tests = min(self.hyper["meta_test"], domains - 1)
        return {"pairs": np.stack([order[:-tests], np.resize(order[-tests:], domains - tests)], 1)}

    def backward(self, x: Tensor, y: Tensor) -> Tensor:
        domains, pairs = len(x), self.device_draws["pairs"]
        network = nn.Sequential(self.body, self.head)
        weights = {name: w for name, w in network.named_parameters() if w.requires_grad}
        together = min(self._room_for_pairs(network, y.shape[1]), len(pairs))
        if together >= MIN_SIDE_BY_SIDE:
            groups = pairs.tensor_split(math.ceil(len(pairs) / together))
            terms = self._side_by_side(network, weights, groups, x, y)
        else:
            terms = self._in_turn(list(weights.values()), pairs, x, y)

        objective = self.head.weight.new_zeros(())
        total = [torch.zeros_like(weight) for weight in weights.values()]
        for factor, loss, gradient in terms:
            objective.add_(loss, alpha=factor / domains)
            torch._foreach_add_(total, list(gradient), alpha=factor / domains)
        for weight, summed in zip(weights.values(), total, strict=True):
            weight.grad = summed
        return objective

    def _in_turn(self, weights: Sequence[Tensor], pairs: Tensor, x: Tensor, y: Tensor) -> Terms:
        """Moves the model's own weights and puts them back, which costs far less than a copy."""

        def loss_and_gradient(domain: Tensor) -> tuple[Tensor, Sequence[Tensor]]:
            loss = self.losses(self.features(x[domain]), y[domain])[0]
            return loss.detach(), torch.autograd.grad(loss, weights, materialize_grads=True)

        values = [weight.detach() for weight in weights]
        start = [value.clone() for value in values]
        for train, test in pairs[..., None]:
            loss, gradient = loss_and_gradient(train)
            yield 1, loss, gradient
            torch._foreach_add_(values, self._first_adam_step(values, gradient))
            with running_statistics_held(self.body):
                loss, gradient = loss_and_gradient(test)
            torch._foreach_copy_(values, start)
            yield self.hyper["mldg_beta"], loss, gradient

    def _side_by_side(
        self,
        network: nn.Module,
        weights: dict[str, nn.Parameter],
        groups: Sequence[Tensor],
        x: Tensor,
        y: Tensor,
    ) -> Terms:
        """Runs each group of pairs as one batched matrix product a layer."""

        def loss_at(values: list[Tensor], images: Tensor, labels: Tensor) -> Tensor:
            named = dict(zip(weights, values, strict=True))
            return cross_entropy(functional_call(network, named, images), labels)

        at_start = vmap(grad_and_value(loss_at), (None, 0, 0), randomness="different")
        at_own = vmap(grad_and_value(loss_at), randomness="different")
        start = [weight.detach() for weight in weights.values()]
        for group in groups:
            train, test = group.T
            gradients, losses = at_start(start, x[train], y[train])
            yield 1, losses.sum(), [gradient.sum(0) for gradient in gradients]
            moved = self._first_adam_step(start, gradients)
            torch._foreach_add_(moved, start)
            gradients, losses = at_own(moved, x[test], y[test])
            yield self.hyper["mldg_beta"], losses.sum(), [gradient.sum(0) for gradient in gradients]

    def _room_for_pairs(self, network: nn.Module, batch: int) -> int:
        """Only for perceptrons: batched convolutions are slow, and batch norm has state."""
        layers = [m for m in network.modules() if [*m.parameters(False), *m.buffers(False)]]
        if self.setup.bf16 or not all(isinstance(layer, nn.Linear) for layer in layers):
            return 1
        room = MAX_COPIED_WEIGHTS // sum(weight.numel() for weight in network.parameters())
        return min(room, self.setup.chunk // batch) if self.setup.chunk else room

    def _first_adam_step(self, values: list[Tensor], gradient: Sequence[Tensor]) -> list[Tensor]:
        """An Adam without history moves by −lr · g / (|g| + ε), whatever its betas."""
        group = self.optimizer.param_groups[0]
        steps = list(gradient)
        if group["weight_decay"]:
            steps = list(torch._foreach_add(steps, values, alpha=group["weight_decay"]))
        sizes = torch._foreach_abs(steps)
        torch._foreach_add_(sizes, ADAM_EPSILON)
        for step, size in zip(steps, sizes, strict=True):
            torch.div(step, size, out=size).mul_(-group["lr"])
        return list(sizes)
