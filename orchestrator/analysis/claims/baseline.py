"""Each group of a view against its counterpart with the view's baseline."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from orchestrator.analysis.groups import baselines
from orchestrator.analysis.stats.comparisons import Claims, compare
from orchestrator.analysis.study import Study
from orchestrator.description import View
from orchestrator.grid.columns import column_of


@dataclass(frozen=True)
class BaselineClaims:
    """One family over the whole view, with the groups that selectors hide or a page leaves out."""

    pairs: pl.DataFrame
    """`group`, `baseline`, and the `index` of their claim."""
    claims: Claims
    ambiguous: bool
    """Several groups could be some group's baseline, and the grid's first was taken."""


def against_baseline(study: Study, view: View, metric: str) -> BaselineClaims:
    [(name, value)] = view.baseline.items()
    candidates = study.matching({key: kept for key, kept in view.where.items() if key != name})
    found = baselines(candidates, column_of(name), value)
    found = found.filter(pl.col("group").is_in(study.matching(view.where)["group"].implode()))
    pairs = found.unique("group", keep="first", maintain_order=True).with_row_index("index")
    both = study.sample(metric, pl.concat([pairs["group"], pairs["baseline"]]))
    claims = compare(both[: pairs.height].minus(both[pairs.height :]))
    return BaselineClaims(pairs, claims, pairs.height < found.height)
