"""What runs next, on what share, and what a failure means. No Ray, no clock and no I/O."""

from __future__ import annotations

import math
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice

from orchestrator.grid.file.spec import Execution
from orchestrator.scheduler.messages import Ending, Outcome, TrialSpec
from orchestrator.scheduler.policy.gpu_packing import GpuPacker
from orchestrator.scheduler.policy.resources import MemoryEstimator, ResourceRequest, grown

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
LARGEST_BATCH = 200
SHORT_GPU_SECONDS = 60
"""A GPU trial shorter than this gains from the graphs that its worker recorded for the last one."""
LOOKAHEAD = 2000
"""How far down the queue a worker looks for another seed of its last trial."""


class Policy:
    """Hands out each trial until it is done or has failed for good.

    A trial waits in the queue of its level: the number of times that its share has been doubled.
    Lower levels go first, so that a large share does not hold up many small ones.
    """

    def __init__(self, execution: Execution, nodes: Sequence[ResourceRequest]) -> None:
        self.nodes = nodes
        self.halt: Outcome | None = None
        """Set once the first trials have all failed in this way."""
        self.unfinished = 0
        self.unwanted: Collection[str] = ()
        """Running trials that get no further attempt, and do not count as failed."""
        self._execution = execution
        self._source: Iterator[TrialSpec] = iter(())
        self._unread = 0
        self._queues: defaultdict[int, deque[TrialSpec]] = defaultdict(deque)
        self._running: dict[str, int] = {}
        self._failed: list[tuple[TrialSpec, Outcome]] = []
        self._failures: Counter[str] = Counter()
        self._losses: Counter[str] = Counter()
        self._attempts: dict[str, int] = {}
        self._nodes_taken: Counter[str] = Counter()
        self._first: dict[str, str | None] = {}
        self._recent_seconds: deque[float] = deque(maxlen=BATCH_EVIDENCE)
        self._short_gpu_trials: Counter[tuple[str, ...]] = Counter()
        """How many have finished, by their traits."""
        self._memory = MemoryEstimator()
        self._packing = GpuPacker()
        self._saw_gpu = False
        self.gpus_unusable = False
        """Trials that do not ask for a GPU then get none."""

    def add(self, specs: Iterable[TrialSpec], count: int) -> None:
        """More trials, at any time. They are read lazily."""
        self._source = chain(self._source, specs)
        self._unread += count
        self.unfinished += count

    def clear(self) -> None:
        """Forgets the trials that are not running. Added again, they keep their counts."""
        for specs in self._queues.values():
            self._attempts |= {spec.trial: spec.attempts for spec in specs if spec.attempts}
        self._source = iter(())
        self._queues.clear()
        self._unread, self.unfinished = 0, len(self._running)

    def request(self, level: int = 0) -> ResourceRequest:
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
        return grown(ResourceRequest(asked.cpu, gpu, asked.memory), level, self.nodes)

    def demand(self) -> tuple[ResourceRequest, int] | None:
        """The share that the next trial needs, and at most how many could start on one now."""
        level = self._next_level()
        if level is None:
            return None
        return self.request(level), len(self._queues[level]) + (self._unread if level == 0 else 0)

    def take(
        self, request: ResourceRequest, workers: int = 1, last: TrialSpec | None = None
    ) -> list[TrialSpec]:
        """The next trials for an idle worker: usually one, and none if it has the wrong share.

        `last` is the trial that the worker ran before.
        """
        level = self._next_level()
        if level is None or self.request(level) != request:
            return []
        if last is not None:
            self._bring_next_seed_forward(last, level)
        batch = [self._start(level)]
        size = self._batch_size(workers)
        while len(batch) < size and self._next_level() == level:
            batch.append(self._start(level))
        return batch

    def give_back(self, specs: Sequence[TrialSpec]) -> None:
        """Returns trials of a batch that was cut short, at no charge."""
        for spec in reversed(specs):
            level = self._running.pop(spec.trial)
            spec.attempts -= 1
            if spec.trial in self.unwanted:
                self.unfinished -= 1
            else:
                self._queues[level].appendleft(spec)

    def settle(
        self,
        spec: TrialSpec,
        request: ResourceRequest,
        outcome: Outcome,
        gpu_memory: int = 0,
        took_node: bool = False,
    ) -> None:
        """`took_node`: its node died under it, without warning and before it saved anything."""
        level = self._running.pop(spec.trial)
        per_gpu = round(1 / request.gpu) if 0 < request.gpu <= 1 else 0
        packs = self._execution.resources.gpu == "auto" and per_gpu > 0
        taken = (self._nodes_taken.pop(spec.trial, 0) + 1) * took_node
        ending = Ending.HOST_MEMORY if taken >= SUSPECT_LOSSES else outcome.ending
        if outcome.ending == Ending.DONE:
            self._recent_seconds.append(outcome.seconds)
            self._memory.finished(spec, level)
            if request.gpu and outcome.seconds < SHORT_GPU_SECONDS:
                self._short_gpu_trials[spec.traits] += 1
            if packs and level == 0:
                peak = outcome.peak_gpu_memory / gpu_memory if gpu_memory else 0
                self._packing.finished(per_gpu, spec.cost, outcome.seconds, peak)
            self.unfinished -= 1
        elif spec.trial in self.unwanted:
            self.unfinished -= 1
        elif outcome.ending == Ending.GPU_MEMORY and packs and level == 0 and per_gpu > 1:
            self._packing.ran_short(per_gpu)
            self._queues[level].appendleft(spec)
        elif self._can_grow(request, level, ending):
            self._memory.ran_short(spec, level + 1)
            self._queues[level + 1].appendleft(spec)
        elif taken >= FATAL_LOSSES:
            cause = f"its node died {taken} times in a row; it may need more memory than one has"
            self._fail(spec, Outcome.of(Ending.LOST, cause))
        elif self._may_retry(spec, outcome.ending):
            if taken:
                self._nodes_taken[spec.trial] = taken
            self._queues[level].appendleft(spec)
        else:
            self._fail(spec, outcome)

    def failed(self) -> list[tuple[TrialSpec, Outcome]]:
        """The trials that have failed for good since the last call."""
        failed, self._failed = self._failed, []
        return failed

    def _bring_next_seed_forward(self, last: TrialSpec, level: int) -> None:
        """Gives a worker the shape of its last short GPU trial again, in rounds of seeds.

        The rounds have 1, 2, 4, ... seeds, so that part of a run still draws a whole figure.
        """
        finished = self._short_gpu_trials[last.traits]
        # True at 0, 1, 3, 7, ...
        between_rounds = (finished + 1).bit_count() == 1
        if between_rounds:
            return
        self._read_source(LOOKAHEAD)
        queue = self._queues[level]
        for index, spec in enumerate(islice(queue, LOOKAHEAD)):
            if spec.traits == last.traits:
                del queue[index]
                queue.appendleft(spec)
                return

    def _read_source(self, count: int) -> None:
        """Reads trials until `count` wait at the lowest level, or none is left."""
        for spec in islice(self._source, max(0, count - len(self._queues[0]))):
            self._unread -= 1
            spec.attempts = self._attempts.pop(spec.trial, spec.attempts)
            self._queues[0].append(spec)

    def _start(self, level: int) -> TrialSpec:
        spec = self._queues[level].popleft()
        spec.attempts += 1
        self._running[spec.trial] = level
        if len(self._first) < EQUAL_FAILURES:
            self._first.setdefault(spec.trial, None)
        return spec

    def _batch_size(self, workers: int) -> int:
        execution = self._execution
        if execution.fresh or execution.timeout or len(self._recent_seconds) < BATCH_EVIDENCE:
            return 1
        affordable = BATCH_SECONDS * BATCH_EVIDENCE / max(sum(self._recent_seconds), 1e-6)
        waiting = self._unread + len(self._queues[0])
        return int(min(LARGEST_BATCH, affordable, waiting / (4 * workers)))

    def _next_level(self) -> int | None:
        """The lowest level whose first trial belongs there by all that has been learned."""
        while True:
            self._read_source(1)
            level = min((level for level, queue in self._queues.items() if queue), default=None)
            if level is None:
                return None
            learned = self._memory.level(self._queues[level][0])
            if learned <= level:
                return level
            self._queues[learned].append(self._queues[level].popleft())

    def _can_grow(self, request: ResourceRequest, level: int, ending: Ending) -> bool:
        if ending == Ending.GPU_MEMORY:
            return self.request(level + 1).gpu > request.gpu
        return ending == Ending.HOST_MEMORY and self.request(level + 1) != request

    def _may_retry(self, spec: TrialSpec, ending: Ending) -> bool:
        if ending == Ending.STOPPED:
            return True
        if ending == Ending.LOST:
            self._losses[spec.trial] += 1
            return self._losses[spec.trial] <= NODE_LOSSES
        self._failures[spec.trial] += 1
        return self._failures[spec.trial] <= self._execution.retries

    def _fail(self, spec: TrialSpec, outcome: Outcome) -> None:
        self._failed.append((spec, outcome))
        if spec.trial in self._first:
            self._first[spec.trial] = outcome.site
            if list(self._first.values()) == [outcome.site] * EQUAL_FAILURES:
                self.halt = outcome
        self.unfinished -= 1
