"""The real ordering and policy, on a simulated cluster of GPUs that are pre-empted.

    python -m benchmarks.simulation [--gpus 1000]

Trial lengths are log-uniform from 2 minutes to 4 hours, and the policy knows them only through cost
hints that are off by about 20%. A node of 8 GPUs is pre-empted once in 8 hours, is replaced after
3 minutes, and its trials lose what they did since their last checkpoint. A worker takes 10 s to
start. The lower bound is all work spread over the GPU time that was really there, with none lost.
"""

from __future__ import annotations

import argparse
import heapq
import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from benchmarks.timed import verdict
from orchestrator.grid.file.spec import Execution
from orchestrator.planning.trial_queue import in_running_order
from orchestrator.scheduler.messages import Ending, Outcome, TrialSpec
from orchestrator.scheduler.policy.decisions import Policy
from orchestrator.scheduler.policy.resources import ResourceRequest

NODE = ResourceRequest(64, 8)
SHORTEST, LONGEST = 120, 4 * 3600
HINT_ERROR = 0.2
NODE_LIFE, NODE_GAP, WORKER_START = 8 * 3600, 180, 10
SEEDS = 5


@dataclass(frozen=True)
class Run:
    trials: int
    preemptions: int
    makespan: float
    lower_bound: float


class _Simulation:
    def __init__(self, gpus: int, settings: int, seed: int) -> None:
        self.random = random.Random(seed)
        self.nodes = gpus // int(NODE.gpu)
        lengths = [SHORTEST * (LONGEST / SHORTEST) ** self.random.random() for _ in range(settings)]
        hints = [length * self.random.lognormvariate(0, HINT_ERROR) for length in lengths]
        rows = [(f"{i}-{s}", s, hints[i]) for s in range(SEEDS) for i in range(settings)]
        self.left = {trial: lengths[int(trial.partition("-")[0])] for trial, _, _ in rows}
        trials = pl.DataFrame(rows, schema=["trial", "seed", "cost"], orient="row").with_columns(
            is_prerequisite=False, needs=pl.lit(None, pl.String), failed_at=None
        )
        self.execution = Execution()
        self.policy = Policy(self.execution, [NODE] * self.nodes)
        ordered = in_running_order(trials, gpus).select("trial", "seed", "cost").iter_rows()
        self.policy.add((TrialSpec(t, seed, cost=cost) for t, seed, cost in ordered), len(rows))
        self.now = 0.0
        self.outages: list[float] = []
        self.idle: list[tuple[int, int]] = []
        self.busy: dict[tuple[int, int], tuple[TrialSpec, float]] = {}
        self.events: list[tuple[float, int, Callable[[], None]]] = []
        self.order = itertools.count()

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self.events, (self.now + seconds, next(self.order), action))

    def join(self, node: int) -> None:
        self.idle += [(node, gpu) for gpu in range(int(NODE.gpu))]
        self.after(self.random.expovariate(1 / NODE_LIFE), lambda: self.preempt(node))

    def preempt(self, node: int) -> None:
        self.outages.append(self.now)
        self.idle = [worker for worker in self.idle if worker[0] != node]
        for gpu in range(int(NODE.gpu)):
            if (node, gpu) in self.busy:
                work, since = self.busy.pop((node, gpu))
                every = self.execution.checkpoint_every
                self.left[work.trial] -= every * math.floor((self.now - since) / every)
                self.policy.settle(work, self.policy.request(), Outcome(Ending.LOST))
        self.after(NODE_GAP + WORKER_START, lambda: self.join(node))

    def dispatch(self) -> None:
        while self.idle and (batch := self.policy.take(self.policy.request())):
            (work,), worker = batch, self.idle.pop()
            attempt = self.busy[worker] = (work, self.now)
            self.after(self.left[work.trial], lambda w=worker, a=attempt: self.finish(w, a))

    def finish(self, worker: tuple[int, int], attempt: tuple[TrialSpec, float]) -> None:
        if self.busy.get(worker) is attempt:
            work, since = self.busy.pop(worker)
            self.policy.settle(work, self.policy.request(), Outcome(Ending.DONE, self.now - since))
            self.idle.append(worker)


def simulate(gpus: int, settings: int, seed: int) -> Run:
    world = _Simulation(gpus, settings, seed)
    work, longest = sum(world.left.values()), max(world.left.values())
    for node in range(world.nodes):
        world.after(WORKER_START, lambda node=node: world.join(node))
    while world.policy.unfinished:
        world.now, _, action = heapq.heappop(world.events)
        action()
        world.dispatch()
    assert not world.policy.failed()
    # Only outages that are over before even a flawless cluster could finish count against it.
    flawless = work / gpus
    absent = sum(NODE.gpu * NODE_GAP for at in world.outages if at + NODE_GAP < flawless)
    return Run(
        len(world.left), len(world.outages), world.now, max(longest, flawless + absent / gpus)
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=1000)
    gpus = parser.parse_args(argv).gpus
    for settings in (2 * gpus, 4 * gpus, 10 * gpus):
        runs = [simulate(gpus, settings, seed) for seed in range(5)]
        worst = max(runs, key=lambda run: run.makespan / run.lower_bound)
        excess = worst.makespan / worst.lower_bound - 1
        print(
            f"{worst.trials:,} trials on {gpus:,} GPUs, the worst of 5 runs: "
            f"{worst.makespan / 3600:.1f} h with {worst.preemptions} pre-emptions, "
            f"{excess:.1%} above the lower bound {verdict(excess <= 0.05, '5%')}"
        )


if __name__ == "__main__":
    main()
