"""`orch tune` from end to end: what it refuses, what it runs, and what it writes and prints."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.analysis.rules import parse_rule
from orchestrator.commands.planning import Expanded, expand_grid, grid_to_run
from orchestrator.commands.request import Request, with_flags
from orchestrator.commands.signals import StopSignals
from orchestrator.commands.terminal import columns, counted, harmless, say
from orchestrator.commands.tuning.candidates import (
    Combination,
    Contest,
    combinations_of,
    contests_of,
    numbered,
)
from orchestrator.commands.tuning.writing import as_yaml, tuned_keys
from orchestrator.description import Description
from orchestrator.errors import InputError, Interrupted, OrchError
from orchestrator.grid.expansion import Expansion
from orchestrator.grid.ids import is_within
from orchestrator.grid.reading import read_grid
from orchestrator.grid.spec import Grid
from orchestrator.grid.workload import load_workload
from orchestrator.scheduler.cluster import Cluster, connect, worker_environment
from orchestrator.scheduler.snapshot import Snapshot, take_snapshot
from orchestrator.store.files import Files
from orchestrator.store.layout import open_store
from orchestrator.trial import Metric, Rule

if TYPE_CHECKING:
    # It imports Ray, which has to wait until `connect` has set the environment.
    from orchestrator.commands.tuning.searching import Standing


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
    output = _checked_output(grid, output, force)
    skip = [request.data.resolve(), Path(files.url)]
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
                if why := _refusal(files, request, output, keys):
                    raise InputError(f"the grid would not work in {output.parent}:\n{why}")
            count = sum(len(contest.candidates) for contest in field.raced)
            settings = counted(len(field.raced), "setting")
            say(f"Tuning {settings}, {count:,} candidates in all, for {field.goal}.")
            if cluster is None:
                snapshot = take_snapshot(grid, field.expansion.files, skip)
                cluster = stack.enter_context(connect(None, grid, workers))
            standings = _search(field, request, cluster, snapshot, workers, signals)
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. No grid was written.") from None

    rule = field.rule
    keys = field.keys(standings, output.parent)
    if select is not None:
        named = select in field.expansion.description.workload.rules
        keys["select"] = select if named else {rule.best: rule.metric}
    summary = _summary(standings, rule)
    source = with_flags(grid.path.name, grid.sets, grid.wheres)
    header = [f"Written by `orch tune {source}`: Ray Tune's ASHA, for {field.goal}.", summary]
    _write(files, request, output, list(map(harmless, header)), keys, force)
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
) -> list[Standing]:
    from orchestrator.commands.tuning.searching import Search
    from orchestrator.commands.tuning.tuner import Tuner
    from orchestrator.scheduler.worker import Setup

    setup = Setup(
        grid=field.grid,
        data=request.data,
        store=request.store,
        claim=("", ""),
        folder=Path.cwd(),
        environment=worker_environment(cluster),
        python_path=sys.path if cluster.embedded else [],
        data_sample=None,
    )
    signals.trials_begin()
    tuner = Tuner(cluster, snapshot, setup, workers, signals)
    standings = Search(tuner, field.expansion, field.rule).run(field.raced)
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


def _checked_output(grid: Grid, given: Path | None, force: bool) -> Path:
    output = given.expanduser() if given else grid.path.with_name(f"{grid.name}-tuned.yaml")
    output = output.parent.resolve() / output.name
    if output.resolve() == grid.path.resolve() or output.is_dir():
        raise InputError(f"-o must name a new grid file, and {output} is not one")
    if output.exists() and not force:
        raise InputError(f"{output} exists; give -o another file, or --force to replace it")
    if not output.parent.is_dir() or not os.access(output.parent, os.W_OK):
        raise InputError(f"cannot write in {output.parent}; give -o a file in another folder")
    return output


def _refusal(files: Files, request: Request, path: Path, keys: Mapping[str, Any]) -> str | None:
    try:
        expand_grid(files, read_grid(path, text=as_yaml([], keys)), request.data, need_data=False)
    except InputError as error:
        return str(error)
    return None


def _write(
    files: Files, request: Request, path: Path, header: list[str], keys: dict[str, Any], force: bool
) -> None:
    if "report" in keys and (why := _refusal(files, request, path, keys)):
        without = {key: value for key, value in keys.items() if key != "report"}
        if not _refusal(files, request, path, without):
            say(f"warning: `report` is left out, since it names what the new grid lacks:\n{why}")
            keys = without
    text = as_yaml(header, keys)
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise OrchError(f"cannot write {path}: {error.strerror}. The grid is:\n{text}") from None


def _summary(standings: Sequence[Standing], rule: Rule) -> str:
    rows = [["setting", "draw", str(rule.metric), "winner"]]
    for each in standings:
        if each.winner is None:
            rows.append([each.contest.label, "", "", "none ran to the end; left as it was"])
        else:
            rows.append(
                [each.contest.label, str(each.winner.draw), f"{each.score:.6g}", each.winner.drawn]
            )
    ran = [(each, finish) for each in standings for finish in each.finishes if not finish.failure]
    stopped = [each.last_step - f.step for each, f in ran if f.stopped_at is not None]
    saved = sum(stopped)
    full = saved + sum(finish.step for _, finish in ran)
    count = sum(len(each.finishes) for each in standings)
    labelled = any(each.contest.label for each in standings)
    return (
        f"{columns([row[0 if labelled else 1 :] for row in rows])}\n"
        f"Of {count:,} candidates, {len(ran) - len(stopped):,} ran to the end, {len(stopped):,} "
        f"stopped early and {count - len(ran):,} failed.\n"
        f"Early stopping saved {saved:,} of {full:,} steps ({saved / max(full, 1):.0%})."
    )
