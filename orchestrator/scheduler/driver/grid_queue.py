"""One grid's part of a run: its trials that wait or run, and what becomes of their outcomes."""

from __future__ import annotations

import functools
import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.scheduler.driver.lane import Lane
from orchestrator.scheduler.driver.live_feed import LiveFeed
from orchestrator.scheduler.driver.pool import Pool, WorkerHandle
from orchestrator.scheduler.driver.recorder import Recorder
from orchestrator.scheduler.driver.worker_scaler import WorkerScaler
from orchestrator.scheduler.messages import Ending, News, Outcome, Ready, TrialSpec
from orchestrator.scheduler.policy.forecast import Forecast
from orchestrator.scheduler.policy.stops import AttemptFacts, classify
from orchestrator.scheduler.worker.config import WorkerConfig
from orchestrator.store.artifacts.reusable import Usable

log = logging.getLogger(__name__)

WHOLE_JOB = 0.9
"""A trial that ran for this share of a Slurm job's time has had all that a job can give it."""
WARM_UP_SECONDS = 30
"""A worker's first trial says little about the others if it is shorter than this."""


@dataclass(eq=False)
class GridQueue:
    """The driver gives it idle workers and their outcomes, and a plan gives it its trials."""

    stage: int
    config: WorkerConfig
    snapshot: Snapshot
    recorder: Recorder
    live: LiveFeed
    pool: Pool
    scaler: WorkerScaler
    given_up: set[str]
    """It adds the trials that have failed for good."""
    clear_to_begin: Callable[[list[TrialSpec]], list[TrialSpec] | None] = field(init=False)
    """Which of these no other run has. None: begin nothing yet."""
    on_done: Callable[[str, float], None] = field(init=False)

    def __post_init__(self) -> None:
        self.halt: Outcome | None = None
        """Set once a lane's first trials have all failed in this way."""
        self.ended = self.prerequisites_ended = 0
        """How many trials are done or have failed for good."""
        self.blocked = 0
        self._lanes: dict[str | None, Lane] = {}
        self._aside: list[tuple[Lane, TrialSpec]] = []
        self._say = functools.cache(log.warning)
        self._failure_sites: set[str] = set()

    @property
    def unfinished(self) -> int:
        return sum(lane.policy.unfinished for lane in self._lanes.values())

    def capacity(self, limits: str | None) -> int:
        """How many trials with this value in the column `limits` can run at once."""
        return self.scaler.capacity(self._lane(limits))

    def running(self) -> dict[str, TrialSpec]:
        return {spec.trial: spec for worker in self._busy() for spec, _ in worker.batch}

    def set_aside(self) -> set[str]:
        """The trials that were left to another run. They wait for `replace`."""
        return {spec.trial for _, spec in self._aside}

    def replace(
        self,
        ready: Mapping[str | None, Ready],
        forecast: Forecast,
        unwanted: Collection[str],
        kept: dict[str, Usable],
    ) -> None:
        """`ready`, by limits, replaces all that wait. Running trials that are `unwanted` end."""
        self.recorder.look_at_store(kept)
        for lane, spec in self._aside:
            lane.policy.give_back([spec])
        self._aside, self._forecast = [], forecast
        for lane in self._lanes.values():
            lane.policy.clear()
            lane.policy.unwanted = unwanted
        for limits, trials in ready.items():
            self._lane(limits).policy.add(*trials)

    def close(self) -> None:
        """Lets its idle workers go."""
        for lane in self._lanes.values():
            self.scaler.remove(lane)

    def progress(self) -> tuple[list[dict[str, Any]], float | None]:
        """`running` and `seconds_left`, as in `claims.Run`."""
        now, running = time.monotonic(), []
        for worker in self._busy():
            assert worker.info is not None
            spec, assignment = worker.batch[worker.index_of(worker.progress.attempt) or 0]
            step, metrics = self.live.latest(assignment)
            running.append(
                {
                    "trial": spec.trial,
                    "host": worker.info.host,
                    "seconds": now - worker.since,
                    "step": step if worker.progress.steps is None else worker.progress.step,
                    "steps": worker.progress.steps,
                    "seconds_left": worker.progress.seconds_left,
                    "metrics": metrics,
                }
            )
        room = min(map(self.scaler.capacity, self._lanes.values()), default=1)
        workers = min(max(room, len(running)), self.unfinished or room)
        return running, self._forecast.seconds_left(workers, running)

    def start(self, worker: WorkerHandle) -> bool:
        """Gives an idle worker its next trials. False if there are none for now."""
        policy = worker.lane.policy
        specs: list[TrialSpec] | None = []
        while not specs:
            taken = policy.take(worker.request, len(self.pool.workers), worker.last_trial)
            specs = self.clear_to_begin(taken) if taken else None
            if specs is None:
                policy.give_back(taken)
                return False
            if len(specs) < len(taken):
                self._aside += [(worker.lane, spec) for spec in taken if spec not in specs]
        title = f"{self.config.grid.name} {specs[0].label}"
        title += f" and {len(specs) - 1} more" if len(specs) > 1 else ""
        self.pool.assign(worker, [(spec, self.recorder.assignment(spec)) for spec in specs], title)
        return True

    def note_news(self, worker: WorkerHandle, index: int, news: News) -> None:
        _, assignment = worker.batch[index]
        self.live.add(assignment, news)
        self._warn(news.progress.warning)

    def settle(self, worker: WorkerHandle, outcomes: dict[int, Outcome]) -> None:
        """Takes the outcomes of a batch, by their place in it. Its other trials wait again."""
        policy = worker.lane.policy
        seconds = (time.monotonic() - worker.since) / len(outcomes)
        for index, outcome in outcomes.items():
            self._settle_one(worker, index, outcome, seconds)
        policy.give_back([spec for i, (spec, _) in enumerate(worker.batch) if i not in outcomes])
        if self.config.grid.command is None:
            worker.last_trial = worker.batch[max(outcomes)][0]
        for spec, outcome in policy.failed():
            self.fail(spec, outcome)
        self.halt = self.halt or policy.halt

    def fail(self, spec: TrialSpec, outcome: Outcome) -> None:
        """Records that a trial gets no further attempt in this run."""
        self.given_up.add(spec.trial)
        self.blocked += outcome.ending == Ending.BLOCKED
        self.recorder.failed(spec, outcome)
        self._note_end(spec, None)
        if outcome.site not in self._failure_sites:
            self._failure_sites.add(outcome.site)
            what = "cannot run" if outcome.ending == Ending.BLOCKED else "failed"
            log.warning(f"A trial {what} ({' '.join(spec.traits) or spec.trial}): {outcome.cause}")

    def _lane(self, limits: str | None) -> Lane:
        if limits not in self._lanes:
            config = replace(self.config, grid=self.config.grid.with_limits(limits))
            self._lanes[limits] = Lane(self.stage, config, self.snapshot)
            self.scaler.add(self._lanes[limits])
        return self._lanes[limits]

    def _busy(self) -> list[WorkerHandle]:
        return [worker for worker in self.pool.busy() if worker.lane.stage == self.stage]

    def _warn(self, warning: str | None) -> None:
        if warning:
            self._say(warning)

    def _note_end(self, spec: TrialSpec, seconds: float | None, *, cold: bool = False) -> None:
        self.ended += 1
        self.prerequisites_ended += spec.is_prerequisite
        self._forecast.finished(spec.trial, seconds, cold=cold)

    def _settle_one(
        self, worker: WorkerHandle, index: int, outcome: Outcome, seconds: float
    ) -> None:
        """Stores what an attempt left, and has the policy decide what becomes of its trial."""
        spec, assignment = worker.batch[index]
        assert worker.info is not None
        self._warn(outcome.warning)
        took_node = False
        if outcome.ending != Ending.DONE:
            took_node = self._apply_verdict(worker, index, outcome)
        elif spec.is_prerequisite and outcome.model is None:
            outcome.ending = Ending.ERROR
            outcome.cause = outcome.site = "a prerequisite must call trial.keep(...)"
            if outcome.stopped_early:
                outcome.cause = f"`stop_if` ended this prerequisite: {outcome.stopped_early}"
        self.live.ended(assignment, outcome)
        self.recorder.attempt_ended(spec, outcome, worker.info.host)
        if outcome.ending == Ending.DONE:
            self.recorder.done(spec, assignment, outcome, worker.info)
            self.on_done(spec.trial, math.inf if assignment.restore else outcome.seconds)
            whole = not (assignment.restore or assignment.kept or assignment.folder)
            typical = worker.warm_at or worker.lane.execution.fresh or seconds > WARM_UP_SECONDS
            self._note_end(spec, seconds if whole else None, cold=not typical)
        worker.lane.policy.settle(spec, worker.request, outcome, worker.info.gpu_memory, took_node)

    def _apply_verdict(self, worker: WorkerHandle, index: int, outcome: Outcome) -> bool:
        """Changes the outcome to what it counts as. Returns `Verdict.took_node`."""
        spec, facts = worker.batch[index][0], self._facts(worker, index, outcome)
        verdict = classify(facts, worker.lane.execution)
        outcome.ending = verdict.ending
        if verdict.cause is not None:
            outcome.cause = outcome.site = verdict.cause
        if verdict.missed_checkpoint:
            advice = " If it does save checkpoints, raise `grace`." if facts.killed_in else ""
            log.warning(
                f"Trial {spec.trial[:8]} ({spec.label}) missed its checkpoint: {outcome.cause}. "
                f"What it did since its last one is lost.{advice}"
            )
        return verdict.took_node

    def _facts(self, worker: WorkerHandle, index: int, outcome: Outcome) -> AttemptFacts:
        assert worker.node is not None
        spec, assignment = worker.batch[index]
        slurm = self.scaler.provider
        job_seconds = None if slurm is None else slurm.whole_life(worker.node)
        ran = time.monotonic() - worker.since
        filled_job = job_seconds is not None and ran >= WHOLE_JOB * job_seconds
        saved, has_folder = outcome.saved, False
        if not saved and (worker.node_gone or filled_job):
            # Its worker could not say what it left, so the store has to.
            following = self.recorder.assignment(replace(spec, attempts=spec.attempts + 1))
            saved = following.restore != assignment.restore
            has_folder = following.folder is not None
        return AttemptFacts(
            outcome.ending,
            reason=worker.stop.reason,
            signalled=outcome.signalled,
            killed_in=worker.stop.killed_in,
            node_gone=worker.node_gone,
            unreachable=worker.unreachable,
            uses_checkpoints=outcome.uses_checkpoints,
            saved=saved,
            has_folder=has_folder,
            in_slurm_job=slurm is not None,
            filled_job=filled_job,
        )
