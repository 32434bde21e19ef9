"""`orch tune` from end to end: what it refuses, what it runs, and what it writes and prints."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.analysis.selecting.rules import parse_rule
from orchestrator.commands.submit.submitting import submit_grid
from orchestrator.commands.tune.candidates import (
    Combination,
    Contest,
    at_first_seed,
    combinations_of,
    contests_of,
    numbered,
)
from orchestrator.commands.tune.endings import NoCurve
from orchestrator.commands.tune.saving import checked_output, refusal, save
from orchestrator.commands.tune.search import Search, SearchPlanner
from orchestrator.commands.tune.standings import Standing, standings_table
from orchestrator.commands.tune.tuned_grid import tuned_keys
from orchestrator.description import Description
from orchestrator.errors import InputError, Interrupted, OrchError
from orchestrator.grid.cells.expansion import Expansion
from orchestrator.grid.cells.ids import is_within
from orchestrator.grid.file.spec import Grid
from orchestrator.planning.plan import expand_grid, grid_to_run
from orchestrator.request import Request, RunOptions
from orchestrator.store.cancellations import take_back
from orchestrator.store.files import Files
from orchestrator.store.opening import create_store, open_store
from orchestrator.store.saved_grids.names import name_for_file
from orchestrator.store.saved_grids.submits import saved_names
from orchestrator.store.searches import delete_search, list_search, search_store
from orchestrator.store.staleness.workload_notes import note_defaults, noted_defaults
from orchestrator.terminal import escape_controls, say
from orchestrator.trial import Metric, Rule
from orchestrator.words import counted, with_flags

MUCH_LONGER = 2


def tune(
    request: Request,
    options: RunOptions,
    *,
    select: str | None = None,
    output: Path | None = None,
    force: bool = False,
) -> str:
    """Writes the tuned grid, and returns the winners as a table."""
    files = open_store(request.store)
    grid = grid_to_run(files, request)
    if not grid.search and not grid.mistakes:
        raise InputError(
            f"{grid.path.name} has no search to tune. Add one, such as "
            "`search: {draws: 20, lr: {loguniform: [1e-5, 1e-2]}}`."
        )
    if "://" in (options.address or ""):
        raise InputError("tune runs on a node of the cluster: give --address auto or HOST:6379")
    output = checked_output(grid, output, force)
    tuning = _prepare(files, grid, request.data, select)
    if output.parent != grid.path.parent:
        keys = tuning.keys([], output.parent)
        keys.pop("report", None)
        if why := refusal(files, request, output, keys):
            raise InputError(f"the grid would not work in {output.parent}:\n{why}")

    standings = _run(tuning, request.data, options)
    rule, keys = tuning.rule, tuning.keys(standings, output.parent)
    if select is not None:
        named = select in tuning.expansion.description.workload.rules
        keys["select"] = select if named else {rule.best: rule.metric}
    summary = standings_table(standings, rule)
    seed = grid.seeds[0]
    if grid.adaptive is None:
        # Its winners did well there partly by luck, which would flatter every mean.
        keys["seeds"] = [*grid.seeds[1:], max(grid.seeds) + 1]
        summary += f"\nSeed {seed} chose the winners, so the tuned grid has another in its place."
    else:
        summary += (
            f"\nAdaptive seeds include seed {seed}, which chose the winners, so their "
            f"{rule.metric} will be optimistic. List other seeds to avoid that."
        )
    source = with_flags(grid.path.name, grid.sets, grid.wheres)
    header = [f"Written by `orch tune {source}`: Ray Tune's ASHA, for {tuning.goal}.", summary]
    save(files, request, output, list(map(escape_controls, header)), keys, force)
    with contextlib.suppress(OSError):
        delete_search(tuning.store)
    return f"{summary}\nWrote {os.path.relpath(output)}."


@dataclass(frozen=True)
class _Tuning:
    """All that is known before the first candidate runs."""

    grid: Grid
    rule: Rule
    store: Files
    """The search's own."""
    combinations: list[Combination]
    expansion: Expansion
    contests: list[Contest]

    @property
    def raced(self) -> list[Contest]:
        return [contest for contest in self.contests if len(contest.candidates) > 1]

    @property
    def goal(self) -> str:
        return f"{self.rule.best}:{self.rule.metric} at seed {self.grid.seeds[0]}"

    def keys(self, standings: Sequence[Standing], folder: Path) -> dict[str, Any]:
        """Those of the tuned grid. A setting without a winner keeps its first draw."""
        chosen = [(contest, contest.candidates[0]) for contest in self.contests]
        chosen += [(each.contest, each.winner) for each in standings if each.winner]
        draws = {n: winner.draw for contest, winner in chosen for n in contest.combinations}
        return tuned_keys(self.grid, self.combinations, draws, folder)


def _prepare(files: Files, grid: Grid, data: Path, select: str | None) -> _Tuning:
    if grid.needs:
        raise InputError(
            f"{grid.path.name} needs another grid, and `orch tune` cannot run stages. "
            "`orch submit` runs its search in full."
        )
    # The grid as it was written goes first, so that mistakes are told in its own words.
    described = expand_grid(files, grid, data, need_data=False)[0].description
    rule = _rule(described, select)
    store = _own_store(files, grid, rule)
    # Ids depend on the defaults that a store has noted. A search keeps those that it began with.
    has_begun = noted_defaults(store, described.workload.name, described.workload.version)
    combinations = combinations_of(grid)
    candidates = numbered(grid, combinations)
    expansion, _ = expand_grid(store if has_begun else files, candidates, data, need_data=False)
    contests = contests_of(expansion, combinations)
    tuning = _Tuning(grid, rule, store, combinations, expansion, contests)
    if not tuning.raced:
        raise InputError(f"{grid.path.name}: its search gives no two different candidates")
    return tuning


def _own_store(files: Files, grid: Grid, rule: Rule) -> Files:
    """It is named for the grid's file, and for its folder too where another file has the name."""
    stem = grid.path.stem
    plain, qualified = (
        search_store(files, name, rule, grid.sets, grid.wheres)
        for name in (stem, f"{stem}@{grid.path.parent.name}")
    )
    is_taken = name_for_file(plain, grid.path, grid.text) != stem
    return qualified if is_taken or saved_names(qualified) else plain


def _run(tuning: _Tuning, data: Path, options: RunOptions) -> list[Standing]:
    """Submits the candidates to the search's store."""
    store, rule, raced = tuning.store, tuning.rule, tuning.raced
    count = sum(len(contest.candidates) for contest in raced)
    say(f"Tuning {counted(len(raced), 'setting')}, {count:,} candidates in all, for {tuning.goal}.")
    create_store(store)
    list_search(store)
    workload = tuning.expansion.description.workload
    note_defaults(store, workload.name, workload.version, tuning.expansion.noted)
    if options.rerun == "cancelled":
        take_back(store, tuning.expansion.cells["trial"])
    search = Search(store, raced, rule)
    grid = at_first_seed(tuning.grid)
    grid = replace(
        grid,
        name=name_for_file(store, grid.path, grid.text),
        select=rule,
        places={"select": grid.place} | grid.places,
    )
    try:
        submit_grid(
            store, grid, data, replace(options, rerun="stale"), partial(SearchPlanner, search)
        )
    except Interrupted:
        raise Interrupted(
            "Interrupted. No grid was written. The same command goes on from here."
        ) from None
    except NoCurve:
        delete_search(store)
        raise
    standings = search.standings()
    if not any(standing.winner for standing in standings):
        raise OrchError(
            f"no candidate ran to the end with a number for {rule.metric}, so no grid was "
            "written. `orch logs` shows their output and tracebacks."
        )
    for each in standings:
        longest = max(each.full_lengths, default=0)
        if longest > MUCH_LONGER * each.last_step:
            say(
                f"warning: {each.contest.label or 'the search'}: its first full run ended at step "
                f"{each.last_step:,} and a later one at {longest:,}, so candidates were compared "
                "early. Give `params` a setting that trains to the end."
            )
    return standings


def _rule(grid: Description, select: str | None) -> Rule:
    workload = grid.workload
    asked = select or grid.select or next(iter(workload.default_rules), None)
    rule = Rule() if asked is None else parse_rule(grid, asked)
    if rule.metric is None:
        raise InputError(
            "tuning needs a metric and a direction: give --select min:val_loss or "
            "--select max:val_acc, or write `select: {min: val_loss}` in the grid"
        )
    if grid.select_over:
        raise InputError(
            "tuning chooses among draws, and not among the values of `select.over`. Search them "
            "with `choice`, or run the grid with `orch submit`."
        )
    if any(each.name == rule.metric for each in grid.derived):
        raise InputError(
            f'"{rule.metric}" is derived once results are stored, so it cannot stop a trial. '
            "Give --select a metric that is logged."
        )
    if rule.extra_runs:
        raise InputError(
            f'the rule "{asked}" scores a draw by other runs, so it cannot stop one early. Give '
            "--select another rule, or run the whole search with `orch submit`."
        )
    if workload.metrics.get(rule.metric, Metric()).reads_target:
        raise InputError(
            f'"{rule.metric}" reads the target, so tuning on it would flatter every later result '
            "on that target. Give --select a validation metric of the training data."
        )
    if evaluated := [name for name in grid.searched if is_within(name, workload.eval_only)]:
        raise InputError(f"{evaluated[0]} only affects evaluation; make it an axis, not a search")
    return rule
