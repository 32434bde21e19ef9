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
from orchestrator.scheduler.interruptions import weigh_loss, weigh_stop
from orchestrator.scheduler.live_feed import LiveFeed
from orchestrator.scheduler.messages import Ending, Outcome, TrialSpec
from orchestrator.scheduler.policy.decisions import EQUAL_FAILURES, Policy
from orchestrator.scheduler.policy.forecast import Forecast, lengths_by_pace
from orchestrator.scheduler.pool import Died, Event, Pool, Returned, Started, WorkerHandle
from orchestrator.scheduler.recorder import Recorder
from orchestrator.scheduler.worker_scaler import WorkerScaler

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
NODES_SECONDS = 2.0
PAUSE_SECONDS = 2.0
"""A longer gap between ticks is the driver's own absence, which no deadline counts."""
LAST_WORDS_SECONDS = 2.0
"""A stop waits for a killed trial's output and values until `grace` ends, or at least this long."""
WARM_UP_SECONDS = 30
"""A worker's first trial says little about the others if it is shorter than this."""


@dataclass(frozen=True)
class Progress:
    failed: int
    running: list[dict[str, Any]]
    """As in `claims.Run`."""
    seconds_left: float | None


class Driver:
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
        self.clear_to_begin: Callable[[list[TrialSpec]], list[TrialSpec] | None] = lambda specs: (
            specs
        )
        """Which of these no other run has. None: begin nothing yet."""
        self.on_done: Callable[[str, float], None] = lambda trial, seconds: None
        self._aside: list[TrialSpec] = []
        self._grace_ends = math.inf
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
    def stopped(self) -> bool:
        return self._grace_ends < math.inf

    @property
    def cpu_notice(self) -> str | None:
        return self._scaler.cpu_notice

    def capacity(self) -> int:
        return self._scaler.capacity()

    def running(self) -> dict[str, TrialSpec]:
        return {spec.trial: spec for slot in self._pool.busy() for spec, _ in slot.batch}

    def set_aside(self) -> set[str]:
        """The trials that were left to another run. They wait for `replace_queue`."""
        return {spec.trial for spec in self._aside}

    def given_up(self) -> set[str]:
        return self._policy.given_up

    def replace_queue(
        self, specs: Iterable[TrialSpec], count: int, forecast: Forecast, unwanted: Collection[str]
    ) -> None:
        """`specs` replace all that are not running. Running trials that are `unwanted` end."""
        self._recorder.look_at_store()
        self._policy.give_back(self._aside)
        self._policy.clear()
        self._policy.add(specs, count)
        self._aside, self._forecast, self._policy.unwanted = [], forecast, unwanted

    def run(self) -> None:
        """Returns when the queue's trials have ended, or after a stop. It can be called again."""
        tick_at = nodes_at = time.monotonic()
        while self._policy.unfinished and not (self.stopped and not self._pool.busy()):
            if (now := time.monotonic()) >= tick_at:
                if (pause := now - tick_at) > PAUSE_SECONDS:
                    self._grace_ends += pause
                    for slot in self._pool.busy():
                        slot.deadline += pause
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
        for event in self._pool.give_up_on({node.id for node in self._scaler.nodes}):
            self._handle(event)

    def _tick(self, now: float) -> None:
        if self._watch(self._progress(self._pool.busy(), now)) or self.stopped:
            self._stop()
        self._pool.exchange_beats()
        self._live.follow(self._pool.busy())
        for slot in self._pool.busy():
            if any(spec.trial in self._policy.unwanted for spec, _ in slot.batch):
                self._pool.end_soon(slot)
            if slot.beat and slot.beat.warning:
                self._say(slot.beat.warning)
            if slot.beat:
                self._shared_files.note(slot.beat.trial, slot.beat.wrote)
            if slot.beat and slot.beat.stopping:
                self._pool.give_grace(slot)
            if now > slot.deadline and not slot.dead:
                self._end_overdue(slot)
        self._dispatch()
        self._scaler.resize(stopped=self.stopped)

    def _end_overdue(self, slot: WorkerHandle) -> None:
        slot.overdue = True
        late = Outcome.timed_out(self._grid.execution.timeout or 0)
        self._pool.kill(slot, Outcome(Ending.STOPPED) if slot.stopping else late)

    def _stop(self) -> None:
        now = time.monotonic()
        self._grace_ends = min(self._grace_ends, now + self._grid.execution.grace)
        for slot in self._pool.busy():
            self._pool.end_soon(slot)
            if slot.dead:
                slot.deadline = min(slot.deadline, max(self._grace_ends, now + LAST_WORDS_SECONDS))

    def _progress(self, busy: list[WorkerHandle], now: float) -> Progress:
        running: list[dict[str, Any]] = []
        for slot in busy:
            assert slot.info is not None
            beat = slot.beat if slot.beat and slot.beat.trial == slot.batch[0][0].trial else None
            running.append(
                {
                    "trial": slot.batch[0][0].trial,
                    "host": slot.info.host,
                    "seconds": now - slot.since,
                    "step": beat and beat.step,
                    "steps": beat and beat.steps,
                    "seconds_left": beat and beat.seconds_left,
                    "metrics": self._live.latest(slot),
                }
            )
        workers = min(self.capacity(), self._policy.unfinished)
        paced = [entry for entry in running if entry["seconds_left"] is not None]
        expected = lengths_by_pace(paced)
        left = self._forecast.seconds_left(workers, sum(now - s.since for s in busy), expected)
        slowest = max((entry["seconds_left"] for entry in paced), default=0)
        return Progress(self.failed, running, None if left is None else max(left, slowest))

    def _dispatch(self) -> None:
        self._record_failures()
        while self._scaler.idle and not self.stopped and (demand := self._policy.demand()):
            slot = self._scaler.idle.pop()
            if slot.request != demand[0]:
                self._pool.retire(slot)
                continue
            taken = self._policy.take(slot.request, len(self._pool.slots))
            if (specs := self.clear_to_begin(taken)) is None:
                self._policy.give_back(taken)
                self._scaler.idle.append(slot)
                return
            if len(specs) < len(taken):
                self._aside += [spec for spec in taken if spec not in specs]
            if not specs:
                self._scaler.idle.append(slot)
                continue
            title = f"{self._grid.name} {specs[0].label}"
            title += f" and {len(specs) - 1} more" if len(specs) > 1 else ""
            batch = [(spec, self._recorder.assignment(spec)) for spec in specs]
            self._pool.assign(slot, batch, title)

    def _handle(self, event: Event) -> None:
        slot = event.slot
        match event:
            case Started():
                self._scaler.admit(slot, event.error)
            case Returned(outcomes=outcomes):
                seconds = (time.monotonic() - slot.since) / len(outcomes)
                for index, outcome in enumerate(outcomes):
                    self._settle(slot, index, outcome, seconds)
                self._policy.give_back([spec for spec, _ in slot.batch[len(outcomes) :]])
                slot.batch, slot.warm = [], True
                if outcomes[-1].worker_spent or slot.stopping:
                    self._pool.retire(slot)
                else:
                    self._scaler.idle.append(slot)
            case Died(outcome=outcome, culprit=culprit):
                outcome.missed_checkpoint = True
                self._settle(slot, culprit, outcome, 0)
                self._policy.give_back([w for i, (w, _) in enumerate(slot.batch) if i != culprit])

    def _settle(self, slot: WorkerHandle, index: int, outcome: Outcome, seconds: float) -> None:
        spec, assignment = slot.batch[index]
        assert slot.info is not None
        if outcome.warning:
            self._say(outcome.warning)
        self._shared_files.note(spec.trial, outcome.wrote)
        if outcome.ending != Ending.DONE and (slot.stopping or outcome.ending == Ending.STOPPED):
            cancelled = spec.trial in self._policy.unwanted
            weigh_stop(slot, spec, outcome, self._grid.execution.grace, cancelled=cancelled)
        took_node = False
        if outcome.ending in (Ending.STOPPED, Ending.LOST) and not (self.stopped or outcome.saved):
            again = replace(spec, attempts=spec.attempts + 1)
            next_attempt = functools.partial(self._recorder.assignment, again)
            took_node = weigh_loss(slot, outcome, self._cluster.provider, assignment, next_attempt)
        if outcome.ending == Ending.DONE and spec.is_prerequisite and outcome.model is None:
            outcome.ending = Ending.ERROR
            outcome.cause = outcome.site = "a prerequisite must call trial.keep(...)"
            if outcome.stopped_early:
                outcome.cause = f"`stop_if` ended this prerequisite: {outcome.stopped_early}"
        self._live.ended(assignment, outcome)
        self._recorder.attempt_ended(spec, outcome, slot.info.host)
        if outcome.ending == Ending.DONE:
            self._recorder.done(spec, assignment, outcome, slot.info)
            self.on_done(spec.trial, math.inf if assignment.restore else outcome.seconds)
            whole = not (assignment.restore or assignment.kept or assignment.folder)
            typical = slot.warm or self._grid.execution.fresh or seconds > WARM_UP_SECONDS
            self._forecast.finished(spec.trial, seconds if whole and typical else None)
        self._policy.settle(spec, slot.request, outcome, slot.info.gpu_memory, took_node)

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
            self._stop()
