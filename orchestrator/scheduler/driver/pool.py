"""The run's Ray actors: starting them, handing them trials, and reporting what becomes of them."""

from __future__ import annotations

import contextlib
import pickle
import queue
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.scheduler.cluster.connection import by_value, on_node
from orchestrator.scheduler.driver.lane import Lane
from orchestrator.scheduler.driver.node_agents import NodeAgents
from orchestrator.scheduler.gpus.allocator import GpuLease
from orchestrator.scheduler.messages import (
    Assignment,
    Cursor,
    Ending,
    News,
    Outcome,
    TrialProgress,
    TrialSpec,
    WorkerInfo,
)
from orchestrator.scheduler.policy.resources import ResourceRequest
from orchestrator.scheduler.policy.stops import NODE_LOST, Phase, StopState
from orchestrator.scheduler.worker.relay import Relay
from orchestrator.store.files import open_files

FIRST_POLL_SECONDS = 0.5
"""A younger trial is not read, since it may well end before the answer comes."""
AGENT_SECONDS = 2.0
"""Only a trial of this age is worth starting its node's agent for."""


@dataclass(eq=False)
class WorkerHandle:
    """One actor, as the driver sees it."""

    name: str
    lane: Lane
    request: ResourceRequest
    actor: Any
    lease: GpuLease | None = None
    """Its GPUs, where orch chooses them and not Ray."""
    info: WorkerInfo | None = None
    """None until it has started."""
    batch: list[tuple[TrialSpec, Assignment]] = field(default_factory=list)
    since: float = field(default_factory=time.monotonic)
    """When it got its batch."""
    asked_at: float = field(default_factory=time.monotonic)
    idle_since: float = 0
    stop: StopState = field(init=False)
    """Set with each batch."""
    progress: TrialProgress = field(default_factory=TrialProgress)
    cursor: Cursor = field(default_factory=Cursor)
    warm_at: float | None = None
    """When its first trial ended. By then it has loaded what a worker loads once."""
    last_trial: TrialSpec | None = None
    """The latest that ran in its own process, as a script's trials do not."""
    awaited: Future[Any] | None = None
    """The one call whose answer still matters."""
    node_gone: bool = False
    unreachable: bool = False
    """Ray lost touch with it, although its process lived."""

    @property
    def node(self) -> str | None:
        return None if self.info is None else self.info.node

    def index_of(self, attempt: int) -> int | None:
        """The place of an attempt in its batch."""
        attempts = [assignment.checkpoint.attempt for _, assignment in self.batch]
        return attempts.index(attempt) if attempt in attempts else None


class Listener(Protocol):
    """Is told what becomes of the workers, on the driver's own thread."""

    def started(self, worker: WorkerHandle, error: str | None) -> None:
        """The worker is ready for trials, or `error` says why it died as it started."""

    def reported(self, worker: WorkerHandle, index: int, news: News) -> None:
        """The trial at this place in the worker's batch is still running, and has been read."""

    def ended(self, worker: WorkerHandle, outcomes: dict[int, Outcome]) -> None:
        """The outcomes are by their place in the batch. Its other trials have to run again."""


class Pool:
    """Calls on actors return at once, and `take_answer` passes their answers to the listener."""

    def __init__(self, listener: Listener) -> None:
        self.workers: dict[str, WorkerHandle] = {}
        self.excluded_nodes: dict[str, str] = {}
        """The nodes on which no trial can run, and why."""
        self._listener = listener
        self._actor = ray.remote(by_value().TrialActor)
        self._agents = NodeAgents()
        self._relay: Relay | None = None
        # Answers arrive by callback, since `ray.wait` costs time for every actor on every call.
        self._answers: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._closing: dict[Future[Any], Any] = {}

    def spawn(self, lane: Lane, request: ResourceRequest, lease: GpuLease | None) -> None:
        """Until a node has room the actor stays pending, which is what an autoscaler sees."""
        labels = dict(lane.node_labels)
        if self.excluded_nodes:
            labels |= on_node(f"!in({','.join(self.excluded_nodes)})")
        actor = self._actor.options(
            num_cpus=request.cpu,
            num_gpus=request.gpu,
            memory=request.memory or None,
            label_selector=labels or None,
        ).remote(f"orch {lane.grid.name}")
        worker = WorkerHandle(uuid.uuid4().hex, lane, request, actor, lease)
        self.workers[worker.name] = worker
        chosen = lease.environment if lease else {}
        call = actor.start.remote(
            *lane.start_arguments, worker.name, chosen if request.gpu else None
        )
        self._agents.code = lane.code
        self._await(worker, call.future(), self._started)

    def assign(
        self, worker: WorkerHandle, batch: list[tuple[TrialSpec, Assignment]], title: str
    ) -> None:
        """`title` names the call in Ray's dashboard."""
        worker.batch, worker.since, worker.progress = batch, time.monotonic(), TrialProgress()
        worker.stop = StopState(worker.lane.execution, worker.since)
        assignments = pickle.dumps([assignment for _, assignment in batch])
        call = worker.actor.run.options(name=title).remote(assignments)
        self._await(worker, call.future(), self._returned)

    def busy(self) -> list[WorkerHandle]:
        return [worker for worker in self.workers.values() if worker.batch]

    def retire(self, worker: WorkerHandle) -> None:
        """Lets an idle actor end its children and go. One that has not started is just dropped."""
        self._forget(worker)
        if worker.info is None:
            ray.kill(worker.actor)
            return
        closed = worker.actor.close.remote().future()
        self._closing[closed] = worker.actor
        self._when_done(closed, lambda _: ray.kill(self._closing.pop(closed)))

    def give_up_on_others(self, alive_nodes: set[str]) -> None:
        """Drops the busy workers of all other nodes. An old list would lack nodes that are new."""
        for worker in self.busy():
            if worker.node not in alive_nodes:
                self._lost(worker)

    def poll(self) -> None:
        """Enforces the busy workers' deadlines, and polls those that live."""
        now = time.monotonic()
        by_node = defaultdict(list)
        for worker in self.busy():
            assert worker.node is not None
            overdue, dead = now > worker.stop.deadline, worker.stop.phase is Phase.DEAD
            if overdue and dead:
                self._lost(worker)
            elif overdue:
                self._examine(worker, overdue=True)
            elif not dead:
                by_node[worker.node].append(worker)
        for node, workers in by_node.items():
            self._poll_node(node, workers, now)
        self._agents.release_idle({worker.node for worker in self.busy() if worker.node})

    def take_answer(self, timeout: float) -> None:
        """Waits up to that long for one."""
        try:
            handle = self._answers.get(timeout=timeout)
        except queue.Empty:
            return
        handle()

    def close(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        for worker in list(self.workers.values()):
            if worker.batch:
                ray.kill(worker.actor)
            else:
                self.retire(worker)
        for closed, actor in self._closing.items():
            with contextlib.suppress(ray.exceptions.RayError, TimeoutError):
                closed.result(max(0, deadline - time.monotonic()))
            ray.kill(actor)
        self._agents.close()
        if self._relay is not None:
            self._relay.close()

    def _when_done(self, call: Future[Any], then: Callable[[Future[Any]], None]) -> None:
        call.add_done_callback(lambda _: self._answers.put(partial(then, call)))

    def _await(
        self, worker: WorkerHandle, call: Future[Any], then: Callable[[WorkerHandle, Any], None]
    ) -> None:
        worker.awaited = call
        self._when_done(call, lambda done: then(worker, done) if worker.awaited is done else None)

    def _started(self, worker: WorkerHandle, answer: Future[WorkerInfo]) -> None:
        if error := answer.exception():
            self.retire(worker)
            self._listener.started(worker, str(error))
            return
        worker.info = answer.result()
        if not worker.info.reaches_store:
            if self._relay is None:
                self._relay = Relay(open_files(worker.lane.config.store.url), start_relay_queue())
            worker.actor.use_relay.remote(self._relay.mailbox)
        self._listener.started(worker, None)

    def _poll_node(self, node: str, workers: list[WorkerHandle], now: float) -> None:
        to_stop = {worker.name for worker in workers if worker.stop.phase is Phase.ASKED}
        age = FIRST_POLL_SECONDS if node in self._agents else AGENT_SECONDS
        cursors = {w.name: w.cursor for w in workers if now - w.since >= age or w.name in to_stop}
        call = self._agents.poll(node, cursors, to_stop) if cursors else None
        if call is not None:
            self._when_done(call, partial(self._polled, cursors, to_stop))

    def _polled(
        self, cursors: dict[str, Cursor], to_stop: set[str], answer: Future[dict[str, News]]
    ) -> None:
        if answer.exception() is not None:
            return
        now = time.monotonic()
        for name, news in answer.result().items():
            worker = self.workers.get(name)
            if worker is None or not worker.batch:
                continue
            if name in to_stop or news.progress.stopping:
                worker.stop.hear(now)
            index = worker.index_of(news.cursor.attempt)
            # Another poll may have been answered since this one was sent.
            if index is not None and worker.cursor == cursors[name]:
                worker.cursor, worker.progress = news.cursor, news.progress
                if news.progress.returned:
                    worker.stop.send_results(now)
                self._listener.reported(worker, index, news)

    def _returned(self, worker: WorkerHandle, answer: Future[bytes]) -> None:
        try:
            outcomes = pickle.loads(answer.result())
        except Exception as error:
            self._call_failed(worker, error)
        else:
            self._listener.ended(worker, dict(enumerate(outcomes)))

    def _call_failed(self, worker: WorkerHandle, error: Exception) -> None:
        if isinstance(error, ray.exceptions.NodeDiedError) or getattr(error, "preempted", False):
            self._lost(worker)
        elif isinstance(error, ray.exceptions.OutOfMemoryError):
            cause = "Ray ended its process because the node ran low on memory"
            self._examine(worker, Outcome.of(Ending.HOST_MEMORY, cause))
        elif isinstance(error, ray.exceptions.ActorUnavailableError):
            # It may be frozen or dead. Its node can tell which, if it is not killed first.
            worker.unreachable = True
            worker.stop.die(time.monotonic(), overdue=False)
            self._ask_node(worker, None, tries=2)
        elif isinstance(error, ray.exceptions.RayActorError):
            self._examine(worker)
        else:
            # The trial broke the worker's own code, or left a result that cannot be read.
            text = str(error).encode(errors="backslashreplace").decode()
            cause = text.strip().rpartition("\n")[2][:300]
            self._examine(worker, Outcome.of(Ending.ERROR, cause, text))

    def _examine(
        self, worker: WorkerHandle, known: Outcome | None = None, *, overdue: bool = False
    ) -> None:
        """Kills a busy actor if it still lives, and asks its node what it left."""
        ray.kill(worker.actor)
        worker.stop.die(time.monotonic(), overdue=overdue)
        self._ask_node(worker, known, tries=2)

    def _ask_node(self, worker: WorkerHandle, known: Outcome | None, tries: int) -> None:
        assert worker.node is not None
        call = self._agents.examine(worker.node, worker.name, worker.lane.execution.timeout)
        self._await(worker, call, partial(self._examined, known, tries))

    def _examined(
        self,
        known: Outcome | None,
        tries: int,
        worker: WorkerHandle,
        answer: Future[tuple[int, Outcome, bool]],
    ) -> None:
        """A node that can answer is alive, so the death was the trial's own."""
        if answer.exception() is None:
            attempt, found, was_alive = answer.result()
            worker.unreachable &= was_alive
            index = worker.index_of(attempt)
            if index is None:
                found = known or Outcome.of(Ending.LOST, "its worker ended before it began")
            elif known is not None:
                found = replace(known, output=found.output, values=found.values)
            self._forget(worker)
            self._listener.ended(worker, {index or 0: found})
        elif tries > 1:
            # What killed the worker may have killed the agent too.
            self._ask_node(worker, known, tries - 1)
        else:
            self._lost(worker)

    def _lost(self, worker: WorkerHandle) -> None:
        ray.kill(worker.actor)
        self._forget(worker)
        worker.node_gone, outcome = True, Outcome.of(Ending.LOST, NODE_LOST)
        outcome.uses_checkpoints = worker.progress.uses_checkpoints
        self._listener.ended(worker, {0: outcome})

    def _forget(self, worker: WorkerHandle) -> None:
        del self.workers[worker.name]
        worker.awaited = None
        if self._relay is not None:
            self._relay.forget(worker.name)


def start_relay_queue() -> Any:
    """A `RelayQueue` on the driver's node, through which workers can call the driver."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    actor = ray.remote(by_value().RelayQueue)
    return actor.options(num_cpus=0, max_concurrency=1_000_000, scheduling_strategy=here).remote()
