"""One metric's values by seed, and their mean and interval by group."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from orchestrator.analysis.selecting.selection import Selection
from orchestrator.analysis.stats.intervals import Better, critical_t, interval, stein_total
from orchestrator.analysis.stats.looks import planned_looks
from orchestrator.analysis.stats.samples import ALPHA, Reason, Sample
from orchestrator.description import AdaptiveSeeds, Description
from orchestrator.metric_log.examples import TEST_PARTS

MARKS = (
    *("failed", "cancelled", "unscored", "partial", "stale", "left_out", "stopped_early"),
    *("capped", "exploded", "outdated", "pooled"),
)
"""The flags that `samples` sets on a seed."""
LOSSES = ("nan", "failed", "cancelled")
"""The ways to lose a seed that are not random, so that the other seeds flatter their group."""
NUMBERS = pl.col("^(value|part[0-9]+)$")
"""The columns of `samples` that an average or a change of unit applies to."""
SECONDS = "seconds"
"""A cell's share of its trial's time, which serves as a metric unless one has that name."""

_FINITE = pl.when(pl.col("value").is_finite()).then("value")
_PERFECT = (0, 1, 100)
# How many times the usual size a value must be, to have exploded.
_WILD_ALONE = 100
_WILD_IN_EVERY_SEED = 1e6


def in_order(grid: Description, names: pl.Series) -> list[str]:
    """The distinct metric names: those that the workload declares first, then by alphabet."""
    present = set(names.unique())
    declared = [name for name in grid.workload.metrics if name in present]
    return declared + sorted(present - set(declared))


def metric_names(selection: Selection) -> list[str]:
    """The metrics that are numbers."""
    return in_order(selection.grid, selection.values.drop_nulls("value")["name"])


def look_count(grid: Description) -> int:
    """How many tests of the same question share its error rate."""
    rule = grid.seed_rule
    return len(planned_looks(rule.min, rule.max)) if rule and rule.until else 1


def samples(
    selection: Selection, metric: str, units: pl.DataFrame, better: Better | None, test_set: bool
) -> pl.DataFrame:
    """`Selection.seeds` with all `MARKS`, and the metric's `value`: NaN, infinite or null too.

    `units` gives the column `origin`, and pools the seeds that are one observation into one row.
    With `test_set`, a metric that has parts gets the columns `part0` and so on. `sameness` is
    the `Reason` of a group whose seeds all gave the same number.
    """
    seeds, cells, capped = _values(selection, metric), selection.cells, pl.lit(False)
    adaptive = selection.grid.adaptive
    if adaptive and adaptive.until is None:
        over = seeds_needed(selection, adaptive).filter(pl.col("needed") > adaptive.max)
        capped = pl.col("group").is_in(over["group"].implode())
    outdated = cells.select("group", "seed", "state").filter(pl.col("state") == "stale")
    left_out = pl.lit(False)
    if not outdated.is_empty():
        seed = pl.struct("group", "seed")
        left_out = pl.col("row").is_null() & seed.is_in(outdated.select(seed).to_series().implode())
    seeds = seeds.with_columns(
        stale=left_out | cells["stale"].gather(seeds["row"]).fill_null(False),
        left_out=left_out,
        outdated=cells["outdated"].gather(seeds["row"]).fill_null(False),
        stopped_early=cells["stopped_early"].gather(seeds["row"]).is_not_null(),
        capped=capped,
        exploded=_exploded(seeds, better),
    )
    seeds = _by_unit(_with_parts(selection, metric, seeds) if test_set else seeds, units)
    return _with_sameness(selection, seeds)


def _values(selection: Selection, metric: str) -> pl.DataFrame:
    values = selection.values.filter(pl.col("name") == metric).select("row", "value")
    if metric == SECONDS and metric not in selection.logged:
        values = selection.cells.select("row", value=SECONDS)
    return selection.seeds.join(values, on="row", how="left", maintain_order="left")


def _with_parts(selection: Selection, metric: str, seeds: pl.DataFrame) -> pl.DataFrame:
    """Adds the parts that were logged with each selected value."""
    logged = selection.results.parts.filter(pl.col("name") == metric)
    if logged.is_empty():
        return seeds
    cells = selection.cells.select("cell", "row", selected_step="step")
    at_selected_step = pl.col("step").eq_missing(pl.col("selected_step"))
    parts = (
        logged.join(cells, on="cell")
        .join(seeds, on=["row", "value"], how="semi")
        .sort(at_selected_step, "step", nulls_last=True)
        .unique("row", keep="last")
    )
    seeds = seeds.join(parts.select("row", "parts"), on="row", how="left", maintain_order="left")
    return spread_parts(seeds)


def spread_parts(rows: pl.DataFrame) -> pl.DataFrame:
    """Turns the list `parts` into the columns that `to_sample` reads."""
    columns = {
        f"part{index}": pl.col("parts").list.get(index, null_on_oob=True).fill_null(np.nan)
        for index in range(TEST_PARTS)
    }
    return rows.with_columns(**columns).drop("parts")


def _exploded(seeds: pl.DataFrame, better: Better | None) -> pl.Expr | pl.Series:
    """Marks finite values so far beyond the rest that they would swamp every test.

    The usual size is the median among the groups whose seeds agree. Values that agree, such as a
    count of FLOPs, need far more to be marked. One of at most 1 may be a rate, which is often far
    above other groups', so it must stand out from its own group too. Where no group's seeds agree,
    that holds up to 100.
    """
    size = _FINITE.abs()
    if not seeds.select(size.max() > _WILD_ALONE * size.min().clip(upper_bound=1)).item():
        return pl.lit(False)
    groups = seeds.group_by("group").agg(
        n=size.count().cast(pl.Int64),
        size=size.quantile(0.5, "lower"),
        spread=(_FINITE / size.max()).std() / (_FINITE / size.max()).mean().abs(),
    )
    n, spread = groups["n"].to_numpy(), groups["spread"].to_numpy()
    # Seeds disagree if their deviation, and their interval too, exceed half of their mean.
    agree = pl.Series(~((spread > 0.5) & (critical_t(n) * spread > np.sqrt(n) / 2)) & (n > 0))
    usual = (groups.filter(agree) if agree.any() else groups)["size"].quantile(0.5, "lower")
    usual, typical = usual or 1, pl.col("size")
    own = pl.when(typical > 0).then(_WILD_ALONE * typical).otherwise(1)
    own = own.clip(upper_bound=1 if agree.any() else _WILD_ALONE)
    limits = groups.select(
        "group",
        limit=pl.when(agree)
        .then(_WILD_IN_EVERY_SEED * max(usual, 1))
        .otherwise(own.clip(lower_bound=_WILD_ALONE * usual)),
    )
    bad = size if better is None else _FINITE if better == "lower" else -_FINITE
    limited = seeds.join(limits, on="group", maintain_order="left")
    return limited.select((bad > pl.col("limit")).fill_null(False)).to_series()


def _by_unit(seeds: pl.DataFrame, units: pl.DataFrame) -> pl.DataFrame:
    if units.is_empty():
        return seeds.with_columns(origin=pl.lit(0, pl.Int64), pooled=False)
    unit = pl.coalesce(pl.when(pl.col("value").is_finite()).then("unit"), "seed")
    together = ["group", "seed", pl.col("value").is_finite()]
    return (
        seeds.join(units, on="row", how="left", maintain_order="left")
        .with_columns(origin=pl.col("origin").max().over("group").fill_null(0), seed=unit)
        .with_columns(
            NUMBERS.mean().over(together),
            pl.col(set(MARKS) - {"pooled"}).any().over(together),
            pooled=pl.len().over(together) > 1,
        )
        .filter(pl.int_range(pl.len()).over(together) == 0)
        .drop("unit")
    )


def _with_sameness(selection: Selection, seeds: pl.DataFrame) -> pl.DataFrame:
    """Where other groups show that seeds do matter, equal values need not be copies.

    A perfect score is then a result like any other, and other values may have tied by chance:
    in a metric whose other groups have ties, or in a group whose seeds differ in another metric.
    """
    grid, groups = selection.grid, seeds["group"].unique()
    sample = to_sample(grid, _unpaired(grid, seeds.select("group", "seed", NUMBERS)), groups)
    sameness, varied = sample.flaw, np.sort(sample.values[~sample.constant & (sample.n > 1)])
    if varied.size and sample.constant.any():
        own = seeds.filter(pl.col("group").is_in(groups.filter(sample.constant).implode()))
        logged = own.select("group", "row").join(selection.values, on="row")
        differing = logged.filter(pl.col("value").n_unique().over("group", "name") > 1)["group"]
        by_chance = groups.is_in(differing.implode()).to_numpy() | (np.diff(varied) == 0).any()
        sameness = np.where(sample.constant & by_chance, Reason.TIED, sameness)
        value = np.fmax.reduce(sample.values, axis=-1)
        is_extreme = (value == np.nanmin(sample.values)) | (value == np.nanmax(sample.values))
        sameness = np.where(is_extreme & np.isin(value, _PERFECT), Reason.NONE, sameness)
    found = pl.DataFrame({"group": groups, "sameness": sameness})
    return seeds.join(found, on="group", maintain_order="left")


def _unpaired(grid: Description, seeds: pl.DataFrame) -> pl.DataFrame:
    """Where nothing is paired, groups with seeds of their own need no columns of their own."""
    if grid.seed_rule or seeds["seed"].n_unique() * seeds["group"].n_unique() <= 2 * seeds.height:
        return seeds
    return seeds.with_columns(seed=pl.int_range(pl.len()).over("group"))


def to_sample(
    grid: Description, seeds: pl.DataFrame, groups: Sequence[str | None] | pl.Series
) -> Sample:
    """Some groups' `samples`, as arrays.

    Seeds are in rising order, and line up within one call only: ask for all the groups that are to
    be paired at once. A group may be repeated, and None gives a row of NaN.
    """
    wanted = pl.DataFrame({"group": pl.Series(groups, dtype=pl.String)}).with_row_index("position")
    found = seeds.filter(pl.col("value").is_finite()).join(wanted, on="group")
    rows, numbers = found["position"].to_numpy(), found.select(NUMBERS)
    names, columns = np.unique(found["seed"].to_numpy(), return_inverse=True)
    table = np.full((wanted.height, len(names), numbers.width), np.nan)
    table[rows, columns] = numbers.select("value", pl.exclude("value")).to_numpy()
    sample = Sample.of(table[..., 0], table[..., 1:], ALPHA / look_count(grid))
    if "origin" in found:
        sample.origin[rows] = found["origin"].to_numpy()
        sample.flaw[rows] = found["sameness"].to_numpy()
        sample.flaw[rows[found["exploded"].to_numpy()]] = Reason.EXPLODED
        sample.flaw[rows[found["outdated"].to_numpy()]] = Reason.OUTDATED
    if grid.seed_rule and grid.seed_rule.until is None:
        return replace(sample, first_stage=int((names < grid.seed_rule.min).sum()))
    return sample


def summarize_seeds(grid: Description, seeds: pl.DataFrame) -> pl.DataFrame:
    """A row for each `group` of some `samples`, with a count for each of the `MARKS`.

    `n` counts the seeds with a finite value; `mean`, `low` and `high` are theirs, and null where
    they are too few. The other seeds are counted in `nan` (infinities too), `failed`, `cancelled`,
    `left_out` (stale beside fresh ones) and `missing` (pending, without this metric, or `unscored`
    by the rule). `finished` counts the seeds that have a selected cell. `copied` counts seeds that
    all gave the same number, and `test_set` and `test_bound` are as in `Estimate`.
    """
    groups = (
        seeds.group_by("group", maintain_order=True)
        .agg(
            pl.col(MARKS).sum(),
            one_prerequisite=pl.col("origin").max() > 0,
            logged=pl.col("value").count(),
            finished=pl.col("row").count(),
            seeds=pl.len(),
        )
        .cast({pl.UInt32: pl.Int64})
    )
    sample = to_sample(grid, _unpaired(grid, seeds), groups["group"])
    found = interval(sample)
    found = found.without(found.half == 0)
    ends = {
        end: pl.Series(getattr(found, end), nan_to_null=True) for end in ("mean", "low", "high")
    }
    return (
        groups.with_columns(
            **ends,
            n=found.n,
            copied=found.n * sample.constant,
            test_set=found.parts > 1,
            test_bound=found.test_bound,
            capped=pl.col("capped") > 0,
            nan=pl.col("logged") - pl.Series(found.n),
            missing=pl.col("seeds") - pl.sum_horizontal("logged", *LOSSES[1:], "left_out"),
        )
    ).drop("logged", "seeds")


def seeds_needed(selection: Selection, adaptive: AdaptiveSeeds) -> pl.DataFrame:
    """`group` and the seeds `needed` by Stein's rule, where the first stage is complete.

    The count is not yet held between `min` and `max`. It is 0 where there is no deviation to go by.
    """
    assert adaptive.metric is not None and adaptive.half_width is not None
    groups = (
        _values(selection, adaptive.metric)
        .filter(pl.col("seed") < adaptive.min, pl.col("row").is_not_null(), ~pl.col("partial"))
        .group_by("group", maintain_order=True)
        .agg(deviation=_FINITE.std(), first=_FINITE.count().cast(pl.Int64), seeds=pl.len())
        .filter(pl.col("seeds") == adaptive.min)
    )
    deviation, first = groups["deviation"].to_numpy(), groups["first"].to_numpy()
    needed = pl.Series(stein_total(deviation, first, adaptive.half_width))
    return groups.select("group").with_columns(needed=needed.fill_nan(0))
