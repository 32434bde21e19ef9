"""Measures each statistical procedure's error rate, on seeded draws from a known truth.

python benchmarks/error_rates.py [--repeats N] [PROCEDURE ...]
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from orchestrator.analysis.adaptive import seed_totals
from orchestrator.analysis.claims.effects import pair_up
from orchestrator.analysis.selection import select
from orchestrator.analysis.stats.comparisons import among_best, compare, doubling
from orchestrator.analysis.stats.contrasts import contrasts
from orchestrator.analysis.stats.intervals import (
    Floats,
    Integers,
    critical_t,
    interval,
    picked_interval,
)
from orchestrator.analysis.stats.scaling import ScalingFit, data_to_reach, fit_scaling
from orchestrator.analysis.stats.trends import verdicts
from orchestrator.analysis.summaries import summarize
from orchestrator.description import (
    CELL_COLUMNS,
    PARAM,
    AdaptiveSeeds,
    Description,
    WorkloadDescription,
)
from orchestrator.results import METRIC_COLUMNS, STATE_COLUMNS, Results

Random = np.random.Generator

REPEATS = 10_000
SEEDS = (3, 5, 10)
POINTS = 7
EVEN = np.ones(POINTS)
TENFOLD = np.geomspace(1, 0.1, POINTS)
UNEVEN = "†"
"""Marks a simulation that also runs with deviations that differ tenfold."""


@dataclass(frozen=True)
class Rate:
    """Those with the same `what` are variants of one simulation, and share a row of the table."""

    what: str
    measured: float
    at_least: float = 0
    at_most: float = 1

    @property
    def met(self) -> bool:
        return self.at_least <= self.measured <= self.at_most

    @property
    def target(self) -> str:
        bounds = [f"≥{self.at_least:.1%}"] * (self.at_least > 0)
        bounds += [f"≤{self.at_most:.1%}"] * (self.at_most < 1)
        return ", ".join(bounds)


def draw(
    random: Random, repeats: int, means: ArrayLike, deviations: Floats, seeds: int, luck: float = 1
) -> Floats:
    """[repeats, points, seeds]. `luck` is the deviation of what a seed adds to all its points."""
    noise = random.normal(size=(repeats, len(deviations), seeds)) * deviations[:, None]
    noise += luck * random.normal(size=(repeats, 1, seeds))
    return np.asarray(np.asarray(means)[..., None] + noise)


def intervals(random: Random, repeats: int) -> Iterator[Rate]:
    for seeds in SEEDS:
        found = interval(random.normal(size=(repeats, seeds)))
        covered = np.mean((found.low <= 0) & (found.high >= 0))
        yield Rate("An interval covers the mean", float(covered), 0.935, 0.965)


def comparisons(random: Random, repeats: int) -> Iterator[Rate]:
    for seeds in SEEDS:
        values = draw(random, repeats * 4, 0, np.geomspace(1, 3, 9), seeds)
        values = values.reshape(repeats, 4, 9, seeds)
        rivals = values[:, :, 1:].reshape(repeats, -1, seeds)
        baseline = np.repeat(values[:, :, 0], 8, axis=1)
        false = compare(rivals, baseline).sign.any(axis=-1).mean()
        yield Rate("Any false verdict among 9 equal algorithms on 4 targets", false, 0, 0.06)
    lost = ~among_best(draw(random, repeats, 0, np.ones(9), 5), "higher")[:, 0]
    yield Rate("A given one of 9 equal rows is not bold (5 seeds)", float(lost.mean()), 0, 0.05)

    domains, sizes = (axis.ravel() for axis in np.meshgrid([2, 4, 8], [100, 200, 400]))
    truth = -2 * np.log2(domains) - np.log2(sizes)
    grids = draw(random, repeats // 5, truth, 2 / np.sqrt(domains), 5)
    found = [doubling(domains.tolist(), sizes.tolist(), grid) for grid in grids]
    covered = np.mean(
        [f is not None and f.difference.low <= -1 <= f.difference.high for f in found]
    )
    yield Rate("Doubling E minus doubling n is covered (5 seeds)", float(covered), 0.935, 0.965)


def trends(random: Random, repeats: int) -> Iterator[Rate]:
    def called(verdict: Sequence[str], means: ArrayLike, deviations: Floats, seeds: int) -> float:
        values = draw(random, repeats, means, deviations, seeds) / 100
        return float(np.isin(verdicts(values), verdict).mean())

    both, moving = ["non-monotonic"], ["falling", "rising", "non-monotonic"]
    drop = np.array([1, 0, 0, 0, 0, 0, 0])
    for deviations in (EVEN, TENFOLD):
        for what, verdict, means in (
            ("A flat curve is called non-monotonic", both, 0 * drop),
            ("A flat curve is said to move", moving, 0 * drop),
            ("A single drop is called non-monotonic", both, 5 * drop),
        ):
            for seeds in SEEDS:
                yield Rate(f"{what}{UNEVEN}", called(verdict, means, deviations, seeds), 0, 0.05)
    for seeds in SEEDS:
        false = called(["flat"], 2.01 * drop, EVEN, seeds)
        yield Rate("A drop just over the tolerance is called flat", false, 0, 0.05)
    for dip in ([3, 2, 1, 0, 1, 2, 3], [3, 3, 3, 0, 3, 3, 3]):
        found = called(both, dip, EVEN, 10)
        yield Rate("A wide or narrow dip of 3 deviations is found (10 seeds)", found, 0.9)
    found = called(["falling"], np.linspace(10, 0, POINTS), EVEN, 3)
    yield Rate("A steady fall of 10 deviations is found (3 seeds)", found, 0.8)


def scaling(random: Random, repeats: int) -> Iterator[Rate]:
    floor, alpha, goal = 0.1, 0.5, 0.13
    x = 20 * 2.0 ** np.arange(POINTS)
    law = floor + 2 * x**-alpha
    needed = (2 / (goal - floor)) ** (1 / alpha)
    for deviations in (0.01 * EVEN, 0.04 * TENFOLD):
        for seeds in (5, 10):
            curves = draw(random, repeats // 10, law, deviations, seeds, luck=0.005)
            fits = [fit for c in curves if isinstance(fit := fit_scaling(x, c), ScalingFit)]
            reaches = [data_to_reach(fit, goal) for fit in fits]
            hits = {
                "the floor": sum(fit.floor.low <= floor <= fit.floor.high for fit in fits),
                "α": sum(fit.alpha.low <= alpha <= fit.alpha.high for fit in fits),
                "the data needed for a goal": sum(r.low <= needed <= r.high for r in reaches),
            }
            for what, count in hits.items():
                # A curve that was declined counts as a miss.
                share = count / len(curves)
                yield Rate(f"A fit covers {what} (5 and 10 seeds){UNEVEN}", share, 0.92)


def effects(random: Random, repeats: int) -> Iterator[Rate]:
    """The first axis has two values, each in 16 settings of the others."""
    four = (2, 2, 2, 4)
    a, b, c, d = np.array(list(np.ndindex(four))).T
    even, tenfold = np.ones(len(a)), np.geomspace(1, 0.1, len(a))

    def run(
        means: ArrayLike, deviations: Floats, seeds: int, sizes: tuple[int, ...] = four
    ) -> tuple[Integers, Floats]:
        """Each contrast's sign, as it is reported, and whether it is said to depend."""
        columns = [PARAM + name for name in "abcde"[: len(sizes)]]
        groups = pl.DataFrame(list(np.ndindex(sizes)), schema=columns, orient="row")
        groups = groups.with_row_index("group").cast(pl.String).with_columns(note=None)
        pairs, _ = pair_up(groups, columns, dict.fromkeys(columns, "0"))
        found = contrasts(pairs, draw(random, repeats // 4, means, deviations, seeds))
        depends = np.any([parts.opposite for parts in found.parts], axis=0)
        return found.tests.sign * ~depends, depends

    for deviations, seeds in product((even, tenfold), SEEDS):
        false = run(0, deviations, seeds)[0].any(axis=-1).mean()
        yield Rate(f"Any false effect among 4 idle axes{UNEVEN}", false, 0, 0.06)
        false = run(a, deviations, seeds)[0][:, 1:].any(axis=-1).mean()
        yield Rate(f"Any false effect beside a real one{UNEVEN}", false, 0, 0.06)
        false = run(20 * a * b, deviations, seeds)[1].any(axis=-1).mean()
        yield Rate(f'Any false "depends on"{UNEVEN}', false, 0, 0.06)
    # The other axes: one, three or four idle ones, and then one or three that matter.
    for means, sizes in (
        (a, (2, 16)),
        (a, four),
        (a, (2,) * 5),
        (a + 5 * b, four),
        (a + 5 * (b + c + d), four),
    ):
        found = (run(means, even, 5, sizes)[0][:, 0] == 1).mean()
        what = "A gain of 1 deviation in 16 settings is found, beside 1 to 4 other axes (5 seeds)"
        yield Rate(what, found, 0.9)
    found = run(3 * a * (2 * c - 1), even, 5)[1][:, 0].mean()
    yield Rate("A reversal of 3 deviations is found (5 seeds)", found, 0.9)


def best_setting(random: Random, repeats: int) -> Iterator[Rate]:
    for deviations, seeds in product((np.ones(100), np.geomspace(1, 0.1, 100)), SEEDS):
        values = draw(random, repeats // 4, 0, deviations, seeds, luck=0)
        found = picked_interval(values)
        winner = np.arange(len(values)), found.mean.argmax(axis=-1)
        covered = np.mean((found.low[winner] <= 0) & (found.high[winner] >= 0))
        yield Rate(f"The winner of 100 equal settings is covered{UNEVEN}", covered, 0.935)
        # The hardest case: the truly best is ahead by next to nothing.
        kept = among_best(values, "higher", untested=True).mean(axis=0).min()
        yield Rate(f"The truly best of 100 is first or a rival{UNEVEN}", kept, 0.95)
    truth = np.where(np.arange(100) < 2, 0, -50)
    rivals = among_best(draw(random, repeats // 4, truth, np.ones(100), 5), "higher", untested=True)
    yield Rate("The same, with 98 far behind (5 seeds)", rivals[:, 0].mean(), 0.95)


def adaptive_seeds(random: Random, repeats: int) -> Iterator[Rate]:
    adaptive = AdaptiveSeeds(min=10, max=400, half_width=0.01, metric="error")
    deviations = (0.060, 0.037, 0.013, 0.010, 0.005)
    used = 0.0
    for deviation in deviations:
        values = deviation * random.normal(size=(repeats // 4, adaptive.max))
        chosen = seed_totals(_results(values, np.full(len(values), adaptive.min), adaptive))
        totals = np.array([chosen[str(group)] for group in range(len(values))])
        found = summarize(select(_results(values, totals, adaptive)), adaptive.metric)
        covered = found.filter(pl.col("low") <= 0, pl.col("high") >= 0).height / len(values)
        yield Rate("Adaptive seeds cover the mean (deviations 0.005 to 0.06)", covered, 0.935)
        used += totals.mean()
    counts = np.arange(2, 1000)
    fixed = counts[critical_t(counts) * max(deviations) / np.sqrt(counts) <= adaptive.half_width][0]
    what = f"Their cost, against a fixed {fixed} seeds"
    yield Rate(what, used / (fixed * len(deviations)), 0, 0.5)


def _results(values: Floats, totals: ArrayLike, adaptive: AdaptiveSeeds) -> Results:
    """A finished grid in which each row of `values` is a group, run for so many seeds."""
    group, seed = np.nonzero(np.arange(values.shape[1]) < np.asarray(totals)[:, None])
    known = pl.DataFrame(
        {"cell": np.arange(len(seed)), "group": group, "seed": seed, "value": values[group, seed]}
    ).with_columns(role=pl.lit("cell"), state=pl.lit("done"), name=pl.lit(adaptive.metric))
    cells, metrics = (
        known.select(
            (pl.col(name) if name in known else pl.lit(None)).cast(dtype).alias(name)
            for name, dtype in columns.items()
        )
        for columns in (CELL_COLUMNS | STATE_COLUMNS, METRIC_COLUMNS)
    )
    grid = Description("simulation", WorkloadDescription("normal", "1"), adaptive=adaptive)
    return Results(grid, cells, metrics)


PROCEDURES: dict[str, Callable[[Random, int], Iterator[Rate]]] = {
    procedure.__name__: procedure
    for procedure in (
        intervals,
        comparisons,
        trends,
        scaling,
        effects,
        best_setting,
        adaptive_seeds,
    )
}


def measure(procedure: str, repeats: int) -> list[list[Rate]]:
    """By row of the table."""
    rows: dict[str, list[Rate]] = {}
    for rate in PROCEDURES[procedure](np.random.default_rng(0), repeats):
        rows.setdefault(rate.what, []).append(rate)
    return list(rows.values())


def main(argv: Sequence[str] | None = None) -> int:
    """Prints a Markdown table, and returns 1 if a rate misses its target."""
    parser = argparse.ArgumentParser(description="Measures the statistics' error rates.")
    parser.add_argument("procedures", nargs="*", help=f"of {', '.join(PROCEDURES)}; default all")
    parser.add_argument("--repeats", type=int, default=REPEATS)
    options = parser.parse_args(argv)
    if unknown := set(options.procedures) - set(PROCEDURES):
        parser.error(f"no procedure {min(unknown)}; choose from {', '.join(PROCEDURES)}")
    if options.repeats < 100:
        parser.error("--repeats must be at least 100")
    print("| Simulation | Measured | Target |\n|---|--:|---|")
    missed = False
    for name in options.procedures or PROCEDURES:
        for rates in measure(name, options.repeats):
            ends = (f"{end(rate.measured for rate in rates):.1%}" for end in (min, max))
            met = all(rate.met for rate in rates)
            target = rates[0].target + " (missed)" * (not met)
            print(f"| {rates[0].what} | {'–'.join(dict.fromkeys(ends))} | {target} |")
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
