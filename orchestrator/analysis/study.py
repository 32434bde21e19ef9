"""A grid's results under one selection rule, with what several views need worked out once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import polars as pl

from orchestrator.analysis.axes import Axis, read_axis
from orchestrator.analysis.groups import encoded, group_frame
from orchestrator.analysis.independence import independent_units
from orchestrator.analysis.labels import Labels
from orchestrator.analysis.metrics import constant_metrics, direction, ranked_metrics
from orchestrator.analysis.selecting.selection import Selection
from orchestrator.analysis.stats.intervals import Better
from orchestrator.analysis.stats.samples import Sample
from orchestrator.analysis.summaries import SECONDS, in_order, samples, summarize_seeds, to_sample
from orchestrator.description import PARAM, encode
from orchestrator.grid.columns import column_of, name_of
from orchestrator.results import Results

T = TypeVar("T")


@dataclass(frozen=True)
class Study:
    selection: Selection
    lead: Study | None = None
    """The study whose metrics, and whose word on which way is better, hold here too."""
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def results(self) -> Results:
        return self.selection.results

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._kept:
            self._kept[key] = compute()
        kept: T = self._kept[key]
        return kept

    @cached_property
    def groups(self) -> pl.DataFrame:
        """A note that all of them have tells none apart, so it is left to the report's header."""
        groups = encoded(group_frame(self.selection))
        return groups.with_columns(pl.when(pl.col("note").n_unique() > 1).then("note"))

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.results.grid)

    def axis(self, column: str) -> Axis:
        evaluation_only = column.removeprefix(PARAM) in self.results.grid.workload.eval_only

        def read() -> Axis:
            groups = self.with_constants(self.groups, [name_of(column)])
            return read_axis(groups[column], evaluation_only, self.labels)

        return self.once(("axis", column), read)

    def with_constants(self, groups: pl.DataFrame, names: Iterable[str]) -> pl.DataFrame:
        """Adds a column for each of these parameters that is the same in all groups."""
        constants = {column_of(name): self.constant(name) for name in names}
        return groups.with_columns(pl.lit(v).alias(c) for c, v in constants.items() if v)

    def constant(self, name: str) -> str | None:
        """The encoded value of a parameter, or of `case`, that does not tell groups apart."""
        cells, column = self.selection.cells, column_of(name)
        if column in self.groups.columns or column not in cells.columns or cells.is_empty():
            return None
        if name in (*self.results.grid.searched, "draw"):
            return None
        value = cells[column][0]
        return value if value is None or column.startswith(PARAM) else encode(value)

    def matching(self, where: Mapping[str, Sequence[str]]) -> pl.DataFrame:
        groups = self.groups
        for name, values in where.items():
            if column_of(name) in groups.columns:
                groups = groups.filter(pl.col(column_of(name)).cast(pl.String).is_in(values))
            elif self.constant(name) not in (None, *values):
                return groups.clear()
        return groups

    @cached_property
    def test_count_metric(self) -> str | None:
        declared = self.results.grid.workload.metrics
        return next((name for name, metric in declared.items() if metric.counts_pool), None)

    def is_test_metric(self, metric: str) -> bool:
        """A training loss is not, where the workload declares which metrics read the target."""
        declared = self.results.grid.workload.metrics
        on_target = [name for name, each in declared.items() if each.reads_target]
        return metric in on_target or metric not in declared or not on_target

    @cached_property
    def metrics(self) -> list[str]:
        return self.lead.metrics if self.lead else ranked_metrics(self.selection)

    @cached_property
    def stepped_metrics(self) -> list[str]:
        """Those that some cell logged at more than one step."""
        logged = self.results.metrics.drop_nulls(["step", "value"]).select("name", "cell")
        counts = logged.group_by("name").agg(again=pl.len() > pl.col("cell").n_unique())
        names = in_order(self.results.grid, counts.filter("again")["name"])
        return [name for name in names if name != self.test_count_metric]

    def is_metric(self, name: str) -> bool:
        """Whether a view's `x` means a metric. A parameter of that name comes first."""
        is_parameter = column_of(name) in self.selection.cells.columns
        return not is_parameter and (name in self.metrics or name == SECONDS)

    @cached_property
    def constant_metrics(self) -> set[str]:
        return constant_metrics(self.selection)

    @cached_property
    def text_metrics(self) -> list[str]:
        names = in_order(self.results.grid, self.selection.values.drop_nulls("text")["name"])
        return sorted(names, key=lambda name: name in self.constant_metrics)

    @cached_property
    def chosen(self) -> pl.DataFrame:
        """`cell`, `trial`, `row`, `group` and `seed` of the cells that stand for their seeds."""
        cells = self.selection.cells.select("cell", "trial", "row", "group", "seed", "selected")
        return cells.filter("selected")

    def commonest_texts(self, metric: str, groups: Sequence[str]) -> pl.DataFrame:
        """`group`, its three commonest values of `text`, their counts in `len`, and its `seeds`."""
        return (
            self.selection.values.filter(pl.col("name") == metric)
            .drop_nulls("text")
            .join(self.chosen.filter(pl.col("group").is_in(groups)), on="row")
            .group_by("group", "text")
            .len()
            .sort("len", "text", descending=[True, False])
            .group_by("group")
            .agg(pl.col("text", "len").head(3), seeds=pl.col("len").sum())
        )

    def better(self, metric: str) -> Better | None:
        if self.lead and (known := self.lead.better(metric)):
            return known
        return self.once(("better", metric), lambda: direction(self.selection, metric))

    @cached_property
    def units(self) -> pl.DataFrame:
        return independent_units(self.selection)

    @property
    def test_set(self) -> bool:
        """Whether intervals allow for the test set where they can. The first view says."""
        return all(view.uncertainty == "all" for view in self.results.grid.views[:1])

    def samples(self, metric: str) -> pl.DataFrame:
        return self.samples_with(metric, self.test_set)

    def samples_with(self, metric: str, test_set: bool) -> pl.DataFrame:
        return self.once(
            ("samples", metric, test_set),
            lambda: samples(self.selection, metric, self.units, self.better(metric), test_set),
        )

    def sample(self, metric: str, groups: Sequence[str | None] | pl.Series) -> Sample:
        """These groups, with their seeds lined up."""
        return to_sample(self.results.grid, self.samples(metric), groups)

    def summary(self, metric: str) -> pl.DataFrame:
        return self.once(
            ("summary", metric), lambda: summarize_seeds(self.results.grid, self.samples(metric))
        )

    @property
    def averaged_over(self) -> tuple[str, ...]:
        return ()

    def in_percent(self, metric: str) -> bool:
        return False

    def label_with_unit(self, metric: str) -> str:
        label = self.labels.metric(metric)
        return f"{label} (%)" if self.in_percent(metric) and "%" not in label else label

    def members(self, groups: list[str]) -> list[str]:
        """The selection's own groups behind these, which may be averages."""
        return groups

    def rule_label(self, metric: str | None = None) -> str:
        """The rule's name, which says so wherever the rule peeks."""
        if self.selection.peeks():
            return f"{self.selection.name} (peeks at the target)"
        peeking = f" (peeks at {metric})" if self.selection.peeks(metric) else ""
        return self.selection.name + peeking
