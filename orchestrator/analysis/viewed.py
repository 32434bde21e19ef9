"""A study as one view sees it: averaged, in percent, or with intervals over seeds alone."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from orchestrator.analysis.averaging import Averaging, averaging
from orchestrator.analysis.axes import Axis
from orchestrator.analysis.included import including
from orchestrator.analysis.study import Study
from orchestrator.analysis.summaries import NUMBERS
from orchestrator.description import View
from orchestrator.grid.columns import column_of


def seen_by(study: Study, view: View) -> Study:
    """With `percent`, the view must have its `y`."""
    study = including(study, view)
    same_intervals = (view.uncertainty == "all") == study.test_set
    if same_intervals and not view.average_over and not view.percent:
        return study
    return study.once(
        ("seen", repr(view)), lambda: _Viewed(study.selection, study, base=study, view=view)
    )


@dataclass(frozen=True, kw_only=True)
class _Viewed(Study):
    base: Study
    view: View

    @cached_property
    def _averaging(self) -> Averaging:
        view = self.view
        # A baseline need not be among the values that `where` keeps.
        where = {name: kept for name, kept in view.where.items() if name not in view.baseline}
        shown = [name for name in (*view.shown, *view.baseline) if name not in view.average_over]
        over, kept = ([*map(column_of, names)] for names in (view.average_over, shown))
        return averaging(self.results.grid, self.base.matching(where), over, kept)

    @cached_property
    def groups(self) -> pl.DataFrame:
        return self._averaging.groups

    @property
    def averaged_over(self) -> tuple[str, ...]:
        return self._averaging.over

    @property
    def test_set(self) -> bool:
        return self.view.uncertainty == "all"

    def in_percent(self, metric: str) -> bool:
        """Of a list of metrics, the first is, and those others that are fractions."""
        if not self.view.percent or metric not in self.view.metrics:
            return False
        if metric == self.view.y:
            return True
        values = self.base.samples(metric)["value"]
        return bool(values.filter(values.is_finite()).is_between(0, 1).all())

    def members(self, groups: list[str]) -> list[str]:
        return self._averaging.members.filter(pl.col("merged").is_in(groups))["group"].to_list()

    def axis(self, column: str) -> Axis:
        return self.base.axis(column)

    def constant(self, name: str) -> str | None:
        return self.base.constant(name)

    def samples(self, metric: str) -> pl.DataFrame:
        def find() -> pl.DataFrame:
            seeds = self.base.samples_with(metric, self.test_set)
            seeds = self._averaging.of(seeds, metric == self.test_count_metric)
            return seeds.with_columns(NUMBERS * 100) if self.in_percent(metric) else seeds

        return self.once(("samples", metric), find)
