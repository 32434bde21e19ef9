"""The loop that joins the policy, the pool of actors and the store."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Grid
from orchestrator.scheduler.cluster.connection import Cluster, Node, Supply
from orchestrator.scheduler.folders.shared_files import SharedFiles
from orchestrator.scheduler.live_feed import LiveFeed
from orchestrator.scheduler.messages import Assignment, Ending, Greeting, Outcome, Work
from orchestrator.scheduler.policy.decisions import EQUAL_FAILURES, Policy
from orchestrator.scheduler.policy.forecast import Forecast, lengths_by_pace
from orchestrator.scheduler.policy.node_wait import RoomWatch
from orchestrator.scheduler.policy.shares import capacity, workers_wanted
from orchestrator.scheduler.pool import NODE_LOST, Died, Event, Pool, Returned, Slot, Started
from orchestrator.scheduler.recorder import Recorder
from orchestrator.words import duration

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
NODES_SECONDS = 2.0
PAUSE_SECONDS = 2.0
"""A longer gap between ticks is the driver's own absence, which no deadline counts."""
LAST_WORDS_SECONDS = 2.0
"""How long a stop waits for the output of the trials that it had to kill."""
START_FAILURES = 8
UNUSABLE_NODES = 5
"""After this many in a row no more nodes are asked for, since each new one costs money."""
WARM_UP_SECONDS = 30
"""A worker's first trial says little about the others if it is shorter than this."""
_BLIND = "torch cannot use its GPU"


@dataclass(frozen=True)
class Progress:
    failed: int
    running: list[dict[str, Any]]
    """As in `claims.Run`."""
    seconds_left: float | None


def _label(work: Work) -> str:
    return " ".join([*work.traits, f"seed={work.seed}"])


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
        self.stopped = False
        self.cpu_notice: str | None = None
        """Why trials run on the CPU although there is a GPU."""
        self.clear_to_begin: Callable[[list[Work]], list[Work] | None] = lambda works: works
        """Which of these no other run has. None: begin nothing yet."""
        self.on_done: Callable[[str, float], None] = lambda trial, seconds: None
        self._aside: list[Work] = []
        self._grid = grid
        self._cluster = cluster
        self._pool = pool
        self._recorder = recorder
        self._live = live
        self._limit = workers
        self._watch = watch
        self._policy = Policy(grid.execution, [])
        self._nodes: list[Node] = []
        self._idle: list[Slot] = []
        self._said: set[str] = set()
        self._shared_files = SharedFiles()
        self._start_failures = 0
        self._room = RoomWatch(may_grow=not cluster.embedded)
        self._draining: set[str] = set()
        self._sound_nodes: set[str] = set()
        self._unusable: list[str] = []
        """What was wrong with each node since the last new one that was sound."""
        self._look_at_nodes()

    def capacity(self) -> int:
        """How many trials can run at once on the nodes that there are now."""
        room = capacity(self._policy.share(), self._policy.nodes)
        return max(1, min(room, self._limit or room))

    def running(self) -> dict[str, Work]:
        return {work.trial: work for slot in self._busy() for work, _ in slot.batch}

    def set_aside(self) -> set[str]:
        """The trials that were left to another run. They wait for `replace_queue`."""
        return {work.trial for work in self._aside}

    def given_up(self) -> set[str]:
        return self._policy.given_up

    def replace_queue(
        self, works: Iterable[Work], count: int, forecast: Forecast, unwanted: Collection[str]
    ) -> None:
        """`works` replace all that are not running. Running trials that are `unwanted` end."""
        self._policy.give_back(self._aside)
        self._policy.clear()
        self._policy.add(works, count)
        self._aside, self._forecast, self._policy.unwanted = [], forecast, unwanted
        for slot in self._busy():
            if any(work.trial in unwanted for work, _ in slot.batch):
                self._end_soon(slot)

    def run(self) -> None:
        """Returns when the queue's trials have ended, or after a stop. It can be called again."""
        tick_at = nodes_at = time.monotonic()
        while self._policy.unfinished and not (self.stopped and not self._busy()):
            if (now := time.monotonic()) >= tick_at:
                if now - tick_at > PAUSE_SECONDS:
                    for slot in self._busy():
                        slot.deadline += now - tick_at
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

    def drain(self, node: str) -> None:
        """Has a node's trials checkpoint and go back to the queue, and gives it no more."""
        self._draining.add(node)
        self._pool.shunned.setdefault(node, "it is being drained")
        for slot in list(self._pool.slots.values()):
            if slot.greeting is not None and slot.greeting.node == node:
                if slot.batch:
                    self._ask_to_stop(slot)
                else:
                    self._idle.remove(slot)
                    self._pool.retire(slot)

    def busy_nodes(self) -> set[str]:
        return {slot.greeting.node for slot in self._busy() if slot.greeting is not None}

    def _busy(self) -> list[Slot]:
        return [slot for slot in self._pool.slots.values() if slot.batch]

    def _tick(self, now: float) -> None:
        if self._watch(self._progress(self._busy(), now)) or self.stopped:
            self._stop()
        self._pool.exchange_beats()
        self._live.follow(self._busy())
        for slot in self._busy():
            if slot.beat and slot.beat.warning:
                self._say(slot.beat.warning)
            if slot.beat:
                self._shared_files.note(slot.beat.trial, slot.beat.wrote)
            if slot.beat and slot.beat.stopping:
                self._give_grace(slot)
            if now > slot.deadline and not slot.dead:
                self._end_overdue(slot)
        self._dispatch()
        self._resize()

    def _end_overdue(self, slot: Slot) -> None:
        slot.overdue = True
        late = Outcome.timed_out(self._grid.execution.timeout or 0)
        self._pool.kill(slot, Outcome(Ending.STOPPED) if slot.stopping else late)

    def _stop(self) -> None:
        self.stopped = True
        for slot in self._busy():
            self._end_soon(slot)
            if slot.dead:
                slot.deadline = min(slot.deadline, time.monotonic() + LAST_WORDS_SECONDS)

    def _end_soon(self, slot: Slot) -> None:
        """After its checkpoint, or at once if it can have none."""
        self._ask_to_stop(slot)
        assert slot.greeting is not None
        if not (slot.greeting.can_checkpoint or slot.dead):
            slot.deadline = 0

    def _ask_to_stop(self, slot: Slot) -> None:
        slot.asked_to_stop = True
        self._give_grace(slot)

    def _give_grace(self, slot: Slot) -> None:
        if not (slot.stopping or slot.dead):
            slot.deadline = time.monotonic() + self._grid.execution.grace
        slot.stopping = True

    def _progress(self, busy: list[Slot], now: float) -> Progress:
        running: list[dict[str, Any]] = []
        for slot in busy:
            assert slot.greeting is not None
            beat = slot.beat if slot.beat and slot.beat.trial == slot.batch[0][0].trial else None
            running.append(
                {
                    "trial": slot.batch[0][0].trial,
                    "host": slot.greeting.host,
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
        while self._idle and not self.stopped and (demand := self._policy.demand()):
            slot = self._idle.pop()
            if slot.share != demand[0]:
                self._pool.retire(slot)
                continue
            taken = self._policy.take(slot.share, len(self._pool.slots))
            if (works := self.clear_to_begin(taken)) is None:
                self._policy.give_back(taken)
                self._idle.append(slot)
                return
            if len(works) < len(taken):
                self._aside += [work for work in taken if work not in works]
            if not works:
                self._idle.append(slot)
                continue
            title = f"{self._grid.name} {_label(works[0])}"
            title += f" and {len(works) - 1} more" if len(works) > 1 else ""
            batch = [(work, self._recorder.assignment(work)) for work in works]
            self._pool.assign(slot, batch, title)

    def _resize(self) -> None:
        demand = None if self.stopped else self._policy.demand()
        share, ready = demand or (None, 0)
        if self._cluster.supply is not None and not self.stopped:
            self._tend(self._cluster.supply, ready)
        slots = list(self._pool.slots.values())
        starting = [slot for slot in slots if slot.greeting is None]
        kept = [slot for slot in starting if slot.share == share][:ready]
        for slot in set(starting) - set(kept):
            self._pool.retire(slot)
        if share is None:
            # Others may want an existing cluster's resources while the last trials finish.
            while len(self._idle) > 1 and not self._cluster.embedded:
                self._pool.retire(self._idle.pop())
            return
        may_grow = not self._cluster.embedded and self._cluster.supply is None
        if len(self._unusable) >= UNUSABLE_NODES:
            may_grow = False
            if not capacity(share, self._policy.nodes):
                raise OrchError(f"no trial can run on any node that joins: {self._unusable[-1]}")
        if self._cluster.supply is None:
            self._room.check(share, self._policy.nodes, any_shunned=bool(self._pool.shunned))
        started = [
            slot.share
            for slot in slots
            if slot.greeting and slot.greeting.node not in self._draining
        ]
        limit = self._limit and self._limit - (len(slots) - len(starting) - len(started))
        wanted = workers_wanted(share, ready, started, self._policy.nodes, limit, may_grow)
        for _ in range(wanted - len(kept)):
            self._pool.spawn(share)

    def _tend(self, supply: Supply, ready: int) -> None:
        trials = min(len(self._busy()) + ready, self._limit or self._policy.unfinished)
        ending = supply.tend(self._nodes, self.busy_nodes(), self._policy.share(), trials)
        if new := set(ending) - self._draining:
            for node in new:
                self.drain(node)
            self._look_at_nodes()

    def _look_at_nodes(self) -> None:
        self._nodes = self._cluster.nodes()
        for gone in self._draining - {node.id for node in self._nodes}:
            self._pool.shunned.pop(gone, None)
        self._policy.nodes = [n.size for n in self._nodes if n.id not in self._pool.shunned]
        for event in self._pool.give_up_on({node.id for node in self._nodes}):
            self._handle(event)

    def _handle(self, event: Event) -> None:
        slot = event.slot
        match event:
            case Started():
                self._started(slot, event.error)
            case Returned(outcomes=outcomes):
                seconds = (time.monotonic() - slot.since) / len(outcomes)
                for index, outcome in enumerate(outcomes):
                    self._settle(slot, index, outcome, seconds)
                self._policy.give_back([work for work, _ in slot.batch[len(outcomes) :]])
                slot.batch, slot.warm = [], True
                if outcomes[-1].worker_spent or slot.stopping:
                    self._pool.retire(slot)
                else:
                    self._idle.append(slot)
            case Died(outcome=outcome, culprit=culprit):
                outcome.missed_checkpoint = True
                self._settle(slot, culprit, outcome, 0)
                self._policy.give_back([w for i, (w, _) in enumerate(slot.batch) if i != culprit])

    def _started(self, slot: Slot, error: str | None) -> None:
        greeting = slot.greeting
        if greeting is None:
            self._start_failures += 1
            if self._start_failures >= max(START_FAILURES, 2 * self.capacity()):
                raise OrchError(f"workers keep dying as they start:\n{error}")
        elif greeting.node in self._draining:
            self._pool.retire(slot)
        elif greeting.problem and not greeting.blind_to_gpu:
            self._shun(slot, greeting, greeting.problem)
        elif greeting.problem and self._may_find_gpus(but=greeting.node):
            self._shun(slot, greeting, f"{_BLIND}: {greeting.problem}")
        elif greeting.problem and self._grid.execution.resources.gpu is None:
            self._fall_back_on_cpus(greeting)
            self._pool.retire(slot)
        else:
            if greeting.node not in self._sound_nodes:
                self._sound_nodes.add(greeting.node)
                self._unusable.clear()
            self._start_failures = 0
            self._room.ever_started = True
            self._idle.append(slot)
            if not greeting.reaches_store:
                self._say(
                    f"Workers on {greeting.host} cannot reach the store, so their checkpoints, "
                    "models and files pass through this process, which is slower."
                )

    def _shun(self, slot: Slot, greeting: Greeting, problem: str) -> None:
        where = next((n.address for n in self._nodes if n.id == greeting.node), greeting.host)
        self._say(f"No trial will run on {where}: {problem}")
        if self._cluster.supply is not None:
            self._cluster.supply.refuse(greeting.node, problem)
        elif greeting.node not in self._pool.shunned:
            self._unusable.append(problem)
        self._pool.shunned[greeting.node] = problem
        self._pool.retire(slot)
        self._look_at_nodes()

    def _may_find_gpus(self, but: str) -> bool:
        """Trials fail, or move to the CPU, only when the last node with GPUs proves of no use."""
        others = {n.id for n in self._nodes if n.size.gpu} - {but, *self._pool.shunned}
        return bool(others) or self._cluster.supply is not None or but in self._pool.shunned

    def _fall_back_on_cpus(self, greeting: Greeting) -> None:
        self._policy.gpus_unusable = True
        self.cpu_notice = f"torch cannot use the GPU on {greeting.host}: {greeting.problem}"
        self._say(f"Trials run on all the CPU cores, because {self.cpu_notice}")
        for node, problem in list(self._pool.shunned.items()):
            if problem.startswith(_BLIND):
                del self._pool.shunned[node]
        self._unusable.clear()
        self._look_at_nodes()

    def _settle(self, slot: Slot, index: int, outcome: Outcome, seconds: float) -> None:
        work, assignment = slot.batch[index]
        assert slot.greeting is not None
        if outcome.warning:
            self._say(outcome.warning)
        self._shared_files.note(work.trial, outcome.wrote)
        if outcome.ending != Ending.DONE and (slot.stopping or outcome.ending == Ending.STOPPED):
            self._settle_stop(slot, work, outcome)
        took_node = False
        if outcome.ending in (Ending.STOPPED, Ending.LOST) and not (self.stopped or outcome.saved):
            took_node = self._weigh_loss(slot, work, assignment, outcome)
        if outcome.ending == Ending.DONE and work.is_prerequisite and outcome.model is None:
            outcome.ending = Ending.ERROR
            outcome.cause = outcome.site = "a prerequisite must call trial.keep(...)"
            if outcome.stopped_early:
                outcome.cause = f"`stop_if` ended this prerequisite: {outcome.stopped_early}"
        self._live.ended(assignment, outcome)
        self._recorder.attempt_ended(work, outcome, slot.greeting.host)
        if outcome.ending == Ending.DONE:
            self._recorder.done(work, assignment, outcome, slot.greeting)
            self.on_done(work.trial, math.inf if assignment.restore else outcome.seconds)
            whole = not (assignment.restore or assignment.kept or assignment.folder)
            typical = slot.warm or self._grid.execution.fresh or seconds > WARM_UP_SECONDS
            self._forecast.finished(work.trial, seconds if whole and typical else None)
        self._policy.settle(work, slot.share, outcome, slot.greeting.gpu_memory, took_node)

    def _settle_stop(self, slot: Slot, work: Work, outcome: Outcome) -> None:
        assert slot.greeting is not None
        if work.trial in self._policy.unwanted:
            outcome.cause = "cancelled"
        elif outcome.missed_checkpoint and slot.greeting.can_checkpoint:
            advice = ""
            if slot.overdue:
                grace = duration(self._grid.execution.grace)
                outcome.cause, advice = f"it did not save within {grace}", " Raise `grace`."
            log.warning(
                f"Trial {work.trial[:8]} ({_label(work)}) missed its checkpoint: {outcome.cause}. "
                f"What it did since its last one is lost.{advice}"
            )
        # A trial that gets a SIGTERM in every attempt and never saves must not run for ever.
        free = slot.asked_to_stop or outcome.saved
        outcome.ending = Ending.STOPPED if free else Ending.LOST

    def _weigh_loss(self, slot: Slot, work: Work, assignment: Assignment, outcome: Outcome) -> bool:
        """Fails a trial that got nowhere in a whole Slurm job. Returns `took_node`."""
        assert slot.greeting is not None
        supply = self._cluster.supply
        life = supply and supply.whole_life(slot.greeting.node)
        had_it_all = life and time.monotonic() - slot.since >= 0.9 * life
        # Under Slurm a trial that runs out of memory dies alone.
        suspect = supply is None and outcome.cause == NODE_LOST and not slot.stopping
        if not (had_it_all or suspect):
            return False
        following = self._recorder.assignment(replace(work, attempts=work.attempts + 1))
        if following.restore != assignment.restore:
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

    def _record_failures(self) -> None:
        for work, outcome in self._policy.failed():
            self.failed += 1
            self._recorder.failed(work, outcome)
            self._forecast.finished(work.trial, None)
            if outcome.site not in self._said:
                self._said.add(outcome.site)
                log.warning(
                    f"A trial failed ({' '.join(work.traits) or work.trial}): {outcome.cause}"
                )
        if self._policy.halt is not None:
            self._stop()

    def _say(self, warning: str) -> None:
        if warning not in self._said:
            self._said.add(warning)
            log.warning(warning)
