"""A grid and the earlier ones that it needs, as a chain of stages."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from orchestrator.description import ExpandedNeed, GridCells
from orchestrator.errors import InputError
from orchestrator.grid.cells.expansion import Expansion
from orchestrator.grid.cells.input_keys import OWN_KEY, deciding, needed_key
from orchestrator.grid.file.spec import Grid, NeededGrid
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.grid.workload.fresh_import import borrowed
from orchestrator.planning.plan import Plan, expand_grid, grid_to_run, make_plan
from orchestrator.planning.shards import in_shard
from orchestrator.request import Request, Rerun, Shard
from orchestrator.store.files import Files
from orchestrator.store.reading.queries import cell_states
from orchestrator.store.tables import RECORDS, read_table
from orchestrator.store.trial_states import RerunRequest, trial_states


@dataclass(eq=False)
class Stage:
    """One grid of a chain. Earlier stages get their `expansion` and `plan` before later ones."""

    grid: Grid
    needs: dict[str, Stage]
    users: list[tuple[Stage, str]] = field(default_factory=list)
    """The later stages that need it, each with its name for it. The last stage has none."""
    shard: Shard | None = None
    done_without: dict[str, list[str]] = field(default_factory=dict)
    """For each input's name, the cells that are done although its result is gone."""
    expansion: Expansion = field(init=False)
    plan: Plan = field(init=False)

    @property
    def can_grow(self) -> bool:
        """Whether adaptive seeds, its own or an earlier stage's, may add cells to it."""
        return self.grid.adaptive is not None or any(s.can_grow for s in self.needs.values())

    def earlier_cells(self) -> dict[str, GridCells]:
        expansions = {name: stage.expansion for name, stage in self.needs.items()}
        return {name: GridCells(each.description, each.cells) for name, each in expansions.items()}

    def earlier_plans(self) -> dict[str, Plan]:
        return {name: stage.plan for name, stage in self.needs.items()}

    def wanted(self) -> Expansion:
        """Its expansion, without the cells of an earlier stage that no later one asks for."""
        if not self.users:
            return self.expansion
        keys = pl.concat(user._needed_keys(name) for user, name in self.users)["key"].unique()
        grid, cells = self.expansion.description, self.expansion.cells
        return replace(self.expansion, cells=deciding(grid, cells, keys))

    def _needed_keys(self, name: str) -> pl.DataFrame:
        cells = self.wanted().cells
        if self.shard is not None:
            cells = cells.filter(in_shard(self.expansion.description, cells, self.shard))
        is_done = pl.col("cell").is_in(self.done_without.get(name, []))
        return cells.filter(~is_done).select(needed_key(name))


def read_stages(files: Files, grid: Grid, shard: Shard | None = None) -> list[Stage]:
    """Each comes after those that it needs, so `grid` is the last. Raises `InputError`."""
    stages: dict[str, Stage] = {}
    names = {grid.name}

    def visit(later: Grid, way: list[Grid]) -> Stage:
        needs = {}
        for need in later.needs:
            earlier = _read_needed(files, later, need)
            _refuse_circle([*way, later], earlier, need)
            if _file(earlier) not in stages:
                # Two files of one name that are both new to the store would get the same one.
                while earlier.name in names:
                    earlier = replace(earlier, name=f"{earlier.name}@{earlier.path.parent.name}")
                names.add(earlier.name)
                visit(earlier, [*way, later])
            needs[need.name] = stages[_file(earlier)]
        stage = stages[_file(later)] = Stage(later, needs)
        for name, each in needs.items():
            each.users.append((stage, name))
        return stage

    visit(grid, []).shard = shard
    return list(stages.values())


def expand_stages(
    files: Files, stages: list[Stage], data: Path, *, need_data: bool = True
) -> list[str]:
    """Gives each stage its expansion, and returns the warnings."""
    warnings = []
    for stage in stages:
        stage.expansion, more = expand_grid(
            files, stage.grid, data, need_data=need_data, earlier=stage.earlier_cells()
        )
        warnings += more
    return warnings


def expand_for_reading(files: Files, grid: Grid, data: Path) -> GridCells:
    """The grid with its earlier stages as their files are now. It does without the data."""
    with borrowed():
        stages = read_stages(files, grid)
        expand_stages(files, stages, data, need_data=False)

    def with_needs(stage: Stage) -> GridCells:
        described = stage.expansion.description
        needs = tuple(
            ExpandedNeed(**vars(need), stage=with_needs(stage.needs[need.name]))
            for need in described.needs
        )
        return GridCells(replace(described, needs=needs), stage.expansion.cells)

    return with_needs(stages[-1])


def spare_lost_inputs(files: Files, stages: list[Stage], rerun: Rerun | None = None) -> None:
    """Keeps an input whose result is gone from being made again for cells that are done.

    That would cost a training, and would only make those cells stale.
    """

    def has_result(cells: pl.DataFrame) -> pl.Expr:
        stored = read_table(files, RECORDS, ["cell"], keys=cells["cell"])["cell"]
        return pl.col("cell").is_in(stored.implode())

    for stage in stages:
        grid, cells = stage.expansion.description, stage.expansion.cells
        asked = RerunRequest(None if stage.users and rerun == "all" else rerun, time.time_ns())
        for name, earlier in stage.earlier_cells().items():
            present = earlier.cells.filter(has_result(earlier.cells)).select(OWN_KEY)["key"]
            orphans = cells.filter(has_result(cells), ~needed_key(name).is_in(present.implode()))
            if orphans.height:
                states = trial_states(cell_states(files, grid, orphans, brief=True), rerun=asked)
                stage.done_without[name] = states.filter(~pl.col("is_wanted"))["cell"].to_list()


def plan_stages(files: Files, stages: list[Stage]) -> list[Plan]:
    """What a submit without `--rerun` would do in each of the expanded stages."""
    spare_lost_inputs(files, stages)
    for stage in stages:
        earlier = stage.earlier_plans()
        stage.plan = make_plan(files, stage.wanted(), shard=stage.shard, earlier=earlier)
    return [stage.plan for stage in stages]


def _read_needed(files: Files, later: Grid, need: NeededGrid) -> Grid:
    path = later.path.parent / Path(need.grid).expanduser()
    is_file = path.suffix in (".yaml", ".yml") or path.is_file()
    if is_file and not path.is_file():
        beside = sorted(each.name for each in path.parent.glob("*.y*ml"))
        raise InputError(
            f"{need.place}: needs.{need.name}: there is no grid file {os.path.normpath(path)}"
            f"{did_you_mean(path.name, beside)}"
        )
    if is_file:
        return grid_to_run(files, Request(str(path)))
    try:
        return grid_to_run(files, Request(need.grid))
    except InputError as error:
        raise InputError(f"{need.place}: needs.{need.name}: {error}") from None


def _refuse_circle(way: list[Grid], earlier: Grid, need: NeededGrid) -> None:
    visited = list(map(_file, way))
    if _file(earlier) in visited:
        circle = [grid.path.name for grid in (*way[visited.index(_file(earlier)) :], earlier)]
        raise InputError(
            f"{need.place}: needs.{need.name}: this is a circle: {' needs '.join(circle)}. "
            "A stage can need only earlier ones."
        )


def _file(grid: Grid) -> str:
    return os.path.realpath(grid.path)
