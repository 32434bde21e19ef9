"""The loop that hands trials to workers, and their outcomes to the policy and the store."""

from __future__ import annotations

import functools
import logging
import math
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Grid
from orchestrator.scheduler.cluster.connection import Cluster
from orchestrator.scheduler.folders.shared_files import SharedFiles
from orchestrator.scheduler.live_feed import LiveFeed
from orchestrator.scheduler.messages import Ending, Outcome, TrialSpec
from orchestrator.scheduler.policy.decisions import EQUAL_FAILURES, Policy
from orchestrator.scheduler.policy.forecast import Forecast
from orchestrator.scheduler.policy.stops import AttemptFacts, Phase, StopReason, classify
from orchestrator.scheduler.pool import Died, Event, Pool, Reported, Returned, Started, WorkerHandle
from orchestrator.scheduler.recorder import Recorder
from orchestrator.scheduler.worker_scaler import WorkerScaler
from orchestrator.store.reading.reusable_states import Usable

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
NODES_SECONDS = 2.0
PAUSE_SECONDS = 2.0
"""A longer gap between ticks is the driver's own absence, which no deadline counts."""
WHOLE_JOB = 0.9
"""A trial that ran for this share of a Slurm job's time has had all that a job can give it."""
WARM_UP_SECONDS = 30
"""A worker's first trial says little about the others if it is shorter than this."""


@dataclass(frozen=True)
class Progress:
    """How a run is going, for those who watch it."""

    failed: int
    running: list[dict[str, Any]]
    """As in `claims.Run`."""
    seconds_left: float | None


class Driver:
    """Runs a queue of trials to its end, on one thread that never waits for a worker."""

    def __init__(
        self,
        grid: Grid,
        cluster: Cluster,
        pool: Pool,
        recorder: Recorder,
        live: LiveFeed,
        workers: int | None,
        watch: Callable[[Progress], bool],
    ) -> None:
        """`watch` is called a few times a second, and returns True to stop the run."""
        self.failed = 0
        self.stopped = False
        self.clear_to_begin: Callable[[list[TrialSpec]], list[TrialSpec] | None] = lambda specs: (
            specs
        )
        """Which of these no other run has. None: begin nothing yet."""
        self.on_done: Callable[[str, float], None] = lambda trial, seconds: None
        self._aside: list[TrialSpec] = []
        self._grid = grid
        self._cluster = cluster
        self._pool = pool
        self._recorder = recorder
        self._live = live
        self._watch = watch
        self._policy = Policy(grid.execution, [])
        self._scaler = WorkerScaler(grid.execution, cluster, pool, self._policy, workers)
        self._say = functools.cache(log.warning)
        self._failure_sites: set[str] = set()
        self._shared_files = SharedFiles()

    @property
    def cpu_notice(self) -> str | None:
        return self._scaler.cpu_notice

    def capacity(self) -> int:
        return self._scaler.capacity()

    def running(self) -> dict[str, TrialSpec]:
        return {spec.trial: spec for worker in self._pool.busy() for spec, _ in worker.batch}

    def set_aside(self) -> set[str]:
        """The trials that were left to another run. They wait for `replace_queue`."""
        return {spec.trial for spec in self._aside}

    def given_up(self) -> set[str]:
        return self._policy.given_up

    def replace_queue(
        self,
        specs: Iterable[TrialSpec],
        count: int,
        forecast: Forecast,
        unwanted: Collection[str],
        kept: dict[str, Usable],
    ) -> None:
        """`specs` replace all that are not running. Running trials that are `unwanted` end."""
        self._recorder.look_at_store(kept)
        self._policy.give_back(self._aside)
        self._policy.clear()
        self._policy.add(specs, count)
        self._aside, self._forecast, self._policy.unwanted = [], forecast, unwanted

    def run(self) -> None:
        """Returns when the queue's trials have ended, or after a stop. It can be called again."""
        tick_at = nodes_at = time.monotonic()
        while self._policy.unfinished and not (self.stopped and not self._pool.busy()):
            now = time.monotonic()
            if now >= tick_at:
                if now - tick_at > PAUSE_SECONDS:
                    for worker in self._pool.busy():
                        worker.stop.deadline += now - tick_at
                tick_at = now + TICK_SECONDS
                if now >= nodes_at:
                    nodes_at = now + NODES_SECONDS
                    self._look_at_nodes()
                self._tick(now)
            for event in self._pool.events(TICK_SECONDS):
                self._handle(event)
                self._dispatch()
        self._record_failures()
        if halt := self._policy.halt:
            raise OrchError(
                f"stopped, because the first {EQUAL_FAILURES} trials all failed in the same way:\n"
                f"{halt.traceback or halt.cause}"
            )

    def _look_at_nodes(self) -> None:
        self._scaler.look_at_nodes()
        for event in self._pool.give_up_on_others({node.id for node in self._scaler.nodes}):
            self._handle(event)

    def _tick(self, now: float) -> None:
        if self._watch(self._progress(self._pool.busy(), now)):
            self.stopped = True
        for worker in self._pool.busy():
            if any(spec.trial in self._policy.unwanted for spec, _ in worker.batch):
                worker.stop.ask(StopReason.CANCELLED, time.monotonic())
            elif self.stopped:
                worker.stop.ask(StopReason.RUN_STOPPED, time.monotonic())
        for event in self._pool.tend():
            self._handle(event)
        self._dispatch()
        self._scaler.resize(stopped=self.stopped)

    def _progress(self, busy: list[WorkerHandle], now: float) -> Progress:
        running: list[dict[str, Any]] = []
        for worker in busy:
            assert worker.info is not None
            spec, assignment = worker.batch[worker.index_of(worker.progress.attempt) or 0]
            running.append(
                {
                    "trial": spec.trial,
                    "host": worker.info.host,
                    "seconds": now - worker.since,
                    "step": worker.progress.step,
                    "steps": worker.progress.steps,
                    "seconds_left": worker.progress.seconds_left,
                    "metrics": self._live.latest(assignment),
                }
            )
        workers = min(self.capacity(), self._policy.unfinished)
        return Progress(self.failed, running, self._forecast.seconds_left(workers, running))

    def _dispatch(self) -> None:
        self._record_failures()
        while self._scaler.idle and not self.stopped and (demand := self._policy.demand()):
            worker = self._scaler.idle.pop()
            if worker.request != demand[0] or not self._scaler.may_start_trial(worker):
                self._pool.retire(worker)
                continue
            taken = self._policy.take(worker.request, len(self._pool.workers), worker.last_trial)
            if (specs := self.clear_to_begin(taken)) is None:
                self._policy.give_back(taken)
                self._scaler.idle.append(worker)
                return
            if len(specs) < len(taken):
                self._aside += [spec for spec in taken if spec not in specs]
            if not specs:
                self._scaler.idle.append(worker)
                continue
            title = f"{self._grid.name} {specs[0].label}"
            title += f" and {len(specs) - 1} more" if len(specs) > 1 else ""
            batch = [(spec, self._recorder.assignment(spec)) for spec in specs]
            self._pool.assign(worker, batch, title)

    def _handle(self, event: Event) -> None:
        worker = event.worker
        match event:
            case Started(error=error):
                self._scaler.admit(worker, error)
            case Reported(index=index, news=news):
                spec, assignment = worker.batch[index]
                self._live.add(assignment, news)
                self._warn(spec, news.progress.warning, news.progress.wrote)
            case Returned(outcomes=outcomes):
                seconds = (time.monotonic() - worker.since) / len(outcomes)
                for index, outcome in enumerate(outcomes):
                    self._settle(worker, index, outcome, seconds)
                self._policy.give_back([spec for spec, _ in worker.batch[len(outcomes) :]])
                if self._grid.command is None:
                    worker.last_trial = worker.batch[len(outcomes) - 1][0]
                worker.batch, worker.warm = [], True
                if outcomes[-1].worker_spent or worker.stop.phase is not Phase.RUNNING:
                    self._pool.retire(worker)
                else:
                    self._scaler.idle.append(worker)
            case Died(outcome=outcome, index=index, node_gone=node_gone):
                self._settle(worker, index, outcome, 0, node_gone=node_gone)
                others = worker.batch[:index] + worker.batch[index + 1 :]
                self._policy.give_back([spec for spec, _ in others])

    def _warn(self, spec: TrialSpec, warning: str | None, wrote: tuple[str, ...]) -> None:
        if warning:
            self._say(warning)
        self._shared_files.note(spec.trial, wrote)

    def _observe(
        self, worker: WorkerHandle, index: int, outcome: Outcome, node_gone: bool
    ) -> AttemptFacts:
        assert worker.node is not None
        spec, assignment = worker.batch[index]
        slurm = self._cluster.provider
        job_seconds = None if slurm is None else slurm.whole_life(worker.node)
        ran = time.monotonic() - worker.since
        filled_job = job_seconds is not None and ran >= WHOLE_JOB * job_seconds
        saved, has_folder = outcome.saved, False
        if not saved and (node_gone or filled_job):
            # Its worker could not say what it left, so the store has to.
            following = self._recorder.assignment(replace(spec, attempts=spec.attempts + 1))
            saved = following.restore != assignment.restore
            has_folder = following.folder is not None
        return AttemptFacts(
            outcome.ending,
            reason=worker.stop.reason,
            signalled=outcome.signalled,
            killed_in=worker.stop.killed_in,
            node_gone=node_gone,
            uses_checkpoints=outcome.uses_checkpoints,
            saved=saved,
            has_folder=has_folder,
            in_slurm_job=slurm is not None,
            filled_job=filled_job,
        )

    def _apply_verdict(self, spec: TrialSpec, outcome: Outcome, seen: AttemptFacts) -> bool:
        """Changes the outcome to what it counts as. Returns `Verdict.took_node`."""
        verdict = classify(seen, self._grid.execution)
        outcome.ending = verdict.ending
        if verdict.cause is not None:
            outcome.cause = outcome.site = verdict.cause
        if verdict.missed_checkpoint:
            advice = " If it does save checkpoints, raise `grace`." if seen.killed_in else ""
            log.warning(
                f"Trial {spec.trial[:8]} ({spec.label}) missed its checkpoint: {outcome.cause}. "
                f"What it did since its last one is lost.{advice}"
            )
        return verdict.took_node

    def _settle(
        self,
        worker: WorkerHandle,
        index: int,
        outcome: Outcome,
        seconds: float,
        *,
        node_gone: bool = False,
    ) -> None:
        """Stores what an attempt left, and has the policy decide what becomes of its trial."""
        spec, assignment = worker.batch[index]
        assert worker.info is not None
        self._warn(spec, outcome.warning, outcome.wrote)
        took_node = False
        if outcome.ending != Ending.DONE:
            seen = self._observe(worker, index, outcome, node_gone)
            took_node = self._apply_verdict(spec, outcome, seen)
        if outcome.ending == Ending.DONE and spec.is_prerequisite and outcome.model is None:
            outcome.ending = Ending.ERROR
            outcome.cause = outcome.site = "a prerequisite must call trial.keep(...)"
            if outcome.stopped_early:
                outcome.cause = f"`stop_if` ended this prerequisite: {outcome.stopped_early}"
        self._live.ended(assignment, outcome)
        self._recorder.attempt_ended(spec, outcome, worker.info.host)
        if outcome.ending == Ending.DONE:
            self._recorder.done(spec, assignment, outcome, worker.info)
            self.on_done(spec.trial, math.inf if assignment.restore else outcome.seconds)
            whole = not (assignment.restore or assignment.kept or assignment.folder)
            typical = worker.warm or self._grid.execution.fresh or seconds > WARM_UP_SECONDS
            self._forecast.finished(spec.trial, seconds if whole else None, cold=not typical)
        self._policy.settle(spec, worker.request, outcome, worker.info.gpu_memory, took_node)

    def _record_failures(self) -> None:
        for spec, outcome in self._policy.failed():
            self.failed += 1
            self._recorder.failed(spec, outcome)
            self._forecast.finished(spec.trial, None)
            if outcome.site not in self._failure_sites:
                self._failure_sites.add(outcome.site)
                log.warning(
                    f"A trial failed ({' '.join(spec.traits) or spec.trial}): {outcome.cause}"
                )
        if self._policy.halt is not None:
            self.stopped = True
