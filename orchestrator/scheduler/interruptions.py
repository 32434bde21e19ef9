"""What it counts as when an attempt is stopped or loses its node."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable

from orchestrator.scheduler.cluster.connection import NodeProvider
from orchestrator.scheduler.messages import Assignment, Ending, Outcome, TrialSpec
from orchestrator.scheduler.pool import NODE_LOST, WorkerHandle
from orchestrator.words import duration

log = logging.getLogger(__name__)


def weigh_stop(
    slot: WorkerHandle, spec: TrialSpec, outcome: Outcome, grace: float, *, cancelled: bool
) -> None:
    """Amends the outcome, and names a trial that missed its checkpoint."""
    if cancelled:
        outcome.cause = "cancelled"
    elif outcome.missed_checkpoint and slot.can_checkpoint:
        advice = ""
        if slot.overdue:
            outcome.cause = f"it did not save within {duration(grace)}"
            advice = " If it does save checkpoints, raise `grace`."
        log.warning(
            f"Trial {spec.trial[:8]} ({spec.label}) missed its checkpoint: {outcome.cause}. "
            f"What it did since its last one is lost.{advice}"
        )
    # A trial that gets a SIGTERM in every attempt and never saves must not run for ever.
    free = slot.asked_to_stop or outcome.saved
    outcome.ending = Ending.STOPPED if free else Ending.LOST


def weigh_loss(
    slot: WorkerHandle,
    outcome: Outcome,
    provider: NodeProvider | None,
    attempt: Assignment,
    next_attempt: Callable[[], Assignment],
) -> bool:
    """Fails a trial that got nowhere in a whole Slurm job.

    Returns whether the trial may have taken its node down, for `Policy.settle`.
    """
    assert slot.info is not None
    life = provider and provider.whole_life(slot.info.node)
    had_it_all = life and time.monotonic() - slot.since >= 0.9 * life
    # Under Slurm a trial that runs out of memory dies alone.
    suspect = provider is None and outcome.cause == NODE_LOST and not slot.stopping
    if not (had_it_all or suspect):
        return False
    following = next_attempt()
    if following.restore != attempt.restore:
        return False
    if had_it_all and following.folder is not None:
        # It may have saved there, so this only counts as a lost node does.
        outcome.ending = Ending.LOST
    elif had_it_all:
        outcome.ending = Ending.TIMEOUT
        outcome.cause = outcome.site = (
            "it ran until its Slurm job's time limit and saved no checkpoint. Raise `time` in "
            "--slurm, or have it save one"
        )
    return suspect
