"""What a trial saves to go on later."""

from __future__ import annotations

import io
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from orchestrator.trial import Trial
from workloads.algorithms.base import Algorithm, Unsaveable
from workloads.swad import Swad

LOSS_STEPS = 10
"""`train_loss` is the mean objective of this many steps, up to the evaluated one."""


@dataclass
class Tally:
    """What the loop carries from step to step, beside the algorithm."""

    losses: deque[Tensor] = field(default_factory=lambda: deque(maxlen=LOSS_STEPS))
    swad: Swad | None = None
    earlier: dict[int, Any] = field(default_factory=dict)
    """By step, the models that a rule would select so far."""


def save(trial: Trial, done: int, algorithm: Algorithm, tally: Tally) -> None:
    try:
        state = algorithm.state_dict()
    except Unsaveable as error:
        trial.warning = f"there are no checkpoints, since {error}"
        # A stop still ends the trial here.
        trial.save(None)
        return
    # Through `torch.save`, since a pickled CUDA tensor cannot be read where there is no GPU.
    content = io.BytesIO()
    torch.save((done, state, list(tally.losses), tally.swad, tally.earlier), content)
    trial.save(content.getvalue())


def restore(trial: Trial, algorithm: Algorithm, tally: Tally) -> int:
    """Returns how many steps are done."""
    content = trial.restore()
    if content is None:
        return 0
    done, state, losses, *newer = torch.load(io.BytesIO(content), "cpu", weights_only=False)
    algorithm.load_state_dict(state)
    tally.losses.extend(loss.to(trial.device) for loss in losses)
    if newer:
        tally.swad, tally.earlier = newer
    return int(done)
