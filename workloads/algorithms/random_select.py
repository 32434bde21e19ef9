"""Trains on a random share of each step's images: the control for `rl_select`."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from workloads.algorithms.base import Algorithm, Effort, Setup, running_statistics_held
from workloads.streams import stream

DISTANCE_ROWS = 1024
"""Rows of the distance matrix that are held at once."""


class RandomSelect(Algorithm):
    """Samples by score without replacement. Here all scores are equal."""

    defaults: ClassVar = {"keep": 0.5}
    limits: ClassVar = {"keep": (0.001, 1)}
    min_batch = 2
    effort = Effort(passes=0.83, pair=0.003)
    capturable = True
    shuffles: ClassVar[int] = 1
    """How many orders a step draws. The first is the one that it trains on."""

    rewards: Tensor
    """The episode's rewards so far, summed: on the features as they are, and at unit length."""

    def __init__(self, setup: Setup, **hyper: Any) -> None:
        super().__init__(setup, **hyper)
        self.register_buffer("rewards", self.head.weight.new_zeros(2))

    def scores(self, features: Tensor) -> Tensor:
        return features.new_zeros(len(features))

    def learn(self, features: Tensor, scores: Tensor, order: Tensor, reward: Tensor) -> None:
        """Sees each step's choice: the first images of `order` were kept, and earned `reward`."""

    def end_episode(self) -> None:
        means = self.rewards / self.setup.steps_per_epoch
        self.metrics = {"reward": means[0], "unit_reward": means[1]}
        self.rewards.zero_()

    def step_draws(self, domains: int, batch: int) -> dict[str, np.ndarray]:
        return {"noise": self.rng.gumbel(size=(self.shuffles, domains * batch))}

    def after_update(self) -> None:
        if self.updates % self.setup.steps_per_epoch == 0:
            self.end_episode()

    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        # Rewards come from this pass over all images, since batch norm over the kept ones alone
        # would scale their dispersion away.
        with torch.no_grad(), running_statistics_held(self.body):
            features = self.features(x).flatten(0, 1)
        scores = self.scores(features)
        order = shuffled(scores, self.device_draws["noise"][0])
        kept = order[: self.count(len(order))]
        reward = dispersion(features[kept])
        self.rewards += torch.stack([reward, dispersion(normalize(features[kept]))])
        self.learn(features, scores, order, reward)
        images, labels = x.flatten(0, 1)[kept], y.flatten()[kept]
        return self.losses(self.features(images[None]), labels[None])[0]

    def kept(self, features: Tensor) -> Tensor:
        # A stream of its own, so that drawing a figure does not change the training.
        noise = self.to_device(stream(self.setup.seed, "kept").gumbel(size=len(features)))
        order = shuffled(self.scores(features.to(self.head.weight)), noise)
        return order[: self.count(len(order))].to(features.device)

    def count(self, images: int) -> int:
        """How many to keep. The reward needs a pair."""
        return max(2, round(images * float(self.hyper["keep"])))


def shuffled(scores: Tensor, noise: Tensor) -> Tensor:
    """The order of draws from softmax(scores) without replacement, for each row of Gumbel noise."""
    return (scores.detach() + noise).argsort(descending=True)


def dispersion(features: Tensor) -> Tensor:
    """The mean Euclidean distance over all pairs of rows."""
    centred = features - features.mean(0)
    sums = [torch.cdist(rows, centred).sum() for rows in centred.split(DISTANCE_ROWS)]
    return torch.stack(sums).sum() / (len(features) * (len(features) - 1))
