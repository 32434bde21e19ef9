"""What an attempt without a result counts as, and how long a stop waits."""

import itertools

import pytest

from orchestrator.grid.file.spec import Execution
from orchestrator.scheduler.messages import Ending
from orchestrator.scheduler.policy import stops
from orchestrator.scheduler.policy.stops import (
    FILLED_JOB,
    GOT_SIGTERM,
    AttemptFacts,
    Phase,
    StopReason,
    StopState,
    Verdict,
    classify,
)

EXECUTION = Execution(timeout=100, grace=5)
ERROR, CRASH, LOST, STOPPED = Ending.ERROR, Ending.CRASH, Ending.LOST, Ending.STOPPED
TIMEOUT, MEMORY = Ending.TIMEOUT, Ending.HOST_MEMORY
TOO_SLOW = "it did not save within 5 s"

FACTS = {
    "stop": {"reason": StopReason.RUN_STOPPED},
    "cancel": {"reason": StopReason.CANCELLED},
    "drain": {"reason": StopReason.NODE_ENDING},
    "sigterm": {"signalled": True},
    "frozen": {"killed_in": Phase.RUNNING},
    "unheard": {"killed_in": Phase.ASKED},
    "late": {"killed_in": Phase.STOPPING},
    "gone": {"node_gone": True},
    "unreachable": {"unreachable": True},
    "checkpoints": {"uses_checkpoints": True},
    "saved": {"saved": True},
    "folder": {"has_folder": True},
    "slurm": {"in_slurm_job": True},
    "filled": {"filled_job": True},
}


@pytest.mark.parametrize(
    ("ending", "facts", "verdict"),
    [
        # A trial's own failures.
        (ERROR, "", Verdict(ERROR)),
        (CRASH, "checkpoints saved", Verdict(CRASH)),
        (MEMORY, "slurm", Verdict(MEMORY)),
        (TIMEOUT, "", Verdict(TIMEOUT)),
        (ERROR, "slurm filled", Verdict(ERROR)),
        (CRASH, "frozen", Verdict(TIMEOUT, "timed out after 100 s")),
        # A stop that the driver asked for is free, however the trial took it.
        (STOPPED, "stop checkpoints saved", Verdict(STOPPED)),
        (STOPPED, "drain checkpoints", Verdict(STOPPED)),
        (CRASH, "stop late", Verdict(STOPPED, "stopped")),
        (LOST, "stop late gone", Verdict(STOPPED, "stopped")),
        (CRASH, "stop unheard", Verdict(STOPPED, "stopped")),
        (CRASH, "stop late checkpoints", Verdict(STOPPED, TOO_SLOW, missed_checkpoint=True)),
        (ERROR, "stop checkpoints", Verdict(STOPPED, missed_checkpoint=True)),
        (LOST, "drain gone checkpoints", Verdict(STOPPED, missed_checkpoint=True)),
        (STOPPED, "cancel checkpoints saved", Verdict(STOPPED, "cancelled")),
        (CRASH, "cancel late checkpoints", Verdict(STOPPED, "cancelled")),
        # A worker's own SIGTERM is free only if the trial saved.
        (STOPPED, "sigterm checkpoints saved", Verdict(STOPPED, GOT_SIGTERM)),
        (STOPPED, "sigterm checkpoints", Verdict(LOST, GOT_SIGTERM)),
        (CRASH, "sigterm", Verdict(LOST, GOT_SIGTERM)),
        (CRASH, "sigterm stop", Verdict(STOPPED, GOT_SIGTERM)),
        (ERROR, "sigterm checkpoints", Verdict(LOST, missed_checkpoint=True)),
        (CRASH, "sigterm late checkpoints", Verdict(LOST, TOO_SLOW, missed_checkpoint=True)),
        # A worker that was suspended or cut off has not failed.
        (CRASH, "unreachable checkpoints", Verdict(LOST, stops.UNREACHABLE)),
        (CRASH, "unreachable stop", Verdict(STOPPED, stops.UNREACHABLE)),
        # A node that dies.
        (LOST, "gone", Verdict(LOST, took_node=True)),
        (LOST, "gone saved", Verdict(LOST)),
        (LOST, "gone slurm", Verdict(LOST)),
        # A trial that gets nowhere in a whole Slurm job would do so in the next one too.
        (CRASH, "drain late slurm filled", Verdict(TIMEOUT, FILLED_JOB)),
        (LOST, "gone slurm filled", Verdict(TIMEOUT, FILLED_JOB)),
        (STOPPED, "drain slurm filled folder", Verdict(LOST)),
        (STOPPED, "drain slurm filled saved", Verdict(STOPPED)),
        (CRASH, "stop late slurm filled", Verdict(STOPPED, "stopped")),
    ],
)
def test_what_an_attempt_counts_as(ending, facts, verdict):
    fields = {name: value for fact in facts.split() for name, value in FACTS[fact].items()}
    assert classify(AttemptFacts(ending, **fields), EXECUTION) == verdict


def test_stopping_a_run_or_cancelling_a_trial_never_fails_it():
    flags = itertools.product([False, True], repeat=6)
    failures = set(Ending) - {Ending.DONE}
    reasons = [StopReason.RUN_STOPPED, StopReason.CANCELLED]
    for ending, reason, signalled, killed_in, others in itertools.product(
        failures, reasons, [False, True], [None, *Phase], flags
    ):
        verdict = classify(AttemptFacts(ending, reason, signalled, killed_in, *others), EXECUTION)
        assert (verdict.ending, verdict.took_node) == (STOPPED, False)


def test_grace_runs_from_when_the_trial_hears_and_nothing_prolongs_it():
    state = StopState(EXECUTION, now=0)
    state.ask(StopReason.RUN_STOPPED, now=10)
    assert state.deadline == 10 + stops.DELIVERY_SECONDS + 5
    state.hear(now=12)
    state.ask(StopReason.RUN_STOPPED, now=13)
    state.hear(now=14)
    state.send_results(now=15)
    assert (state.phase, state.deadline) == (Phase.STOPPING, 17)


def test_a_stop_does_not_shorten_the_wait_for_a_dead_workers_output():
    state = StopState(EXECUTION, now=0)
    state.hear(now=1)
    state.die(now=7, overdue=True)
    state.ask(StopReason.RUN_STOPPED, now=8)
    state.hear(now=8)
    assert (state.phase, state.killed_in) == (Phase.DEAD, Phase.STOPPING)
    assert state.deadline == 7 + stops.EXAMINATION_SECONDS
