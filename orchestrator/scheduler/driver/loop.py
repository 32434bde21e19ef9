"""The loop that hands trials to workers, and their outcomes to the policy and the store."""

from __future__ import annotations

import time
from collections.abc import Callable

from orchestrator.errors import OrchError
from orchestrator.scheduler.cluster.connection import Cluster
from orchestrator.scheduler.driver.grid_queue import GridQueue
from orchestrator.scheduler.driver.pool import Pool, WorkerHandle
from orchestrator.scheduler.driver.worker_scaler import WorkerScaler
from orchestrator.scheduler.messages import News, Outcome
from orchestrator.scheduler.policy.decisions import EQUAL_FAILURES
from orchestrator.scheduler.policy.stops import Phase, StopReason

TICK_SECONDS = 0.25
NODES_SECONDS = 2.0
PAUSE_SECONDS = 2.0
"""A longer gap between ticks is the driver's own absence, which no deadline counts."""


class Driver:
    """Runs its queues to their end, on one thread that never waits for a worker."""

    def __init__(self, cluster: Cluster, workers: int | None, watch: Callable[[], bool]) -> None:
        """`watch` is called a few times a second, and returns True to stop the run."""
        self.stopped = False
        self.queues: dict[int, GridQueue] = {}
        """By their stage."""
        self.pool = Pool(self)
        self.scaler = WorkerScaler(cluster, self.pool, workers)
        self._watch = watch

    def run(self, at_least: float = 0) -> None:
        """Returns when no trial is queued or running, or after a stop. It can be called again.

        `at_least` is in seconds, for a run that waits for another.
        """
        tick_at = nodes_at = time.monotonic()
        until = tick_at + at_least
        while self._has_work() or (time.monotonic() < until and not self.stopped):
            now = time.monotonic()
            if now >= tick_at:
                if now - tick_at > PAUSE_SECONDS:
                    for worker in self.pool.busy():
                        worker.stop.deadline += now - tick_at
                tick_at = now + TICK_SECONDS
                if now >= nodes_at:
                    nodes_at = now + NODES_SECONDS
                    self.scaler.look_at_nodes()
                    self.pool.give_up_on_others({node.id for node in self.scaler.nodes})
                self._tick()
            self.pool.take_answer(TICK_SECONDS)
            self._dispatch()
        for queue in self.queues.values():
            if queue.halt is not None:
                raise OrchError(
                    f"stopped, because the first {EQUAL_FAILURES} trials all failed in the same "
                    f"way:\n{queue.halt.traceback or queue.halt.cause}"
                )

    def started(self, worker: WorkerHandle, error: str | None) -> None:
        self.scaler.admit(worker, error)

    def reported(self, worker: WorkerHandle, index: int, news: News) -> None:
        self.queues[worker.lane.stage].note_news(worker, index, news)

    def ended(self, worker: WorkerHandle, outcomes: dict[int, Outcome]) -> None:
        queue = self.queues[worker.lane.stage]
        queue.settle(worker, outcomes)
        self.stopped |= queue.halt is not None
        if worker.name not in self.pool.workers:
            return
        worker.batch, worker.idle_since = [], time.monotonic()
        worker.warm_at = worker.warm_at or worker.idle_since
        if outcomes[max(outcomes)].worker_spent or worker.stop.phase is not Phase.RUNNING:
            self.pool.retire(worker)
        else:
            self.scaler.idle.append(worker)

    def _has_work(self) -> bool:
        if self.stopped:
            return bool(self.pool.busy())
        return any(queue.unfinished for queue in self.queues.values())

    def _tick(self) -> None:
        if self._watch():
            self.stopped = True
        for worker in self.pool.busy():
            if any(spec.trial in worker.lane.policy.unwanted for spec, _ in worker.batch):
                worker.stop.ask(StopReason.CANCELLED, time.monotonic())
            elif self.stopped:
                worker.stop.ask(StopReason.RUN_STOPPED, time.monotonic())
        self.pool.poll()
        self._dispatch()
        self.scaler.resize(stopped=self.stopped)

    def _dispatch(self) -> None:
        """Gives each idle worker trials, or lets it go if others need what it holds."""
        if self.stopped:
            return
        waiting = []
        while self.scaler.idle:
            worker = self.scaler.idle.pop()
            if self.scaler.should_make_room(worker):
                self.pool.retire(worker)
            elif not self.queues[worker.lane.stage].start(worker):
                waiting.append(worker)
        self.scaler.idle = waiting[::-1]
