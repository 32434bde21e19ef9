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
from scipy.special import ndtr

from orchestrator.analysis.adaptive import seed_totals
from orchestrator.analysis.claims.domains import doubling
from orchestrator.analysis.claims.effects import pair_up
from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.stats.comparisons import compare
from orchestrator.analysis.stats.contrasts import Pairs, contrasts, variations
from orchestrator.analysis.stats.intervals import Intervals, critical_t, interval, stein_total
from orchestrator.analysis.stats.looks import open_comparisons, open_contenders, planned_looks
from orchestrator.analysis.stats.pareto import pareto_front
from orchestrator.analysis.stats.ranking import rank
from orchestrator.analysis.stats.samples import ALPHA, Flags, Floats, Integers, Sample
from orchestrator.analysis.stats.scaling import ScalingFit, data_to_reach, fit_scaling
from orchestrator.analysis.stats.trends import Shapes, shapes
from orchestrator.analysis.study import Study
from orchestrator.description import (
    CELL_COLUMNS,
    PARAM,
    AdaptiveSeeds,
    Description,
    WorkloadDescription,
)
from orchestrator.metric_log.examples import TEST_PARTS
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
        bounds = (
            (f"≥{self.at_least:.1%}", self.at_least > 0),
            (f"≤{self.at_most:.1%}", self.at_most < 1),
        )
        return ", ".join(text for text, applies in bounds if applies) or "–"


def draw(
    random: Random, repeats: int, means: ArrayLike, deviations: Floats, seeds: int, luck: float = 1
) -> Sample:
    """[repeats, points, seeds]. `luck` is the deviation of what a seed adds to all its points."""
    noise = random.normal(size=(repeats, len(deviations), seeds)) * deviations[:, None]
    noise += luck * random.normal(size=(repeats, 1, seeds))
    return Sample.of(np.asarray(means)[..., None] + noise)


def covered(found: Intervals, truth: ArrayLike = 0) -> Flags:
    return np.asarray((found.low <= truth) & (found.high >= truth))


def unbeaten(grids: Sample) -> Flags:
    """[repeats, rows]: which can still be the highest."""
    return np.array([rank(grids[index], "higher").leading for index in range(len(grids.table))])


def intervals(random: Random, repeats: int) -> Iterator[Rate]:
    for seeds in SEEDS:
        found = interval(Sample.of(random.normal(size=(repeats, seeds))))
        yield Rate("An interval covers the mean", covered(found).mean(), 0.935, 0.965)


def test_set(random: Random, repeats: int) -> Iterator[Rate]:
    """A model errs where an image's difficulty, its seed's luck and noise add up to over a bar."""
    bar, luck = 0.7, 0.07

    def errors(difficulty: Floats, seeds: int) -> Sample:
        count, _, images = difficulty.shape
        noise = random.standard_normal((count, seeds, images), dtype=np.float32)
        wrong = 0.85 * difficulty + 0.5 * noise > bar + luck * random.normal(size=(count, seeds, 1))
        parts = wrong.reshape(count, seeds, TEST_PARTS, -1).mean(axis=-1)
        return Sample.of(parts.mean(axis=-1), parts)

    def images(count: int) -> Floats:
        return random.standard_normal((repeats // 5, 1, count), dtype=np.float32)  # type: ignore[return-value]

    truth = ndtr(-bar / np.linalg.norm([0.85, 0.5, luck]))
    for count, seeds in product((100, 400, 2000), SEEDS):
        sample = errors(images(count), seeds)
        which, least = ("3 seeds", 0.92) if seeds == 3 else ("5 and 10 seeds", 0.935)
        what = f"An interval with the test set covers the domain's error ({which})"
        yield Rate(what, covered(interval(sample), truth).mean(), least)
        if seeds == 10:
            alone = covered(interval(Sample.of(sample.values)), truth).mean()
            yield Rate("One over seeds alone does (10 seeds)", alone)
    for count, seeds in product((100, 800), SEEDS):
        # Two methods are equally good, but each finds some images harder than the other does.
        common = 0.95 * images(count)
        ours, theirs = (errors(common + 0.31 * images(count), seeds) for _ in range(2))
        false = compare(ours.minus(theirs)[:, None]).sign.any(axis=-1).mean()
        yield Rate("A false verdict between two methods on one test set", false, 0, 0.06)


def comparisons(random: Random, repeats: int) -> Iterator[Rate]:
    for seeds in SEEDS:
        grids = draw(random, repeats, 0, np.tile(np.geomspace(1, 3, 9), 4), seeds)
        rivals = np.flatnonzero(np.arange(36) % 9)
        signs = compare(grids.take(rivals).minus(grids.take(rivals // 9 * 9))).sign
        false = signs.any(axis=-1).mean()
        yield Rate("Any false verdict among 9 equal algorithms on 4 targets", false, 0, 0.06)
    lost = 1 - unbeaten(draw(random, repeats // 10, 0, np.ones(9), 5)).mean()
    yield Rate("A given one of 9 equal rows is not bold (5 seeds)", lost, 0, 0.05)

    domains, sizes = (axis.ravel() for axis in np.meshgrid([2, 4, 8], [100, 200, 400]))
    truth = -2 * np.log2(domains) - np.log2(sizes)
    grids = draw(random, repeats // 5, truth, 2 / np.sqrt(domains), 5)
    found = [doubling(domains.tolist(), sizes.tolist(), grids[i]) for i in range(repeats // 5)]
    changes = [each.difference.change for each in found if each]
    share = sum(change.low <= -1 <= change.high for change in changes) / len(found)
    yield Rate("Doubling E minus doubling n is covered (5 seeds)", share, 0.935, 0.965)


def trends(random: Random, repeats: int) -> Iterator[Rate]:
    def judged(means: ArrayLike, deviations: Floats, seeds: int) -> Shapes:
        return shapes(draw(random, repeats, means, deviations, seeds), tolerance=2)

    def called(verdict: Sequence[str], means: ArrayLike, deviations: Floats, seeds: int) -> float:
        return float(np.isin(judged(means, deviations, seeds).verdict, verdict).mean())

    both = ["non-monotonic"]
    moving = [*both, "falling", "rising", "partly falling", "partly rising"]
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
    for seeds in SEEDS:
        false = np.mean(judged(np.linspace(10, 0, POINTS), EVEN, seeds).bend == "level")
        yield Rate("A steady fall is said to level off", false, 0, 0.05)
    found = called(["falling", "partly falling"], np.linspace(10, 0, POINTS), EVEN, 3)
    yield Rate("A steady fall of 10 deviations is found (3 seeds)", found, 0.8)


def scaling(random: Random, repeats: int) -> Iterator[Rate]:
    floor, alpha, goal = 0.1, 0.5, 0.13
    x = 20 * 2.0 ** np.arange(POINTS)
    law = floor + 2 * x**-alpha
    needed = (2 / (goal - floor)) ** (1 / alpha)
    for deviations in (0.01 * EVEN, 0.04 * TENFOLD):
        for seeds in (5, 10):
            curves = draw(random, repeats // 10, law, deviations, seeds, luck=0.005)
            tried = [fit_scaling(x, curves[index]) for index in range(repeats // 10)]
            fits = [fit for fit in tried if isinstance(fit, ScalingFit)]
            reaches = [data_to_reach(fit, goal) for fit in fits]
            hits = {
                "the floor": sum(fit.floor.low <= floor <= fit.floor.high for fit in fits),
                "α": sum(fit.alpha.low <= alpha <= fit.alpha.high for fit in fits),
                "the data needed for a goal": sum(r.low <= needed <= r.high for r in reaches),
            }
            for what, count in hits.items():
                # A curve that was declined counts as a miss.
                share = count / len(tried)
                yield Rate(f"A fit covers {what} (5 and 10 seeds){UNEVEN}", share, 0.92)
    # All points are tested on the same parts, whose luck shifts the whole curve and its steepness.
    held = []
    for _ in range(repeats // 10):
        shift, steepness = 0.03 * random.normal(size=(2, TEST_PARTS))
        noise = 0.02 * random.normal(size=(POINTS, 5, TEST_PARTS))
        parts = (law[:, None] + shift + (law[:, None] - floor) * steepness)[:, None] + noise
        fit = fit_scaling(x, Sample.of(parts.mean(axis=-1), parts))
        held.append(isinstance(fit, ScalingFit) and fit.floor.low <= floor <= fit.floor.high)
    yield Rate("A fit with the test set covers the floor (5 seeds)", float(np.mean(held)), 0.92)


def effects(random: Random, repeats: int) -> Iterator[Rate]:
    """The first axis has two values, each in 16 settings of the others."""
    four = (2, 2, 2, 4)
    a, b, c, d = np.array(list(np.ndindex(four))).T
    even, tenfold = np.ones(len(a)), np.geomspace(1, 0.1, len(a))

    def run(
        means: ArrayLike, deviations: Floats, seeds: int, sizes: tuple[int, ...] = four
    ) -> tuple[Integers, Floats]:
        """Each contrast's sign, as it is reported, and whether it is said to depend."""
        found = contrasts(_pairs(sizes), draw(random, repeats // 4, means, deviations, seeds))
        depends = np.any([split.opposite for split in found.splits], axis=0)
        return found.claims.sign * ~depends, depends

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

    def varies(means: ArrayLike) -> float:
        pairs, grids = _pairs(four), draw(random, repeats // 40, means, even, 5)
        found = (contrasts(pairs, grids[index]) for index in range(repeats // 40))
        first = (variations(pairs, each).get(0) for each in found)
        return float(np.mean([bool(each and each.significant) for each in first]))

    yield Rate("An even effect is said to vary widely (5 seeds)", varies(a), 0, 0.05)
    found = varies(a * (1 + 8 * b))
    yield Rate("An effect of 1 deviation here and 9 there is said to vary (5 seeds)", found, 0.9)

    # As after a race, one of three settings has few seeds. Its effect is far from the others'.
    for (few, most), noise in product(((2, 5), (3, 8), (3, 30)), (1, 10)):
        deviations = np.array([noise, 1, 1] * 2, dtype=float)
        values = draw(random, repeats // 4, [0, 0, 0, 20, -10, -10], deviations, most).values
        values[:, ::3, few:] = np.nan
        changes = contrasts(_pairs((2, 3)), Sample.of(values)).claims.changes
        what = f"An effect is covered where one setting has only 2 or 3 seeds{UNEVEN}"
        yield Rate(what, covered(changes)[:, 0].mean(), 0.935)


def _pairs(sizes: tuple[int, ...]) -> Pairs:
    columns = [PARAM + name for name in "abcde"[: len(sizes)]]
    groups = pl.DataFrame(list(np.ndindex(sizes)), schema=columns, orient="row")
    groups = groups.with_row_index("group").cast(pl.String).with_columns(note=None)
    return pair_up(groups, columns, dict.fromkeys(columns, "0"))[0]


def best_setting(random: Random, repeats: int) -> Iterator[Rate]:
    for deviations, seeds in product((np.ones(100), np.geomspace(1, 0.1, 100)), SEEDS):
        grids = draw(random, repeats // 4, 0, deviations, seeds, luck=0)
        found = interval(grids).picked_from(100)
        winner = np.arange(repeats // 4), found.mean.argmax(axis=-1)
        share = covered(found)[winner].mean()
        yield Rate(f"The winner of 100 equal settings is covered{UNEVEN}", share, 0.935)
        # The hardest case: the truly best is ahead by next to nothing. Any row can be that one,
        # so rows of like deviation are counted together.
        kept = unbeaten(grids[: repeats // 100]).reshape(-1, 5, 20).mean(axis=(0, 2)).min()
        yield Rate(f"The truly best of 100 is first or a rival{UNEVEN}", kept, 0.95)
    truth = np.where(np.arange(20) < 2, 0, -50)
    kept = unbeaten(draw(random, repeats // 10, truth, np.ones(20), 5))[:, :2].mean()
    yield Rate("The same of 20, with 18 far behind (5 seeds)", kept, 0.95)


def pareto(random: Random, repeats: int) -> Iterator[Rate]:
    """The hardest case: ten settings on the front, with rising costs and next to equal losses."""
    for seeds in SEEDS:
        costs = Sample.of(np.repeat(np.arange(10.0)[:, None], seeds, axis=1))
        losses = draw(random, repeats // 20, 0, np.ones(10), seeds)
        fronts = (pareto_front(costs, losses[i], ("lower", "lower")) for i in range(repeats // 20))
        false = np.mean([front.beaten[-1] for front in fronts])
        yield Rate("The costliest of 10 on a Pareto front is called beaten", false, 0, 0.05)


def until_decided(random: Random, repeats: int) -> Iterator[Rate]:
    looks = planned_looks(3, 30)

    def seen(values: Floats, totals: Integers) -> Sample:
        values = np.where(np.arange(looks[-1]) < totals[..., None], values, np.nan)
        return Sample.of(values[..., : totals.max()], alpha=ALPHA / len(looks))

    def against_baseline(gain: float, rivals: int) -> tuple[Integers, Integers, Flags]:
        values = random.normal(size=(repeats, 1 + rivals, looks[-1]))
        totals = np.full((repeats, rivals), looks[0])
        for total in [*looks[1:], None]:
            claims = compare(seen(gain + values[:, 1:] - values[:, :1], totals))
            if total:
                totals[open_comparisons(claims)] = total
        return claims.sign, totals, covered(claims.changes, gain)

    for rivals in (1, 8):
        false = against_baseline(0, rivals)[0].any(axis=-1).mean()
        yield Rate(
            "Until decided: any false verdict among 1 or 8 against a baseline", false, 0, 0.06
        )
    for gain in (0.5, 2):
        _, totals, held = against_baseline(gain, 1)
        yield Rate("Until decided: the last interval covers the gain", held.mean(), 0.935)
    yield Rate(
        "Until decided: the cost of a gain of 2 deviations, against 30 seeds", totals.mean() / 30
    )

    def contest(means: Floats) -> tuple[bool, float]:
        values = means[:, None] + random.normal(size=(len(means), looks[-1]))
        totals = np.full(len(means), looks[0])
        for total in looks[1:]:
            in_question = open_contenders(rank(seen(values, totals), "higher"))
            if not in_question.any():
                break
            totals[in_question] = total
        kept = rank(seen(values, totals), "higher").leading[means.argmax()]
        return kept, totals.mean() / looks[-1]

    kept, cost = np.mean(
        [contest(3 * random.normal(size=50)) for _ in range(repeats // 50)], axis=0
    )
    yield Rate("Until decided: the cost of the best of 50, against 30 seeds", cost, 0, 0.3)
    close = np.mean([contest(np.zeros(10))[0] for _ in range(repeats // 50)])
    for share in (kept, close):
        yield Rate(
            "Until decided: the truly best of those 50, or of 10 equals, is kept", share, 0.95
        )


def adaptive_seeds(random: Random, repeats: int) -> Iterator[Rate]:
    adaptive = AdaptiveSeeds(min=10, max=400, half_width=0.01, metric="error")
    deviations = (0.060, 0.037, 0.013, 0.010, 0.005)
    used = 0.0
    for deviation in deviations:
        values = deviation * random.normal(size=(repeats // 4, adaptive.max))
        chosen = seed_totals(_results(values, np.full(len(values), adaptive.min), adaptive))
        totals = np.array([chosen[str(group)] for group in range(len(values))])
        found = Study(select(_results(values, totals, adaptive))).summary("error")
        share = found.filter(pl.col("low") <= 0, pl.col("high") >= 0).height / len(values)
        yield Rate("Adaptive seeds cover the mean (deviations 0.005 to 0.06)", share, 0.935)
        used += totals.mean()
    counts = np.arange(2, 1000)
    fixed = counts[critical_t(counts) * max(deviations) / np.sqrt(counts) <= 0.01][0]
    what = f"Their cost, against a fixed {fixed} seeds"
    yield Rate(what, used / (fixed * len(deviations)), 0, 0.5)
    values = 0.03 * random.normal(size=(repeats // 4, POINTS, 100))
    first = values[..., : adaptive.min].std(axis=-1, ddof=1)
    totals = stein_total(first, np.array(adaptive.min), 0.01).clip(adaptive.min)
    groups = Sample.of(np.where(np.arange(100) < totals[..., None], values, np.nan))
    false = compare(groups.take(range(1, POINTS)).minus(groups.take([0]))).sign.any(axis=-1)
    moves = ~np.isin(shapes(groups).verdict, ["flat", "undecided"])
    for found in (false, moves):
        yield Rate(
            "With them, a false verdict or trend among 7 equal groups", found.mean(), 0, 0.06
        )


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
        test_set,
        comparisons,
        trends,
        scaling,
        effects,
        best_setting,
        pareto,
        adaptive_seeds,
        until_decided,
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
            target = rates[0].target if met else f"{rates[0].target} (missed)"
            print(f"| {rates[0].what} | {'–'.join(dict.fromkeys(ends))} | {target} |")
            missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
