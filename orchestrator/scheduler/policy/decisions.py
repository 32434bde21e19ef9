"""What runs next, on what share, and what a failure means. No Ray, no clock and no I/O."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence

from orchestrator.grid.file.spec import Execution
from orchestrator.scheduler.messages import Ending, Outcome, Work
from orchestrator.scheduler.policy.gpu_packing import Packing
from orchestrator.scheduler.policy.shares import Appetites, Share, grown

NODE_LOSSES = 50
"""How often one trial may lose its node in one submit, apart from `retries`."""
SUSPECT_LOSSES = 3
"""A container that runs out of memory dies whole, and looks like a lost node. So a trial whose
node dies this often in a row, with no checkpoint between, gets a larger share."""
FATAL_LOSSES = 10
"""It fails after this many on the largest share."""
EQUAL_FAILURES = 10
BATCH_SECONDS = 0.05
"""Trials much shorter than a round trip to an actor go out together, about this much at a time."""
BATCH_EVIDENCE = 50
LARGEST_BATCH = 100


class Policy:
    """Hands out each trial until it is done or has failed for good.

    A trial waits in the queue of its level: the number of times that its share has been doubled.
    Lower levels go first, so that a large share does not hold up many small ones.
    """

    def __init__(self, execution: Execution, nodes: Sequence[Share]) -> None:
        self.nodes = nodes
        self.halt: Outcome | None = None
        """Set once the first trials have all failed in this way."""
        self.unfinished = 0
        self.unwanted: Collection[str] = ()
        """Running trials that get no further attempt, and do not count as failed."""
        self.given_up: set[str] = set()
        self._execution = execution
        self._sources: deque[Iterator[Work]] = deque()
        self._unread = 0
        self._queues: defaultdict[int, deque[Work]] = defaultdict(deque)
        self._running: dict[str, int] = {}
        self._waiting: defaultdict[str, list[Work]] = defaultdict(list)
        self._open_prerequisites: set[str] = set()
        self._broken_prerequisites: dict[str, Outcome] = {}
        self._failed: list[tuple[Work, Outcome]] = []
        self._failures: Counter[str] = Counter()
        self._losses: Counter[str] = Counter()
        self._attempts: dict[str, int] = {}
        self._nodes_taken: Counter[str] = Counter()
        self._first: dict[str, str | None] = {}
        self._recent_seconds: deque[float] = deque(maxlen=BATCH_EVIDENCE)
        self._appetites = Appetites()
        self._packing = Packing()
        self._saw_gpu = False
        self.gpus_unusable = False
        """Trials that do not ask for a GPU then get none."""

    def add(self, works: Iterable[Work], count: int) -> None:
        """More trials, at any time. They are read lazily. A prerequisite precedes its users."""
        self._sources.append(iter(works))
        self._unread += count
        self.unfinished += count

    def clear(self) -> None:
        """Forgets the trials that are not running. Added again, they keep their counts."""
        for works in (*self._queues.values(), *self._waiting.values()):
            self._attempts |= {work.trial: work.attempts for work in works if work.attempts}
        for waiting in (self._sources, self._queues, self._waiting):
            waiting.clear()
        self._open_prerequisites &= self._running.keys()
        self._unread, self.unfinished = 0, len(self._running)

    def share(self, level: int = 0) -> Share:
        asked = self._execution.resources
        if asked.gpu is not None and asked.gpu != "auto":
            gpu = asked.gpu
        elif not self.gpus_unusable and (self._saw_gpu or any(node.gpu for node in self.nodes)):
            # When every GPU is pre-empted, trials wait for another and do not move to CPUs.
            self._saw_gpu = True
            # Rounded down to the four decimals that Ray keeps, so that the parts fit in a whole.
            gpu = math.floor(1e4 / self._packing.per_gpu) / 1e4
        else:
            gpu = 0
        return grown(Share(asked.cpu, gpu, asked.memory), level, self.nodes)

    def demand(self) -> tuple[Share, int] | None:
        """The share that the next trial needs, and at most how many could start on one now."""
        level = self._next_level()
        if level is None:
            return None
        return self.share(level), len(self._queues[level]) + (self._unread if level == 0 else 0)

    def take(self, share: Share, workers: int = 1) -> list[Work]:
        """The next trials for an idle worker: usually one, and none if it has the wrong share."""
        level = self._next_level()
        if level is None or self.share(level) != share:
            return []
        batch = [self._start(level)]
        size = self._batch_size(workers)
        while len(batch) < size and self._next_level() == level:
            batch.append(self._start(level))
        return batch

    def give_back(self, works: Sequence[Work]) -> None:
        """Returns trials of a batch that was cut short, at no charge."""
        for work in reversed(works):
            level = self._running.pop(work.trial)
            work.attempts -= 1
            if work.trial in self.unwanted:
                self._finish(work)
            else:
                self._queues[level].appendleft(work)

    def settle(
        self,
        work: Work,
        share: Share,
        outcome: Outcome,
        gpu_memory: int = 0,
        took_node: bool = False,
    ) -> None:
        """`took_node`: its node died under it, without warning and before it saved anything."""
        level = self._running.pop(work.trial)
        per_gpu = round(1 / share.gpu) if 0 < share.gpu <= 1 else 0
        packs = self._execution.resources.gpu == "auto" and per_gpu > 0
        taken = (self._nodes_taken.pop(work.trial, 0) + 1) * took_node
        ending = Ending.HOST_MEMORY if taken >= SUSPECT_LOSSES else outcome.ending
        if outcome.ending == Ending.DONE:
            self._recent_seconds.append(outcome.seconds)
            self._appetites.finished(work, level)
            if packs and level == 0:
                peak = outcome.peak_gpu_memory / gpu_memory if gpu_memory else 0
                self._packing.finished(per_gpu, work.cost, outcome.seconds, peak)
            self._finish(work)
        elif work.trial in self.unwanted:
            self._finish(work)
        elif outcome.ending == Ending.GPU_MEMORY and packs and level == 0 and per_gpu > 1:
            self._packing.ran_short(per_gpu)
            self._queues[level].appendleft(work)
        elif self._can_grow(share, level, ending):
            self._appetites.ran_short(work, level + 1)
            self._queues[level + 1].appendleft(work)
        elif taken >= FATAL_LOSSES:
            cause = f"its node died {taken} times in a row; it may need more memory than one has"
            self._fail(work, Outcome.of(Ending.LOST, cause))
        elif self._may_retry(work, outcome.ending):
            if taken:
                self._nodes_taken[work.trial] = taken
            self._queues[level].appendleft(work)
        else:
            self._fail(work, outcome)

    def failed(self) -> list[tuple[Work, Outcome]]:
        """The trials that have failed for good since the last call."""
        failed, self._failed = self._failed, []
        return failed

    def _start(self, level: int) -> Work:
        work = self._queues[level].popleft()
        work.attempts += 1
        self._running[work.trial] = level
        if len(self._first) < EQUAL_FAILURES:
            self._first.setdefault(work.trial, None)
        return work

    def _batch_size(self, workers: int) -> int:
        execution = self._execution
        if execution.fresh or execution.timeout or len(self._recent_seconds) < BATCH_EVIDENCE:
            return 1
        affordable = BATCH_SECONDS / max(*self._recent_seconds, 1e-6)
        return int(min(LARGEST_BATCH, affordable, self._unread / (4 * workers)))

    def _next_level(self) -> int | None:
        """The lowest level whose first trial belongs there by all that has been learned."""
        while True:
            while not self._queues[0] and self._sources:
                work = next(self._sources[0], None)
                if work is None:
                    self._sources.popleft()
                else:
                    self._unread -= 1
                    self._admit(work)
            level = min((level for level, queue in self._queues.items() if queue), default=None)
            if level is None:
                return None
            learned = self._appetites.level(self._queues[level][0])
            if learned <= level:
                return level
            self._queues[learned].append(self._queues[level].popleft())

    def _admit(self, work: Work) -> None:
        work.attempts = self._attempts.pop(work.trial, work.attempts)
        if work.is_prerequisite:
            self._open_prerequisites.add(work.trial)
        for name, trial in work.needs.items():
            if broken := self._broken_prerequisites.get(trial):
                cause = f"its prerequisite {name} failed: {broken.cause}"
                self._fail(work, Outcome(Ending.ERROR, cause=cause, site=f"prerequisite {name}"))
                return
            if trial in self._open_prerequisites:
                self._waiting[trial].append(work)
                return
        self._queues[0].append(work)

    def _can_grow(self, share: Share, level: int, ending: Ending) -> bool:
        if ending == Ending.GPU_MEMORY:
            return self.share(level + 1).gpu > share.gpu
        return ending == Ending.HOST_MEMORY and self.share(level + 1) != share

    def _may_retry(self, work: Work, ending: Ending) -> bool:
        if ending == Ending.STOPPED:
            return True
        if ending == Ending.LOST:
            self._losses[work.trial] += 1
            return self._losses[work.trial] <= NODE_LOSSES
        self._failures[work.trial] += 1
        return self._failures[work.trial] <= self._execution.retries

    def _fail(self, work: Work, outcome: Outcome) -> None:
        self._failed.append((work, outcome))
        self.given_up.add(work.trial)
        if work.is_prerequisite:
            self._broken_prerequisites[work.trial] = outcome
        if work.trial in self._first:
            self._first[work.trial] = outcome.site
            if list(self._first.values()) == [outcome.site] * EQUAL_FAILURES:
                self.halt = outcome
        self._finish(work)

    def _finish(self, work: Work) -> None:
        self.unfinished -= 1
        if work.is_prerequisite:
            self._open_prerequisites.discard(work.trial)
            for waiting in self._waiting.pop(work.trial, []):
                self._admit(waiting)
