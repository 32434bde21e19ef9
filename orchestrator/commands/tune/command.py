"""`orch tune` from end to end: what it refuses, what it runs, and what it writes and prints."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from orchestrator.analysis.rules import parse_rule
from orchestrator.commands.tune.candidates import (
    Combination,
    Contest,
    combinations_of,
    contests_of,
    numbered,
)
from orchestrator.commands.tune.contest_table import Standing, standings_table
from orchestrator.commands.tune.saving import checked_output, refusal, save
from orchestrator.commands.tune.search_store import SearchStore
from orchestrator.commands.tune.tuned_grid import tuned_keys
from orchestrator.description import Description
from orchestrator.errors import InputError, Interrupted, OrchError
from orchestrator.grid.cells.expansion import Expansion
from orchestrator.grid.cells.ids import is_within
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.planning.plan import Expanded, expand_grid, grid_to_run
from orchestrator.planning.trial_queue import never_run, trial_table, works
from orchestrator.request import Request
from orchestrator.scheduler.cluster.connection import Cluster, connect
from orchestrator.scheduler.cluster.snapshot import Snapshot, take_snapshot
from orchestrator.scheduler.messages import TrialSpec
from orchestrator.scheduler.stop_signals import StopSignals
from orchestrator.scheduler.worker.workspace import worker_config
from orchestrator.store.opening import open_store
from orchestrator.terminal import harmless, say
from orchestrator.trial import Metric, Rule
from orchestrator.words import counted, with_flags


def tune(
    request: Request,
    *,
    select: str | None = None,
    output: Path | None = None,
    force: bool = False,
    address: str | None = None,
    workers: int | None = None,
) -> str:
    """Writes the tuned grid, and returns the winners as a table."""
    files = open_store(request.store)
    grid = grid_to_run(files, request)
    if not grid.search and not grid.mistakes:
        raise InputError(
            f"{grid.path.name} has no search to tune. Add one, such as "
            "`search: {draws: 20, lr: {loguniform: [1e-5, 1e-2]}}`."
        )
    if "://" in (address or ""):
        raise InputError("tune runs on a node of the cluster: give --address auto or HOST:6379")
    output = checked_output(grid, output, force)
    skip = [request.data.resolve(), Path(files.url)]
    store = None
    try:
        with StopSignals() as signals, ExitStack() as stack:
            cluster = stack.enter_context(connect(address, grid, workers)) if address else None
            snapshot = take_snapshot(grid, load_workload(grid).files, skip)

            def expand(each: Grid, need_data: bool) -> Expanded:
                place = partial(cluster.on_first_able_node, snapshot, each) if cluster else None
                return expand_grid(files, each, request.data, place, need_data=need_data)

            field = _field(grid, select, expand)
            if output.parent != grid.path.parent:
                keys = field.keys([], output.parent)
                keys.pop("report", None)
                if why := refusal(files, request, output, keys):
                    raise InputError(f"the grid would not work in {output.parent}:\n{why}")
            store = SearchStore(files, grid, field.rule)
            count = sum(len(contest.candidates) for contest in field.raced)
            settings = counted(len(field.raced), "setting")
            say(f"Tuning {settings}, {count:,} candidates in all, for {field.goal}.")
            if cluster is None:
                snapshot = take_snapshot(grid, field.expansion.files, skip)
                cluster = stack.enter_context(connect(None, grid, workers))
            standings = _search(field, request, cluster, snapshot, workers, signals, store)
    except (KeyboardInterrupt, Interrupted):
        rest = " The same command goes on from here." if store and store.has_progress() else ""
        raise Interrupted(f"Interrupted. No grid was written.{rest}") from None

    rule = field.rule
    keys = field.keys(standings, output.parent)
    if select is not None:
        named = select in field.expansion.description.workload.rules
        keys["select"] = select if named else {rule.best: rule.metric}
    summary = standings_table(standings, rule)
    source = with_flags(grid.path.name, grid.sets, grid.wheres)
    header = [f"Written by `orch tune {source}`: Ray Tune's ASHA, for {field.goal}.", summary]
    save(files, request, output, list(map(harmless, header)), keys, force)
    store.clear()
    return f"{summary}\nWrote {os.path.relpath(output)}."


@dataclass(frozen=True)
class _Field:
    """All that is known before the first candidate runs."""

    grid: Grid
    rule: Rule
    combinations: list[Combination]
    expansion: Expansion
    contests: list[Contest]

    @property
    def raced(self) -> list[Contest]:
        return [contest for contest in self.contests if len(contest.candidates) > 1]

    @cached_property
    def works(self) -> dict[str, TrialSpec]:
        cells = never_run(self.expansion.cells)
        trials = trial_table(cells, self.expansion.description.workload.eval_only)
        return {work.trial: work for work in works(trials, cells)}

    @property
    def goal(self) -> str:
        return f"{self.rule.best}:{self.rule.metric} at seed {self.grid.seeds[0]}"

    def keys(self, standings: Sequence[Standing], folder: Path) -> dict[str, Any]:
        """Those of the tuned grid. A setting without a winner keeps its first draw."""
        chosen = [(contest, contest.candidates[0]) for contest in self.contests]
        chosen += [(each.contest, each.winner) for each in standings if each.winner]
        draws = {n: winner.draw for contest, winner in chosen for n in contest.combinations}
        return tuned_keys(self.grid, self.combinations, draws, folder)


def _field(grid: Grid, select: str | None, expand: Callable[[Grid, bool], Expanded]) -> _Field:
    # The grid as it was written goes first, so that mistakes are told in its own words.
    rule = _rule(expand(grid, False)[0].description, select)
    combinations = combinations_of(grid)
    expansion, warnings = expand(numbered(grid, combinations), True)
    field = _Field(grid, rule, combinations, expansion, contests_of(expansion, combinations))
    if not field.raced:
        raise InputError(f"{grid.path.name}: its search gives no two different candidates")
    for warning in warnings:
        say(f"warning: {warning}")
    return field


def _search(
    field: _Field,
    request: Request,
    cluster: Cluster,
    snapshot: Snapshot,
    workers: int | None,
    signals: StopSignals,
    store: SearchStore,
) -> list[Standing]:
    # These import Ray, which has to wait until `connect` has set the environment.
    from orchestrator.commands.tune.searching import Search
    from orchestrator.commands.tune.tuner import Tuner

    setup = worker_config(field.grid, request.data, field.expansion, embedded=cluster.embedded)
    signals.trials_begin()
    workload = field.expansion.description.workload.name
    with closing(Tuner(cluster, snapshot, setup, store.files, workers, signals)) as tuner:
        standings = Search(tuner, field.works, workload, field.rule, store).run(field.raced)
    if not any(standing.winner for standing in standings):
        raise OrchError(
            f"no candidate ran to the end with a number for {field.rule.metric}, so no grid was "
            "written. `orch try` shows a failure's traceback."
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
