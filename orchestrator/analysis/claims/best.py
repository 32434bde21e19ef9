"""The settings of a grid from the best to the worst, and which the seeds cannot tell apart."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import polars as pl

from orchestrator.analysis.averaging import averaging, conditions
from orchestrator.analysis.groups import dividing, encoded, group_frame, varying_columns
from orchestrator.analysis.metrics import direction, leading_metric
from orchestrator.analysis.selection import Selection
from orchestrator.analysis.stats.comparisons import among_best
from orchestrator.analysis.stats.intervals import (
    Better,
    Estimate,
    Floats,
    moments,
    picked_interval,
)
from orchestrator.analysis.summaries import LOSSES, samples, seed_matrix, summarize_seeds
from orchestrator.description import Description
from orchestrator.grid.columns import name_of

# A batch size or a width spans doublings too, so only its name can say that an axis is data.
_AMOUNT = re.compile(
    r"[NnME]|per_domain|((n|num|total|train)_?)?(tokens|samples|examples|images|shots)"
    r"|(n|num)_?train|(train|training|data|dataset|sample)_?size"
)


@dataclass(frozen=True)
class Setting:
    values: dict[str, str]
    """Encoded, by column."""
    groups: list[str]
    """Several if it is an average."""
    estimate: Estimate
    """Its interval allows for having been picked from all the settings."""
    rival: bool
    """Not significantly worse than the first."""
    lost: int
    """The seeds that failed, were cancelled, or gave NaN or infinity."""
    stopped_early: int
    by_seed: Floats


@dataclass(frozen=True)
class Best:
    metric: str
    better: Better | None
    """Without it, the settings run from the lowest mean up, and neither end is the best."""
    held: dict[str, str]
    """The amounts of data, at their largest values."""
    averaged_over: tuple[str, ...]
    settings: list[Setting]
    """Those with a number."""
    left_out: int

    @cached_property
    def like_last(self) -> list[Setting]:
        """Those that the seeds do not tell from the last, from that one on."""
        values = np.array([setting.by_seed for setting in self.settings])
        worse: Better = "lower" if self.better == "higher" else "higher"
        near = among_best(values[::-1], worse, untested=True)
        return list(compress(self.settings[::-1], near))


def best_settings(
    selection: Selection, metric: str | None = None, better: Better | None = None
) -> Best:
    """Of all the grid's groups, by default in the metric that its report leads with."""
    metric = metric or leading_metric(selection) or ""
    groups, better = encoded(group_frame(selection)), better or direction(selection, metric)
    return rank_settings(selection.grid, groups, samples(selection, metric), metric, better)


def contested(grid: Description, groups: pl.DataFrame, over: Sequence[str] = ()) -> list[str]:
    """The columns among whose values there is a best one."""
    apart = [*conditions(grid), *over, *_amounts(groups)]
    return dividing(groups, apart)


def rank_settings(
    grid: Description,
    groups: pl.DataFrame,
    seeds: pl.DataFrame,
    metric: str,
    better: Better | None,
    over: Sequence[str] = (),
) -> Best:
    """Ranks `encoded` groups by their `samples`, on average over `over` and the `conditions`."""
    measured = pl.col("group").is_in(seeds.filter(pl.col("value").is_finite())["group"].implode())
    held = {}
    for column in _amounts(groups):
        if len(present := groups.filter(measured)[column].drop_nulls().unique()):
            held[column] = max(present, key=float)
            groups = groups.filter((pl.col(column) == held[column]).fill_null(True))
    merged = averaging(grid, groups, list(dict.fromkeys([*conditions(grid), *over])))
    seeds = merged.of(seeds.join(groups.select("group"), on="group", maintain_order="left"))
    columns = dividing(merged.groups, list(held))

    values = seed_matrix(seeds, merged.groups["group"])
    n, means, _ = moments(values)
    order = np.argsort(-means if better == "higher" else means, kind="stable")[: (n > 0).sum()]
    values = values[order]
    found = picked_interval(values)
    rivals = among_best(values, better or "lower", untested=True) if len(order) else order
    counts = summarize_seeds(grid, seeds).select(
        "group", "stopped_early", lost=pl.sum_horizontal(LOSSES)
    )
    members = (
        merged.members.select(group="merged", own="group")
        .group_by("group")
        .agg(members=pl.col("own"))
    )
    rows = (
        merged.groups[order]
        .select("group", *columns)
        .join(counts, on="group", maintain_order="left")
        .join(members, on="group", maintain_order="left")
    )
    settings = [
        Setting(
            {column: row[column] for column in columns if row[column] is not None},
            row["members"],
            found.at(index),
            bool(rivals[index]),
            row["lost"],
            row["stopped_early"],
            values[index],
        )
        for index, row in enumerate(rows.iter_rows(named=True))
    ]
    return Best(metric, better, held, merged.over, settings, len(n) - len(order))


def _amounts(groups: pl.DataFrame) -> list[str]:
    def counts(column: str) -> bool:
        values = map(json.loads, groups[column].drop_nulls().unique())
        return groups[column].n_unique() > 1 and all(type(v) in (int, float) for v in values)

    return [c for c in varying_columns(groups) if _AMOUNT.fullmatch(name_of(c)) and counts(c)]
