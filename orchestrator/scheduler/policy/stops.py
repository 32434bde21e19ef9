"""How a busy worker is stopped, and what its attempt then counts as.

    RUNNING --ask--> ASKED --hear--> STOPPING      A worker that gets SIGTERM hears without being
       |               |                |          asked. It can return an outcome in any of these
       +---------------+----------------+--> DEAD  phases, and is killed at the phase's deadline.

`classify` is the only place that decides whether an attempt failed, was stopped or was lost.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto

from orchestrator.grid.file.spec import Execution
from orchestrator.scheduler.messages import Ending
from orchestrator.words import duration

FROZEN_SECONDS = 30
"""A worker enforces `timeout` itself. One that is this much later is frozen, and is killed."""
DELIVERY_SECONDS = 10
"""How long a request to stop may take to reach the worker's node, apart from `grace`."""
EXAMINATION_SECONDS = 30
"""A node that takes longer to say why its worker died counts as lost."""

NODE_LOST = "its node was lost"
UNREACHABLE = "its worker was frozen or cut off for too long, and was ended"
GOT_SIGTERM = "its worker received SIGTERM"
FILLED_JOB = (
    "it ran until its Slurm job's time limit and saved no checkpoint. Raise `time` in --slurm, or "
    "have it save one"
)


class Phase(Enum):
    RUNNING = auto()
    ASKED = auto()
    """The request to stop is on its way."""
    STOPPING = auto()
    """The trial has `grace` to finish or to save a checkpoint."""
    DEAD = auto()
    """Its node is being asked for the cause, the output and the metrics."""


class StopReason(Enum):
    """Why the driver asks a worker to stop."""

    RUN_STOPPED = auto()
    CANCELLED = auto()
    NODE_ENDING = auto()


class StopState:
    """A busy worker's phase, and the time at which the driver stops waiting in it."""

    def __init__(self, execution: Execution, now: float) -> None:
        self.phase = Phase.RUNNING
        self.deadline = now + (execution.timeout or math.inf) + execution.grace + FROZEN_SECONDS
        self.reason: StopReason | None = None
        self.killed_in: Phase | None = None
        """The phase whose deadline the worker missed."""
        self._grace = execution.grace

    def ask(self, reason: StopReason, now: float) -> None:
        self.reason = reason
        if self.phase is Phase.RUNNING:
            self.phase, self.deadline = Phase.ASKED, now + DELIVERY_SECONDS + self._grace

    def hear(self, now: float) -> None:
        """The request has arrived, or the worker has had a SIGTERM of its own."""
        if self.phase in (Phase.RUNNING, Phase.ASKED):
            self.phase, self.deadline = Phase.STOPPING, now + self._grace

    def send_results(self, now: float) -> None:
        """The workload has returned, so `timeout` does not count the upload of its files."""
        if self.phase is Phase.RUNNING:
            self.deadline = max(self.deadline, now + FROZEN_SECONDS)

    def die(self, now: float, *, overdue: bool) -> None:
        if overdue:
            self.killed_in = self.phase
        self.phase, self.deadline = Phase.DEAD, now + EXAMINATION_SECONDS


@dataclass(frozen=True)
class AttemptFacts:
    """All that is known of an attempt that ended without a result."""

    ending: Ending
    """What the worker reported, or what its node found after its death."""
    reason: StopReason | None = None
    signalled: bool = False
    """The worker itself got SIGTERM."""
    killed_in: Phase | None = None
    node_gone: bool = False
    unreachable: bool = False
    """Ray lost touch with the worker, whose node then found it alive and ended it."""
    uses_checkpoints: bool = False
    saved: bool = False
    """The attempt left a checkpoint to go on from."""
    has_folder: bool = False
    """The trial has a folder to go on in, which may hold a checkpoint."""
    in_slurm_job: bool = False
    filled_job: bool = False
    """It had nearly all the time of a Slurm job that has reached its limit."""


@dataclass(frozen=True)
class Verdict:
    """What an attempt counts as. `Policy.settle` then decides whether the trial runs again."""

    ending: Ending
    cause: str | None = None
    """None where the cause that the worker or its node gave stands."""
    missed_checkpoint: bool = False
    took_node: bool = False
    """The trial may have brought its node down, as one does that fills a container's memory."""


def classify(seen: AttemptFacts, execution: Execution) -> Verdict:
    """A stop is free, a loss counts toward a generous limit, and the rest use up `retries`."""
    if seen.reason is StopReason.CANCELLED:
        return Verdict(Ending.STOPPED, "cancelled")

    out_of_grace = seen.killed_in in (Phase.ASKED, Phase.STOPPING)
    obeyed = seen.ending is Ending.STOPPED
    interrupted = seen.reason is not None or seen.signalled or out_of_grace or obeyed
    missed = interrupted and seen.uses_checkpoints and not obeyed

    cause = None
    if out_of_grace and seen.uses_checkpoints:
        cause = f"it did not save within {duration(execution.grace)}"
    elif out_of_grace:
        cause = "stopped"
    elif seen.signalled and seen.ending in (Ending.STOPPED, Ending.CRASH):
        cause = GOT_SIGTERM
    elif seen.unreachable:
        cause = UNREACHABLE

    got_nowhere = seen.filled_job and not seen.saved and seen.reason is not StopReason.RUN_STOPPED
    if got_nowhere and (interrupted or seen.node_gone):
        if seen.has_folder:
            return Verdict(Ending.LOST, cause, missed)
        return Verdict(Ending.TIMEOUT, FILLED_JOB, missed)
    if interrupted:
        # A trial that gets a SIGTERM in every attempt and never saves must not run for ever.
        free = seen.reason is not None or seen.saved
        return Verdict(Ending.STOPPED if free else Ending.LOST, cause, missed)
    if seen.node_gone:
        # Under Slurm a trial that runs out of memory dies alone.
        return Verdict(Ending.LOST, took_node=not (seen.saved or seen.in_slurm_job))
    if seen.unreachable:
        return Verdict(Ending.LOST, cause)
    if seen.killed_in is Phase.RUNNING:
        return Verdict(Ending.TIMEOUT, f"timed out after {execution.timeout:g} s")
    return Verdict(seen.ending)
