"""Which trial `--best`, `--where` or `--trial` means."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from orchestrator.analysis.claims.best import best_settings
from orchestrator.analysis.metrics import direction, leading_metric, ranked_metrics
from orchestrator.analysis.selecting import selection
from orchestrator.analysis.stats.intervals import Better
from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.planning.lookup.grid_lookup import open_grid
from orchestrator.planning.lookup.results_lookup import grid_results
from orchestrator.planning.lookup.trial_lookup import submit_with, trial_labels, trial_named
from orchestrator.report.findings.best_finding import best_finding
from orchestrator.request import Request
from orchestrator.store.files import Files
from orchestrator.store.saved_grids.submits import with_code_now
from orchestrator.terminal import columns

MOST_LISTED = 10


@dataclass(frozen=True)
class Choice:
    grid: Description
    cells: pl.DataFrame
    """The whole grid's."""
    cell: str
    """The one of the trial's cells that comes first."""
    others: dict[int, str] = field(default_factory=dict)
    """The trials of its setting's other seeds."""
    best: dict[str, Any] | None = None


def by_id(files: Files, request: Request, start: str) -> Choice:
    if request.path is None and not request.sets:
        grid, cells = submit_with(files, start, request.grid)
        cells = with_code_now(grid, cells)
    else:
        grid, cells = open_grid(files, request)
    trial = trial_named(cells, start, grid.name)
    return Choice(grid, cells, cells.filter(trial=trial)["cell"][0])


def by_filter(files: Files, request: Request) -> Choice:
    """The first seed of the one setting that the request leaves."""
    grid, cells = open_grid(files, request)
    own = cells.filter(pl.col("role") == "cell")
    trials = own.unique("trial", keep="first", maintain_order=True)
    if trials["seed"].n_unique() < trials.height:
        listed = pl.col("trial").is_in(trials["trial"].head(MOST_LISTED).implode())
        raise InputError(
            f"{trials.height:,} trials match. Choose one with --best, --where or --trial ID"
            + (". The first are" if trials.height > MOST_LISTED else "")
            + f":\n{columns(list(trial_labels(grid, own, listed).items()), indent='  ')}"
        )
    return Choice(grid, cells, trials["cell"][0], _by_seed(trials[1:]))


def best(
    files: Files, request: Request, select: str | None, metric: str | None, better: Better | None
) -> Choice:
    """The best seed of the best setting."""
    grid, cells = open_grid(files, request)
    chosen = selection.select(grid_results(files, grid, cells), select)
    metric, better = _criterion(chosen, metric, better, rule_given=select is not None)
    ranking = best_settings(chosen, metric, better)
    if not ranking.settings:
        raise InputError(f'no finished trial of "{grid.name}" has a finite {metric}')
    first = ranking.settings[0]
    values = chosen.values.filter(pl.col("name") == metric, pl.col("value").is_finite())
    seeds = (
        chosen.cells.filter("selected", pl.col("group").is_in(first.groups))
        .join(values.select("row", "value"), on="row", maintain_order="left")
        .sort("value", descending=better == "higher", maintain_order=True)
    )
    facts = {
        "metric": metric,
        "better": better,
        **{name: getattr(first.estimate, name) for name in ("n", "mean", "low", "high")},
        "rivals": sum(not setting.beaten for setting in ranking.settings[1:]),
        "finding": str(best_finding(ranking)),
    }
    others = seeds[1:].filter(group=seeds["group"][0])
    return Choice(grid, cells, seeds["cell"][0], _by_seed(others), facts)


def _criterion(
    chosen: selection.Selection, metric: str | None, better: Better | None, *, rule_given: bool
) -> tuple[str, Better]:
    """The report's metric. Where its direction is unknown, the selection rule's will do."""
    ruled = [rule.metric for rule in chosen.rules if rule.metric and not rule.extra_runs]
    if metric is None:
        metric = leading_metric(chosen)
        if metric is None:
            raise InputError(f'no trial of "{chosen.grid.name}" has finished with a number yet')
        undeclared = not chosen.grid.workload.metrics
        if (rule_given and undeclared) or not (better or direction(chosen, metric)):
            metric = next(iter(ruled), metric)
    selection.require_logged(chosen.results, metric, "--metric")
    better = better or direction(chosen, metric)
    if better is None:
        raise InputError(
            f"is a lower or a higher {metric} better? Say so with --better lower or --better "
            "higher, and choose the metric with --metric NAME. The trials logged "
            + ", ".join(ranked_metrics(chosen)[:MOST_LISTED])
        )
    return metric, better


def _by_seed(trials: pl.DataFrame) -> dict[int, str]:
    return dict(trials.sort("seed").select("seed", "trial").iter_rows())
