"""What a trial saves to go on later, and what it keeps once it is done."""

from __future__ import annotations

import io
from collections import deque
from typing import Any, TypedDict

import torch
from torch import Tensor

from orchestrator.trial import Trial
from workloads.algorithms import Algorithm
from workloads.training.network import State


class Kept(TypedDict):
    """Part of the store's format under `keep_models`, so it holds only plain types and tensors."""

    weights: dict[str, State]
    metrics: dict[str, float]
    """Those of the last step that do not depend on the target."""
    points: dict[str, list[Any]]


def save(trial: Trial, done: int, algorithm: Algorithm, losses: deque[Tensor]) -> None:
    # Through `torch.save`, since a pickled CUDA tensor cannot be read where there is no GPU.
    content = io.BytesIO()
    torch.save((done, algorithm.state_dict(), list(losses)), content)
    trial.save(content.getvalue())


def restore(trial: Trial, algorithm: Algorithm, losses: deque[Tensor]) -> int:
    """Returns how many steps are done."""
    content = trial.restore()
    if content is None:
        return 0
    done, state, saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=False)
    algorithm.load_state_dict(state)
    losses.extend(loss.to(trial.device) for loss in saved)
    return int(done)
