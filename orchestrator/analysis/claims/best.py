"""The settings of a grid from the best to the worst, and which the seeds cannot tell apart."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from orchestrator.analysis.averaging import averaging, conditions
from orchestrator.analysis.groups import dividing, varying_columns
from orchestrator.analysis.labels import Labels
from orchestrator.analysis.metrics import leading_metric
from orchestrator.analysis.selecting.selection import Selection
from orchestrator.analysis.stats.comparisons import Claim, compare
from orchestrator.analysis.stats.intervals import Better, Estimate, interval
from orchestrator.analysis.stats.looks import open_contenders
from orchestrator.analysis.stats.ranking import Ranking, rank
from orchestrator.analysis.stats.samples import APART, Floats, Reason, Sample
from orchestrator.analysis.study import Study
from orchestrator.analysis.summaries import LOSSES, summarize_seeds, to_sample
from orchestrator.description import PARAM, Description, View
from orchestrator.grid.columns import column_of, name_of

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
    beaten: bool
    """Significantly worse than another."""
    only_alone: bool
    """It would be beaten, but for the correction."""
    reason: Reason
    """Why it was not tested against the first, if it is not beaten."""
    in_question: bool
    """More seeds could show whether it is the best."""
    lost: int
    """The seeds that failed, were cancelled, or gave NaN or infinity."""
    stopped_early: int
    one_prerequisite: bool
    by_seed: Floats

    @property
    def rival(self) -> bool:
        """It is the first, or a test does not tell it from that."""
        return not self.beaten and not self.reason


@dataclass(frozen=True)
class Best:
    metric: str
    better: Better | None
    """Without it, the settings run from the lowest up, and neither end is the best."""
    held: dict[str, str]
    """The amounts of data, at their largest values."""
    averaged_over: tuple[str, ...]
    left_out: int
    """The settings without a number."""
    incomplete: list[dict[str, str]]
    """The settings that have numbers, but not at those amounts or not for the whole average."""
    rows: pl.DataFrame
    sample: Sample
    study: Study
    tested_on: pl.DataFrame
    """`group`, and its values of the columns that the settings are averages over."""

    @property
    def labels(self) -> Labels:
        return self.study.labels

    @cached_property
    def ranking(self) -> Ranking:
        return rank(self.sample, self.better or "lower")

    @cached_property
    def settings(self) -> list[Setting]:
        if self.rows.is_empty():
            return []
        ranking = self.ranking
        estimates = list(interval(self.sample).picked_from(self.rows.height))
        in_question, rows = open_contenders(ranking).tolist(), self.rows.to_dicts()
        return [
            Setting(
                {column: value for column, value in row["values"].items() if value is not None},
                row["members"],
                estimates[index],
                bool(ranking.beaten[index]),
                bool(ranking.only_alone[index]),
                Reason(ranking.reason[index]),
                in_question[index],
                row["lost"],
                row["stopped_early"],
                row["one_prerequisite"],
                self.sample.values[index],
            )
            for index in ranking.order.tolist()
            for row in [rows[index]]
        ]

    @cached_property
    def exceptions(self) -> list[tuple[dict[str, str], Setting]]:
        """The places within the average where another setting is significantly better.

        Each has the setting that gains most there. All these tests share one error rate.
        """
        over = self.tested_on.columns[1:]
        if not (over and self.better and self.settings):
            return []
        by_group = {group: setting for setting in self.settings for group in setting.groups}
        is_first = pl.col("group").is_in(self.settings[0].groups)
        others = self.tested_on.filter(~is_first, pl.col("group").is_in(list(by_group)))
        pairs = others.join(
            self.tested_on.filter(is_first), over, nulls_equal=True, maintain_order="left"
        )
        both = self.study.sample(self.metric, pl.concat([pairs["group"], pairs["group_right"]]))
        claims = compare(both[: pairs.height].minus(both[pairs.height :]))
        wins = pairs.with_columns(gain=np.abs(claims.changes.mean)).filter(
            claims.sign == (1 if self.better == "higher" else -1)
        )
        wins = wins.sort("gain", descending=True, maintain_order=True)
        return [
            ({column: win[column] for column in over if win[column]}, by_group[win["group"]])
            for win in wins.unique(over, keep="first", maintain_order=True).to_dicts()
        ]

    @cached_property
    def from_highest(self) -> Best:
        """The other end of an order whose better direction is unknown."""
        return replace(self, better="higher")

    @property
    def is_outscored(self) -> bool:
        """Whether another setting has a better mean than the first, owing to other seeds."""
        way = 1 if self.better == "higher" else -1
        means = [way * s.estimate.mean for s in self.settings if s.reason not in APART]
        return bool(means) and max(means) > means[0]

    def against_first(self, position: int) -> Claim:
        """Of the setting at this place in `settings`."""
        return self.ranking.from_first.at(self.ranking.order[position])


def best_settings(
    selection: Selection, metric: str | None = None, better: Better | None = None
) -> Best:
    """Of all the grid's groups, by default in the metric that its report leads with."""
    study, metric = Study(selection), metric or leading_metric(selection) or ""
    return _rank_settings(study, study.groups, metric, better or study.better(metric))


def rank_view(study: Study, view: View, groups: pl.DataFrame, metric: str) -> Best:
    """Of some groups of the study as this view sees it. A table's average is what it ranks by."""
    over = [column_of(view.across)] if view.average and view.across else []
    key = ("ranking", metric, *over, groups["group"].hash().sum())
    return study.once(
        key, lambda: _rank_settings(study, groups, metric, study.better(metric), over)
    )


def contested(grid: Description, groups: pl.DataFrame, over: Sequence[str] = ()) -> list[str]:
    """The columns among whose values there is a best one."""
    apart = [*conditions(grid), *over, *_amounts(groups)]
    return dividing(groups, apart)


def incomparable(grid: Description, groups: pl.DataFrame) -> list[str]:
    """The columns on which rows must agree to compete for the best."""
    compared = [*(name for view in grid.views for name in view.baseline), "algorithm"]
    contest = next((column_of(name) for name in compared if column_of(name) in groups), None)
    if contest is None:
        return [PARAM + name for name in grid.workload.eval_only if PARAM + name in groups]
    return [column for column in dividing(groups, [contest]) if not groups[column].has_nulls()]


def _rank_settings(
    study: Study, groups: pl.DataFrame, metric: str, better: Better | None, over: Sequence[str] = ()
) -> Best:
    """On average over `over` and the `conditions`."""
    grid, seeds = study.results.grid, study.samples(metric)
    measured = pl.col("group").is_in(seeds.filter(pl.col("value").is_finite())["group"].implode())
    held, with_numbers = {}, groups.filter(measured)
    for column in _amounts(groups):
        if len(present := groups.filter(measured)[column].drop_nulls().unique()):
            held[column] = max(present, key=float)
            groups = groups.filter((pl.col(column) == held[column]).fill_null(True))
    merged = averaging(grid, groups, list(dict.fromkeys([*conditions(grid), *over])))
    seeds = merged.of(seeds.join(groups.select("group"), on="group", maintain_order="left"))
    columns = dividing(merged.groups, list(held))

    members = merged.members.group_by(pl.col("merged")).agg(members="group")
    rows = (
        merged.groups.join(summarize_seeds(grid, seeds), on="group", maintain_order="left")
        .join(members, left_on="group", right_on="merged", maintain_order="left")
        .filter(pl.col("n") > 0)
        .with_columns(lost=pl.sum_horizontal(LOSSES), values=pl.struct(columns or pl.lit(None)))
    )
    sample, left_out = to_sample(grid, seeds, rows["group"]), merged.groups.height - rows.height
    ranked = with_numbers.filter(pl.col("group").is_in(rows["members"].explode().implode()))
    incomplete = []
    if contest := contested(grid, with_numbers, over):
        absent = with_numbers.select(contest).join(ranked, contest, "anti", nulls_equal=True)
        for values in absent.unique(maintain_order=True).to_dicts():
            incomplete.append({column: value for column, value in values.items() if value})
    averaged_over = (*study.averaged_over, *merged.over)
    tested_on = groups.select("group", *merged.over)
    return Best(
        metric, better, held, averaged_over, left_out, incomplete, rows, sample, study, tested_on
    )


def _amounts(groups: pl.DataFrame) -> list[str]:
    def counts(column: str) -> bool:
        values = map(json.loads, groups[column].drop_nulls().unique())
        return groups[column].n_unique() > 1 and all(type(v) in (int, float) for v in values)

    return [c for c in varying_columns(groups) if _AMOUNT.fullmatch(name_of(c)) and counts(c)]
