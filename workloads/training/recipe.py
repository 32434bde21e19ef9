"""How a trial trains: its length, batches, optimizer and learning rate."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

MOMENTUM = 0.9


def count_steps(
    images: int, per_step: int, steps: int | None, epochs: int | None
) -> tuple[int, int]:
    """The steps of an epoch, and of the trial, which ends at the first of its limits."""
    per_epoch = math.ceil(images / per_step)
    limits = (steps, epochs and epochs * per_epoch)
    return per_epoch, min(limit for limit in limits if limit)


def step_shape(sources: int, batch: int, pooled: bool) -> tuple[int, int]:
    """How many domains an algorithm sees in a step, and how many images of each."""
    return (1, sources * batch) if pooled else (sources, batch)


@dataclass(frozen=True)
class Recipe:
    """Methods take the number of steps that are done."""

    steps: int
    steps_per_epoch: int
    eval_every: int
    head_steps: int
    pooled: bool
    domains: int
    """How many batches a step has. Pooled sources count as one domain."""
    batch: int
    augment: str
    optimizer: str
    lr: float
    weight_decay: float
    schedule: str

    @classmethod
    def of(cls, params: Mapping[str, Any], sizes: list[int]) -> Recipe:
        """From resolved parameters, and the number of training images in each source."""
        per_epoch, steps = count_steps(
            sum(sizes), len(sizes) * params["batch"], params.get("steps"), params.get("epochs")
        )
        pooled = params.get("mix") == "pooled"
        domains, batch = step_shape(len(sizes), params["batch"], pooled)
        return cls(
            steps=steps,
            steps_per_epoch=per_epoch,
            eval_every=params.get("eval_every", steps),
            head_steps=round(params["head_only"] * steps),
            pooled=pooled,
            domains=domains,
            batch=batch,
            augment=params["augment"],
            optimizer=params["optimizer"],
            lr=params["lr"],
            weight_decay=params["weight_decay"],
            schedule=params["schedule"],
        )

    def lr_after(self, done: int) -> float:
        if self.schedule == "constant":
            return self.lr
        return self.lr * (1 + math.cos(math.pi * done / self.steps)) / 2

    def evaluates_after(self, done: int) -> bool:
        return done % self.eval_every == 0 or done == self.steps

    def make_optimizer(self, weights: list[nn.Parameter], *, fused: bool) -> torch.optim.Optimizer:
        # None leaves the choice to torch, where False would force its slowest path.
        shared: dict[str, Any] = {"weight_decay": self.weight_decay, "fused": fused or None}
        if self.optimizer != "sgd":
            kind = torch.optim.AdamW if self.optimizer == "adamw" else torch.optim.Adam
            return kind(weights, self.lr, **shared)
        return SGD(weights, self.lr, MOMENTUM, nesterov=True, **shared)


class SGD(torch.optim.SGD):
    """Fused SGD fails if only some weights have a momentum, as when `head_only` ends."""

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight not in self.state:
                    self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return super().step(closure)
