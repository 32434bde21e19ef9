"""A grid set against the store: which cells it has, and which trials are missing."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import polars as pl

from orchestrator.description import Description, GridCells
from orchestrator.errors import InputError
from orchestrator.grid.cells.checks.data_checks import inspect_cells
from orchestrator.grid.cells.expansion import Expansion, expand
from orchestrator.grid.cells.filters import is_needed
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.planning.code_edits import warn_of_unseen_edits
from orchestrator.planning.derived_warnings import derived_warnings
from orchestrator.planning.lookup.slices import mention_edit
from orchestrator.planning.shards import in_shard
from orchestrator.planning.trial_queue import trial_table
from orchestrator.planning.waiting import Supply, with_waits
from orchestrator.request import Request, Rerun, Shard
from orchestrator.scheduler.messages import Judge
from orchestrator.store.artifacts.reusable import ReusableStates, Usable
from orchestrator.store.files import Files
from orchestrator.store.reading.inputs import chosen_results, with_inputs
from orchestrator.store.reading.queries import cell_states, read_results, trained_trials
from orchestrator.store.saved_grids.names import requested_name
from orchestrator.store.saved_grids.submits import latest_submit
from orchestrator.store.staleness.freshness import Freshness
from orchestrator.store.staleness.workload_notes import Defaults, noted_defaults
from orchestrator.store.trial_states import RerunRequest, TrialState, trial_states

Expanded = tuple[Expansion, list[str]]
"""A grid's cells, checked against their data, and the warnings of that check."""
Place = Callable[[Callable[[Grid], Expanded]], Expanded]
"""Calls a function on the grid where its data is."""
Source = tuple[Path, list[str], list[str], str | None]
"""A grid before it is read: its path, its sets and wheres, and its text if not the file's."""


def grid_to_run(files: Files, request: Request) -> Grid:
    """A path is read as it is now. A name is its latest submit, with any new flags added."""
    grid = read_grid(*grid_source(files, request))
    return replace(grid, name=requested_name(files, request))


def grid_source(files: Files, request: Request) -> Source:
    if request.path is not None:
        return request.path, [*request.sets], [*request.wheres], request.text
    saved = latest_submit(files, requested_name(files, request)).grid
    mention_edit(saved)
    return _source_of(saved, request)


def grid_of(saved: Description, request: Request) -> Grid:
    """A submit's grid as its text was then, with the request's flags added to its own."""
    return replace(read_grid(*_source_of(saved, request)), name=saved.name)


def _source_of(saved: Description, request: Request) -> Source:
    if saved.origin is not None:
        raise InputError(
            f'"{saved.name}" was merged from another store, so orch runs nothing that it names. '
            "Give its file in place of its name."
        )
    if saved.path is None:
        raise InputError(f'"{saved.name}" was imported, so it has results but nothing to run')
    sets, wheres = [*saved.sets, *request.sets], [*saved.wheres, *request.wheres]
    return Path(saved.path), sets, wheres, saved.text


def expand_grid(
    files: Files,
    grid: Grid,
    data: Path,
    place: Place | None = None,
    *,
    need_data: bool = True,
    earlier: Mapping[str, GridCells] | None = None,
) -> Expanded:
    """The cells under this store's ids, with the seeds that adaptive groups have earned so far.

    `earlier` has the stages that the grid needs, by their names in it.
    """
    workload = load_workload(grid)
    noted = noted_defaults(files, workload.name, workload.version)

    def with_totals(grid: Grid, totals: Mapping[str, int] | None) -> Expanded:
        call = partial(
            _expand, noted=noted, data=data, totals=totals, need_data=need_data, earlier=earlier
        )
        # Only hooks can look at the data, so without any there is no need to go where it is.
        expansion, warnings = place(call) if place and workload.contract.has_hooks else call(grid)
        return expansion, warnings + (derived_warnings(files, grid, expansion) if need_data else [])

    if grid.adaptive is None:
        return with_totals(grid, None)
    from orchestrator.analysis.adaptive import require_question, seed_totals

    # Whether a setting is decided depends on all the others, whichever of them the flags keep.
    whole = replace(grid, wheres=()) if grid.adaptive.until else grid.without_seed_filters()
    expansion, warnings = with_totals(whole, None)
    known = expansion
    if grid.adaptive.until:
        require_question(expansion.description)
        groups = expansion.cells["group"].drop_nulls().unique()
        known, _ = with_totals(whole, dict.fromkeys(groups, grid.adaptive.max))
    results = read_results(files, known.description, known.cells, every_step=False)
    totals = seed_totals(results)
    if totals or whole.wheres != grid.wheres:
        return with_totals(grid, totals)
    return expansion, warnings


def _expand(
    grid: Grid,
    noted: Defaults,
    data: Path,
    totals: Mapping[str, int] | None,
    need_data: bool,
    earlier: Mapping[str, GridCells] | None,
) -> Expanded:
    workload = load_workload(grid)
    expansion = expand(grid, workload, noted, data, totals, earlier)
    try:
        return inspect_cells(expansion, grid, workload, data)
    except InputError:
        if need_data:
            raise
        return expansion, []


@dataclass(frozen=True)
class Plan:
    expansion: Expansion
    cells: pl.DataFrame
    """With their states, and `missing`: whether this run has to produce the cell."""
    trials: pl.DataFrame
    repeats: int
    """Trials to run that were trained before, for other evaluations, and kept no model."""
    models: dict[str, Usable]
    """The kept models that can serve, by trial."""
    shard: Shard | None = None
    """With one, `cells` and `trials` are its part of the expansion."""
    judge_for: Callable[[str], Judge | None] | None = None
    """Gives a trial, by its id, what may end it early besides `stop_if`."""
    earlier: Mapping[str, Plan] = field(default_factory=dict)
    """The plans of the stages that it needs, by their names in it."""
    chosen: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """Their `chosen_results`."""

    @property
    def to_run(self) -> pl.DataFrame:
        return self.trials.filter("missing")

    @property
    def timed(self) -> pl.DataFrame:
        return self.trials.filter(pl.col("seconds") > 0)

    @property
    def most_trials(self) -> int:
        """All of its trials, if every group got the most seeds that it may."""
        adaptive = self.expansion.description.adaptive
        if adaptive is None:
            return self.trials.height
        seeds = self.cells.unique("trial")["seed"]
        later = (adaptive.max - adaptive.min) * int((seeds == adaptive.min - 1).sum())
        return max(int((seeds < adaptive.min).sum()) + later, self.trials.height)

    def counts(self) -> dict[str, int]:
        own = self.cells.select("role", "stale").filter(pl.col("role") == "cell")
        helping = self.cells.select("role", "trial").filter(pl.col("role") != "cell").unique()
        to_run = int(self.trials["missing"].sum())
        skipped = (pl.col("cell_state") == TrialState.CANCELLED) & ~pl.col("missing")
        cancelled = self.cells.select(pl.col("trial").filter(skipped).n_unique()).item()
        return {
            "cells": own.height,
            "trials": self.trials.height,
            "done": self.trials.height - to_run - cancelled,
            "to_run": to_run,
            "cancelled": cancelled,
            "stale": int(own["stale"].sum()),
            "repeated_trainings": self.repeats,
            "extra_runs": int((helping["role"] == "extra").sum()),
            "prerequisites": int((helping["role"] == "prerequisite").sum()),
        }


def make_plan(
    files: Files,
    expansion: Expansion,
    rerun: Rerun | None = None,
    *,
    since: int | None = None,
    began: int | None = None,
    repair: bool = False,
    shard: Shard | None = None,
    earlier: Mapping[str, Plan] | None = None,
) -> Plan:
    """`began` is when the run began, and `since` that or the start of the rerun that it resumes.

    Both are in nanoseconds. What has finished since is not rerun, unless another run left it stale.
    """
    grid, cells = expansion.description, expansion.cells
    workload = grid.workload
    if shard is not None:
        cells = cells.filter(in_shard(expansion.description, cells, shard))
    earlier = earlier or {}
    supplies = {name: _supply(files, plan) for name, plan in earlier.items()}
    chosen = {name: supply.chosen for name, supply in supplies.items()}
    if chosen:
        cells = with_inputs(cells, chosen)
    freshness = Freshness(files, grid)
    cells = cell_states(files, grid, cells, repair=repair, freshness=freshness)
    now = time.time_ns()
    cells = trial_states(cells, rerun=RerunRequest(rerun, since or now, (grid.name, began or now)))
    if (cells["state"] == "done").any():
        warn_of_unseen_edits(workload)
    kept = ReusableStates(freshness, began).kept_models(cells)
    models = list(kept)
    is_prerequisite = pl.col("role") == "prerequisite"
    lacks_model = is_prerequisite & ~pl.col("trial").is_in(models)
    cells = cells.with_columns(missing=pl.col("is_wanted") | lacks_model)
    if cells.select(is_prerequisite.any()).item():
        needed = ~is_prerequisite | is_needed(cells.filter("missing"), by=~is_prerequisite)
        wanted = (pl.col("missing") & needed).any().over("cell")
        cells = cells.with_columns(missing=wanted)
    trials = with_waits(trial_table(cells, workload.eval_only), cells, supplies, began)
    repeats = 0
    if workload.eval_only and rerun is None:
        trial = pl.col("trial")
        trained = trial.is_in(trained_trials(files).implode()) & ~trial.is_in(models)
        repeats = trials.filter("missing", trained, ~pl.col("is_prerequisite")).height
    return Plan(expansion, cells, trials, repeats, kept, shard, earlier=earlier, chosen=chosen)


def _supply(files: Files, plan: Plan) -> Supply:
    grid = plan.expansion.description
    return Supply(grid.name, plan.cells, chosen_results(files, grid, plan.cells))
