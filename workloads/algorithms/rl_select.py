"""Learns by REINFORCE to keep the images whose features lie far apart (Zhang et al., 2023).

A policy network scores each image, and Gumbel top-k samples by those scores without replacement.
After each epoch the policy takes one Adam step. A reward is measured against the mean of other
draws from the same batch. The paper gives none of the constants below, so they are our choices.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from workloads.algorithms.base import Setup
from workloads.algorithms.random_select import RandomSelect, dispersion, shuffled

WIDTH = 64
POLICY_LR = 0.02
DISCOUNT = 0.5
BASELINE_DRAWS = 3
MAX_SCORE = 4.0
"""Bounded scores leave every image a chance, so that the policy goes on exploring."""


class RLSelect(RandomSelect):
    capturable = True
    shuffles = 1 + BASELINE_DRAWS

    trace: Tensor
    """The discounted sum of the gradients of the episode's log-probabilities."""
    ascent: Tensor
    """Σ advantage · trace, which equals Σ discounted return · gradient and stores no step."""

    def __init__(self, setup: Setup, **hyper: Any) -> None:
        super().__init__(setup, **hyper)
        self.policy = self.build(self._make_policy)
        # Not one of `optimizers`: it steps once an episode, and follows no schedule.
        self.policy_optimizer = torch.optim.Adam(self.policy.parameters(), POLICY_LR, maximize=True)
        for name in ("trace", "ascent"):
            self.register_buffer(
                name, torch.zeros_like(parameters_to_vector(self.policy.parameters()))
            )

    def _make_policy(self) -> nn.Sequential:
        score = nn.Linear(WIDTH, 1, bias=False)
        # It starts as `random_select`.
        nn.init.zeros_(score.weight)
        return nn.Sequential(nn.Linear(self.head.in_features, WIDTH), nn.ReLU(), score)

    def scores(self, features: Tensor) -> Tensor:
        # Features drift and grow as the model trains. An image's place among the others does less.
        centred = features - features.mean(0)
        scores = self.policy(centred / (centred.square().mean().sqrt() + 1e-8))[:, 0]
        return MAX_SCORE * torch.tanh((scores - scores.mean()) / MAX_SCORE)

    def learn(self, features: Tensor, scores: Tensor, order: Tensor, reward: Tensor) -> None:
        count = self.count(len(order))
        others = shuffled(scores, self.device_draws["noise"][1:])[:, :count]
        baseline = torch.stack([dispersion(features[other]) for other in others]).mean()
        # Each draw is a softmax over the images that were still left.
        drawn = scores[order]
        log_probability = (drawn - drawn.flip(0).logcumsumexp(0).flip(0))[:count].sum()
        gradient = torch.autograd.grad(log_probability, list(self.policy.parameters()))
        self.trace.mul_(DISCOUNT).add_(parameters_to_vector(gradient))
        self.ascent.addcmul_(self.trace, (reward - baseline) / (baseline + 1e-8))

    def end_episode(self) -> None:
        super().end_episode()
        weights = list(self.policy.parameters())
        parts = self.ascent.split([weight.numel() for weight in weights])
        for weight, part in zip(weights, parts, strict=True):
            weight.grad = part.view_as(weight)
        self.policy_optimizer.step()
        self.policy_optimizer.zero_grad()
        self.trace.zero_()
        self.ascent.zero_()

    def get_extra_state(self) -> dict[str, Any]:
        return {**super().get_extra_state(), "policy": self.policy_optimizer.state_dict()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        self.policy_optimizer.load_state_dict(state["policy"])
