"""Expands a grid into its table of cells."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, astuple, dataclass, field, replace
from pathlib import Path

import polars as pl

from orchestrator.description import (
    CELL_COLUMNS,
    PARAM,
    Description,
    GridCells,
    WorkloadDescription,
    param_names,
)
from orchestrator.errors import InputError
from orchestrator.grid.cells.binding import Binder
from orchestrator.grid.cells.checks.command_warnings import command_warnings
from orchestrator.grid.cells.checks.view_keys import bind_views, read_views
from orchestrator.grid.cells.checks.warnings import (
    int_float_twins,
    select_warnings,
    shadowed_limits,
    short_ranges,
    without_wandb_spellings,
)
from orchestrator.grid.cells.crossing import cross
from orchestrator.grid.cells.earlier_stages import EarlierStages
from orchestrator.grid.cells.exclusion import read_exclusion
from orchestrator.grid.cells.filters import distinguishing_names, filter_cells
from orchestrator.grid.cells.ids import Identity, is_within
from orchestrator.grid.cells.resolution import Resolver, stack
from orchestrator.grid.file.declaration import GRID
from orchestrator.grid.file.keys.cases import check_size
from orchestrator.grid.file.keys.derived import refuse_taken_names
from orchestrator.grid.file.spec import Case, Grid
from orchestrator.grid.mistakes import Mistakes, Place, unknown
from orchestrator.grid.workload.hooks import ROWS_AT_ONCE, Hooks
from orchestrator.grid.workload.loading import Workload
from orchestrator.grid.workload.references import named_code, with_revisions
from orchestrator.grid.workload.revisions import declared_for
from orchestrator.grid.workload.sources import code_fingerprint
from orchestrator.trial import Rule


@dataclass(frozen=True)
class Expansion:
    cells: pl.DataFrame
    """`CELL_COLUMNS` and a column for each parameter, seed by seed."""
    description: Description
    noted: dict[str, str | None]
    """The defaults that the ids were made under."""
    files: tuple[Path, ...]
    """Where the code starts: the workload's files, and those that parameters name."""
    places: dict[tuple[str, str | None], Place] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    """`inspect_cells` returns these with its own."""

    @property
    def own_cells(self) -> pl.DataFrame:
        """Without the columns that come from earlier stages, as the workload's hooks need them."""
        return self.cells.drop(PARAM + name for name in self.description.inherited)


def expand(
    grid: Grid,
    workload: Workload,
    noted: Mapping[str, str | None],
    data: Path,
    totals: Mapping[str, int] | None = None,
    earlier: Mapping[str, GridCells] | None = None,
) -> Expansion:
    """Raises `InputError` with all of the grid's mistakes.

    `noted` holds the defaults that the store first saw. `totals` gives groups more seeds.
    `earlier` has the stages that the grid needs, by their names in it.
    """
    _refuse_ambiguous_sets(grid, workload)
    mistakes = Mistakes(grid.mistakes)
    warnings = short_ranges(grid)
    stages = EarlierStages(grid, workload, earlier or {})
    binder = Binder(replace(grid, seeds=stages.seeds), workload, mistakes)
    cases = tuple(
        binder.with_flags(without_wandb_spellings(case, workload, mistakes, warnings))
        for case in grid.cases
    )
    check_size(cases, len(stages.seeds) * stages.settings, grid.path.name)
    settings = stack(
        [
            binder.table(case).with_columns(_case=index, case=pl.lit(case.label, pl.Categorical))
            for index, case in enumerate(cases)
        ]
    )
    exclusion = read_exclusion(grid, workload, stages.inherited, mistakes)
    views = read_views(grid, workload, stages.inherited, mistakes, warnings)
    select = _checked_select(grid, workload, mistakes)
    _check_over(grid, cases, workload, mistakes)
    refuse_taken_names(grid.derived, param_names(settings), mistakes)
    hooks = Hooks(workload, data, grid.place, binder.places, mistakes)
    resolver = Resolver(
        hooks, Identity(workload.name, workload.version, {**workload.defaults, **noted})
    )
    settings = exclusion.apply(settings)
    if mistakes.found:
        # `resolve` may know of more, such as a misspelled model.
        hooks.partial_rows = True
        resolver.resolved(settings.head(ROWS_AT_ONCE))
        raise mistakes.error()

    cells = cross(settings, cases, binder, resolver, exclusion, totals or {})
    if grid.needs and not cells.is_empty():
        cells = exclusion.apply(stages.cross(cells, resolver))
    cells = _with_limits(cells, cases)
    if cells.is_empty() and not mistakes.found:
        mistakes.add(grid.places["exclude"], "exclude drops every cell, so nothing is left to run")
    mistakes.raise_any()
    cells = filter_cells(_shaped(cells, keep=["_row"]), grid.wheres)
    bound_views = bind_views(views, cells, grid, workload, mistakes)
    searched = tuple(dict.fromkeys(name for case in cases for name in case.spaces))
    varied = [
        name for name in stages.axes if PARAM + name in cells and cells[PARAM + name].n_unique() > 1
    ]
    axes = (*varied, *_axes(cases, settings, cells))
    # The workload's hooks must not see these. A grid that has them gains no rows below.
    inherited = cells.select(PARAM + name for name in stages.inherited if PARAM + name in cells)
    cells = cells.drop(inherited.columns)
    warnings += int_float_twins(cells, binder.places)
    warnings += select_warnings(select, cells, grid, workload)
    if grid.leave_one_out:
        cells = stack([cells, *resolver.extras(cells)])
    cells = _with_notes(resolver.with_prerequisites(cells), hooks)
    mistakes.raise_any()
    if not cells["seed"].is_sorted():
        cells = cells.sort("seed", maintain_order=True)
    folder = grid.path.parent
    cells = with_revisions(cells, declared_for(workload.files))
    if not grid.sets:
        warnings += [
            f"{place}: this entry of exclude matches no cell" for place in exclusion.idle()
        ]
    warnings += shadowed_limits(grid, workload)
    warnings += command_warnings(grid, workload, cells)
    description = Description(
        name=grid.name,
        workload=_described(workload, folder),
        summary=grid.summary,
        path=str(grid.path),
        text=grid.text,
        sets=grid.sets,
        wheres=grid.wheres,
        axes=axes,
        searched=(*searched, *grid.select_over),
        select_over=grid.select_over,
        derived=grid.derived,
        labels=grid.labels,
        select=select,
        adaptive=grid.adaptive,
        earlier_adaptive=stages.adaptive,
        views=bound_views,
        needs=stages.needs,
        inherited=tuple(param_names(inherited)),
        track=grid.execution.track,
        stop_if=tuple(map(astuple, grid.execution.stop_if)),
    )
    return Expansion(
        cells=_shaped(cells, order=workload.defaults).with_columns(inherited.get_columns()),
        description=description,
        noted=dict.fromkeys(param_names(cells)) | dict(resolver.identity.noted),
        files=tuple(dict.fromkeys([*workload.files, *named_code(cells, workload.files, folder)])),
        places=binder.places,
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _refuse_ambiguous_sets(grid: Grid, workload: Workload) -> None:
    given = (name for case in grid.cases for name in (*case.settings, *case.spaces))
    parameters = {name.partition(".")[0] for name in (*workload.parameters.annotations, *given)}
    for flag in grid.sets:
        head, *path = flag.partition("=")[0].strip().split(".")
        if head in GRID and head in parameters and not (head in ("params", "axes") and path):
            raise InputError(
                f"--set {flag}: {head} is both a grid key and a parameter of {workload.name}. "
                f"Write --set params.{flag} for the parameter, or --set grid.{flag} for the key."
            )


def _shaped(
    cells: pl.DataFrame, keep: Iterable[str] = (), order: Iterable[str] = ()
) -> pl.DataFrame:
    """The table's fixed columns, and those of the parameters that some cell has."""
    present = [n for n in param_names(cells) if cells[PARAM + n].null_count() < cells.height]
    names = dict.fromkeys([*(name for name in order if name in present), *present])
    fixed = [
        pl.col(name) if name in cells else pl.lit(None, dtype).alias(name)
        for name, dtype in CELL_COLUMNS.items()
    ]
    if "limits" in cells:
        keep = [*keep, "limits"]
    return cells.with_columns(fixed).select(*CELL_COLUMNS, *(PARAM + name for name in names), *keep)


def _with_limits(cells: pl.DataFrame, cases: tuple[Case, ...]) -> pl.DataFrame:
    """Adds the column `limits`, if any case has its own."""
    if not any(case.limits for case in cases):
        return cells
    limits = pl.Series([case.limits for case in cases], dtype=pl.Categorical)
    return cells.with_columns(limits=limits.gather(cells["_case"]))


def _axes(cases: tuple[Case, ...], settings: pl.DataFrame, cells: pl.DataFrame) -> tuple[str, ...]:
    """What the grid varies and what still varies among the cells, with flags after the file."""
    # The last mention counts: a name that a case overrides varies there, and not in `params`.
    lines = {n: s.place.line or math.inf for case in cases for n, s in case.settings.items()}
    draw = pl.col("draw").fill_null(0)
    undrawn = cells.filter(draw == draw.min())
    axes: list[str] = []
    for name in sorted(lines, key=lines.__getitem__):
        own = settings.drop((PARAM + other for other in lines if other != name), strict=False)
        if distinguishing_names(name, own):
            axes += distinguishing_names(name, undrawn)
    return tuple(dict.fromkeys(axes))


def _checked_select(grid: Grid, workload: Workload, mistakes: Mistakes) -> str | Rule | None:
    if grid.leave_one_out and workload.contract.leave_one_out is None:
        message = f"leave_one_out: {workload.name} does not say which runs to add"
        mistakes.add(grid.places["leave_one_out"], message)
    if not isinstance(grid.select, str):
        return grid.select
    rules = {name.casefold(): name for name in ("last", *workload.contract.rules)}
    if grid.select.casefold() not in rules:
        message = unknown("selection rule", grid.select, rules.values())
        mistakes.add(grid.places["select"], f"{message}; or {{max: METRIC}}, {{min: METRIC}}")
    return rules.get(grid.select.casefold())


def _check_over(
    grid: Grid, cases: tuple[Case, ...], workload: Workload, mistakes: Mistakes
) -> None:
    listed = list(dict.fromkeys(name for case in cases for name in case.settings))
    for name in grid.select_over:
        if any(name in case.spaces for case in cases):
            problem = f"{name} is searched, so the rule chooses among its draws already"
        elif is_within(name, workload.contract.eval_only):
            problem = f"{name} says what a model is tested on, so it is no setting to choose"
        elif not any(is_within(other, [name]) or is_within(name, [other]) for other in listed):
            problem = unknown("axis", name, listed)
        else:
            continue
        mistakes.add(grid.places["select"], f"select.over: {problem}")


def _with_notes(cells: pl.DataFrame, hooks: Hooks) -> pl.DataFrame:
    if hooks.workload.contract.note is None:
        return cells
    results, index = hooks.on_distinct(hooks.workload.contract.note, cells)
    notes = [None if note is MISSING or not note else str(note) for note in results]
    return cells.with_columns(note=pl.Series(notes, dtype=pl.Categorical).gather(index))


def _described(workload: Workload, folder: Path) -> WorkloadDescription:
    contract = workload.contract
    return WorkloadDescription(
        name=workload.name,
        version=workload.version,
        eval_only=tuple(contract.eval_only),
        metrics=dict(contract.metrics),
        rules=dict(contract.rules),
        default_rules=tuple(contract.default_rules),
        files=tuple(map(str, workload.files)),
        code=code_fingerprint(workload.files, folder),
        has_revisions=declared_for(workload.files) is not None,
    )
