"""The run's Ray actors: starting them, handing them work, and finding out why one died."""

from __future__ import annotations

import contextlib
import math
import pickle
import queue
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.grid.workload.loading import load_workload
from orchestrator.scheduler.cluster.connection import by_value, on_node
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.scheduler.messages import (
    Assignment,
    Ending,
    Heartbeat,
    Outcome,
    TrialSpec,
    WorkerInfo,
)
from orchestrator.scheduler.policy.resources import ResourceRequest
from orchestrator.scheduler.worker.relay import Relay
from orchestrator.scheduler.worker.trial_loop import StoreAddress
from orchestrator.scheduler.worker.workspace import WorkerConfig
from orchestrator.store.files import open_files

NODE_LOST = "its node was lost"
AUTOPSY_SECONDS = 30
"""A node that takes longer to say why its worker died counts as lost."""
OVERDUE_SECONDS = 30
"""A worker enforces `timeout` itself. One that is this much later is frozen, and is killed."""


@dataclass(eq=False)
class WorkerHandle:
    """One actor, as the driver sees it."""

    name: str
    request: ResourceRequest
    actor: Any
    info: WorkerInfo | None = None
    """None until it has started."""
    batch: list[tuple[TrialSpec, Assignment]] = field(default_factory=list)
    since: float = field(default_factory=time.monotonic)
    """When it got its batch, or before that, when it was asked for."""
    deadline: float = math.inf
    """When the driver stops waiting: for the trial, its checkpoint, or the cause of its death."""
    asked_to_stop: bool = False
    stopping: bool = False
    """It was asked to, or has had a SIGTERM of its own."""
    warm: bool = False
    """It has run a trial, and so has loaded what a worker loads once."""
    beat: Heartbeat | None = None
    awaited: Any = None
    """The one call whose answer still matters."""
    overdue: bool = False
    """It was killed at its deadline."""
    dead: bool = False
    """Its node is being asked why."""

    @property
    def can_checkpoint(self) -> bool:
        assert self.info is not None
        # Only what it says once it has heard of the stop is recent enough.
        in_vain = self.beat and self.beat.stopping and not self.beat.worth_waiting_for
        return self.info.can_checkpoint and not in_vain


@dataclass(frozen=True)
class Started:
    slot: WorkerHandle
    error: str | None = None
    """Why it died before it could greet."""


@dataclass(frozen=True)
class Returned:
    slot: WorkerHandle
    outcomes: list[Outcome]


@dataclass(frozen=True)
class Died:
    slot: WorkerHandle
    outcome: Outcome
    culprit: int = 0
    """Which of the batch it was running."""


Event = Started | Returned | Died


def _start_beside_driver(actor: Any, **options: Any) -> Any:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=True)
    return ray.remote(num_cpus=0, **options)(actor).options(scheduling_strategy=here).remote()


class Pool:
    def __init__(self, snapshot: Snapshot, setup: WorkerConfig, store: StoreAddress) -> None:
        actors = by_value()
        self.slots: dict[str, WorkerHandle] = {}
        self.shunned: dict[str, str] = {}
        """The nodes on which no trial can run, and why."""
        self._label = f"orch {setup.grid.name}"
        self._actor = ray.remote(actors.TrialActor)
        self._autopsy = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(
            actors.examine_dead_worker
        )
        self._code = ray.put(vars(snapshot))
        shared = ray.put(pickle.dumps((setup, store)))
        self._arguments = (self._code, pickle.dumps(setup.grid), shared)
        # A function that takes no `trial` has no progress to post, and cannot hear of a stop.
        hears = load_workload(setup.grid).steps_capable
        self._board = _start_beside_driver(actors.Board, max_restarts=-1) if hears else None
        self._store = store
        self._relay: Relay | None = None
        self._timeout, self._grace = setup.grid.execution.timeout, setup.grid.execution.grace
        self._collecting: Future[Any] | None = None
        # Answers arrive by callback, since `ray.wait` costs time for every actor on every call.
        self._answers: queue.SimpleQueue[Callable[[], Event | None]] = queue.SimpleQueue()
        self._closing: list[tuple[Future[Any], Any]] = []

    def spawn(self, request: ResourceRequest) -> None:
        """Until a node has room the actor stays pending, which is what an autoscaler sees."""
        selector = on_node(f"!in({','.join(self.shunned)})") if self.shunned else None
        actor = self._actor.options(
            num_cpus=request.cpu,
            num_gpus=request.gpu,
            memory=request.memory or None,
            label_selector=selector,
        ).remote(self._label)
        slot = WorkerHandle(uuid.uuid4().hex, request, actor)
        self.slots[slot.name] = slot
        call = actor.start.remote(*self._arguments, slot.name, request.gpu > 0, self._board)
        self._await(slot, call, self._started)

    def assign(
        self, slot: WorkerHandle, batch: list[tuple[TrialSpec, Assignment]], title: str
    ) -> None:
        slot.batch, slot.since, slot.beat = batch, time.monotonic(), None
        slot.deadline = slot.since + (self._timeout or math.inf) + self._grace + OVERDUE_SECONDS
        call = slot.actor.run.options(name=title).remote([assignment for _, assignment in batch])
        self._await(slot, call, self._returned)

    def busy(self) -> list[WorkerHandle]:
        return [slot for slot in self.slots.values() if slot.batch]

    def end_soon(self, slot: WorkerHandle) -> None:
        """After its checkpoint, or as soon as it shows that it has none. Call it at each tick."""
        self.ask_to_stop(slot)
        if not (slot.can_checkpoint or slot.dead):
            slot.deadline = 0

    def ask_to_stop(self, slot: WorkerHandle) -> None:
        slot.asked_to_stop = True
        self.give_grace(slot)

    def give_grace(self, slot: WorkerHandle) -> None:
        if not (slot.stopping or slot.dead):
            slot.deadline = time.monotonic() + self._grace
        slot.stopping = True

    def retire(self, slot: WorkerHandle) -> None:
        """Lets an idle actor end its children and go. One that has not started is just dropped."""
        del self.slots[slot.name]
        slot.awaited = None
        if slot.info is None:
            ray.kill(slot.actor)
            return
        # With its last handle gone, the actor exits once this call returns.
        self._closing.append((slot.actor.close.remote().future(), slot.actor))
        self._closing[-1][0].add_done_callback(lambda _: self._answers.put(self._reap))

    def kill(self, slot: WorkerHandle, outcome: Outcome | None) -> None:
        """Ends a busy actor. `Died` follows, with this outcome or else the one its node finds."""
        ray.kill(slot.actor)
        assert slot.info is not None
        slot.dead, slot.deadline = True, time.monotonic() + AUTOPSY_SECONDS
        there = self._autopsy.options(label_selector=on_node(slot.info.node))
        call = there.remote(self._code, slot.name, self._timeout)
        self._await(slot, call, partial(self._examined, outcome))

    def events(self, timeout: float) -> Iterator[Event]:
        """What has happened, waiting up to `timeout` for the first."""
        with contextlib.suppress(queue.Empty):
            for count in range(len(self.slots) + 1):
                if event := self._answers.get(timeout=0 if count else timeout)():
                    yield event

    def give_up_on(self, alive: set[str]) -> Iterator[Died]:
        """The busy actors whose nodes are gone, or do not answer for them."""
        for slot in list(self.slots.values()):
            if slot.batch and slot.info is not None:
                overdue = slot.dead and time.monotonic() > slot.deadline
                if overdue or slot.info.node not in alive:
                    ray.kill(slot.actor)
                    yield self._lost(slot)

    def exchange_beats(self) -> None:
        """Takes in the last call's progress reports, without waiting for this one's."""
        if self._board is None:
            return
        if self._collecting is not None:
            if not self._collecting.done():
                return
            if self._collecting.exception() is None:
                for name, beat in self._collecting.result().items():
                    if slot := self.slots.get(name):
                        slot.beat = Heartbeat(*beat)
                        if slot.beat.over and not (slot.stopping or slot.dead):
                            slot.deadline = max(slot.deadline, time.monotonic() + OVERDUE_SECONDS)
        stopping = {slot.name for slot in self.slots.values() if slot.asked_to_stop}
        collect = self._board.collect.options(enable_task_events=False)
        self._collecting = collect.remote(stopping).future()

    def close(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        for slot in list(self.slots.values()):
            if slot.batch:
                ray.kill(slot.actor)
            else:
                self.retire(slot)
        for closing, actor in self._closing:
            with contextlib.suppress(ray.exceptions.RayError, TimeoutError):
                closing.result(max(0, deadline - time.monotonic()))
            ray.kill(actor)
        if self._board is not None:
            ray.kill(self._board)
        if self._relay is not None:
            self._relay.close()

    def _reap(self) -> None:
        for closing, actor in [entry for entry in self._closing if entry[0].done()]:
            self._closing.remove((closing, actor))
            ray.kill(actor)

    def _await(
        self, slot: WorkerHandle, call: Any, then: Callable[[WorkerHandle, Future[Any]], Any]
    ) -> None:
        def answer(future: Future[Any]) -> None:
            self._answers.put(lambda: then(slot, future) if slot.awaited is call else None)

        slot.awaited = call
        call.future().add_done_callback(answer)

    def _started(self, slot: WorkerHandle, answer: Future[WorkerInfo]) -> Started:
        if error := answer.exception():
            self.retire(slot)
            return Started(slot, str(error))
        slot.info = answer.result()
        if not slot.info.reaches_store:
            if self._relay is None:
                mailbox = _start_beside_driver(by_value().RelayQueue, max_concurrency=1_000_000)
                self._relay = Relay(open_files(self._store.url), mailbox)
            slot.actor.use_relay.remote(self._relay.mailbox)
        return Started(slot)

    def _returned(self, slot: WorkerHandle, answer: Future[list[Outcome]]) -> Event | None:
        error = answer.exception()
        if error is None:
            return Returned(slot, answer.result())
        if isinstance(error, ray.exceptions.NodeDiedError) or getattr(error, "preempted", False):
            return self._lost(slot)
        outcome = None
        if isinstance(error, ray.exceptions.OutOfMemoryError):
            cause = "Ray ended its process because the node ran low on memory"
            outcome = Outcome.of(Ending.HOST_MEMORY, cause)
        elif not isinstance(error, ray.exceptions.RayActorError):
            # The trial broke the worker's own code, or left a result that cannot be read.
            text = str(error).encode(errors="backslashreplace").decode()
            outcome = Outcome.of(Ending.ERROR, text.strip().rpartition("\n")[2][:300], text)
        self.kill(slot, outcome)
        return None

    def _examined(
        self, known: Outcome | None, slot: WorkerHandle, answer: Future[tuple[int, Outcome]]
    ) -> Died:
        """A node that can answer is alive, so the death was the trial's own."""
        if answer.exception() is not None:
            return self._lost(slot)
        self._bury(slot)
        attempt, found = answer.result()
        attempts = [assignment.checkpoint.attempt for _, assignment in slot.batch]
        if attempt not in attempts and known is None:
            return Died(slot, Outcome.of(Ending.LOST, "its worker ended before it began"))
        outcome = replace(known or found, output=found.output, values=found.values)
        return Died(slot, outcome, attempts.index(attempt) if attempt in attempts else 0)

    def _lost(self, slot: WorkerHandle) -> Died:
        self._bury(slot)
        return Died(slot, Outcome.of(Ending.LOST, NODE_LOST))

    def _bury(self, slot: WorkerHandle) -> None:
        del self.slots[slot.name]
        slot.awaited = None
        if self._relay is not None:
            self._relay.forget(slot.name)
