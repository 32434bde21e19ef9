"""How each algorithm's step time grows with the number of domains, and its peak memory.

    python benchmarks/algorithms.py [--algorithms erm mmd] [--domains 8 48 192] [--seconds 2]

Times are CPU time. Steps use `mlp` on one thread, with 64 random images a domain shaped like
coloured MNIST. The weights stay as they start, which is MMD's slow case: it speeds up as features
collapse.
"""

from __future__ import annotations

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch
from scipy.optimize import nnls

from workloads.algorithms import ALGORITHMS, Setup
from workloads.models.mlp import mlp
from workloads.training.allocator import keep_freed_memory

SHAPE = (2, 28, 28)
BATCH = 64
MOST_GROWTH = 1.3
MOST_BYTES = 4e9
QUADRATIC = ("mmd", "random_select", "rl_select")
"""These sum over all pairs of images."""


def step_seconds(name: str, domains: int, seconds: float) -> float:
    torch.manual_seed(0)
    setup = Setup(mlp(SHAPE, 2), partial(torch.optim.Adam, lr=0.0), domains, classes=2)
    algorithm = ALGORITHMS[name](setup)
    x, y = torch.rand(domains, BATCH, *SHAPE), torch.randint(2, (domains, BATCH))
    algorithm.update(x, y)
    times: list[float] = []
    while not times or sum(times) < seconds:
        start = time.process_time()
        # Two at a time, since DANN's steps alternate.
        algorithm.update(x, y)
        algorithm.update(x, y)
        times.append(time.process_time() - start)
    return statistics.median(times) / 2


def measure(name: str, domains: Sequence[int], seconds: float) -> tuple[list[float], int]:
    """Seconds a step at each E, and the most bytes that this process ever held."""
    torch.set_num_threads(1)
    # As in a trial of `classify`.
    keep_freed_memory()
    times = [step_seconds(name, count, seconds) for count in domains]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return times, peak * (1 if sys.platform == "darwin" else 1024)


def quadratic_term(domains: Sequence[int], times: Sequence[float]) -> str:
    """Fits time = a·E + b·E² by relative error."""
    counts = np.array(domains, float)
    powers = np.stack([counts, counts**2], 1)
    (a, b), _ = nnls(powers / np.array(times)[:, None], np.ones(len(times)))
    share = b * counts[-1] / (a + b * counts[-1])
    return f"{1e3 * a:.3g}·E + {1e3 * b:.3g}·E² ms; the square is {share:.0%} at E = {domains[-1]}"


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if a target is missed."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--algorithms", nargs="+", choices=ALGORITHMS, default=list(ALGORITHMS))
    parser.add_argument("--domains", nargs="+", type=int, default=[8, 48, 192])
    parser.add_argument("--seconds", type=float, default=2, help="for each algorithm and E")
    args = parser.parse_args(argv)
    domains = sorted(set(args.domains))
    if len(domains) < 2 or domains[0] < 2:
        parser.error("--domains needs two or more different counts, each at least 2")

    print(f"growth: step time over E, at E = {domains[-1]} against E = {domains[0]}")
    print(f"targets: growth at most {MOST_GROWTH} unless quadratic, under {MOST_BYTES / 1e9:g} GB")
    columns = "".join(f"{f'ms at {count}':>11}" for count in domains)
    print(f"{'algorithm':<14}{columns}{'growth':>8}{'peak GB':>9}")
    missed = False
    # A process for each, since the peak of a process never falls.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in args.algorithms:
            times, peak = pool.submit(measure, name, domains, args.seconds).result()
            growth = (times[-1] / domains[-1]) / (times[0] / domains[0])
            met = peak < MOST_BYTES and (name in QUADRATIC or growth <= MOST_GROWTH)
            missed |= not met
            row = "".join(f"{1e3 * each:>11.1f}" for each in times)
            row += f"{growth:>8.2f}{peak / 1e9:>9.2f}  {'met' if met else 'MISSED'}"
            fit = f"  {quadratic_term(domains, times)}" if name in QUADRATIC else ""
            print(f"{name:<14}{row}{fit}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
