"""The commands as Python functions, with their flags as keyword arguments.

Workloads import this package where there is no polars or Ray, so each function imports its own.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, get_args

from orchestrator.errors import InputError
from orchestrator.request import DEFAULT_DATA, DEFAULT_STORE, Request, Rerun, RunOptions, Shard
from orchestrator.terminal import say, warnings_said
from orchestrator.trial import Rule

if TYPE_CHECKING:
    import plotly.graph_objects as go
    import polars as pl

    from orchestrator.analysis.selecting.selection import Selection

Location = str | os.PathLike[str] | None
Flags = Mapping[str, Any] | Sequence[str] | str | None
"""`{"N": [80, 160]}`, or as on the command line: `["N=[80, 160]"]`."""
Select = str | Mapping[str, str] | Rule | None


def submit(
    grid: Location | Callable[..., Any] | Mapping[str, Any] = None,
    *,
    name: str | None = None,
    store: Location = None,
    data: Location = None,
    set: Flags = None,
    where: Flags = None,
    address: str | None = None,
    workers: int | None = None,
    detach: bool = False,
    rerun: Rerun | None = None,
    accept: Literal["stale"] | None = None,
    report: bool | Mapping[str, Any] | Sequence[Mapping[str, Any]] = False,
    slurm: str | Mapping[str, object] | None = None,
    shard: str | None = None,
    extend: bool = False,
    gpus: str | Sequence[int] | None = None,
    **keys: Any,
) -> dict[str, int]:
    """Runs what is missing, and returns the counts of `orch status --json`.

    `grid` is a file, a grid's name, a function, or a mapping of grid keys. Further keywords are
    grid keys too, and so is `report` if it is a view. `name` is by default the function's.

    Failed trials are counted, not raised. A wrong grid raises `InputError`, a stop `Interrupted`,
    and a run that cannot go on `OrchError`.
    """
    from orchestrator.commands.report import report_submitted
    from orchestrator.commands.status import read_status
    from orchestrator.commands.submit import notebook_bar, submitting
    from orchestrator.planning.lookup.grid_lookup import open_latest
    from orchestrator.planning.python_grid import with_keys, with_new_grid
    from orchestrator.store.opening import open_store

    if rerun not in (None, *get_args(Rerun)) or accept not in (None, "stale"):
        raise InputError('rerun is "stale", "all", "cancelled" or "early", and accept is "stale"')
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}")
    if isinstance(report, Mapping | list | tuple):
        keys["report"], report = report, False
    if callable(grid) or isinstance(grid, Mapping):
        request = with_new_grid(_request(None, store, data, set, where), grid, name, keys)
    else:
        request = with_keys(_request(grid, store, data, set, where), name, keys)
    address = address or os.environ.get("RAY_ADDRESS")
    if isinstance(slurm, Mapping):
        slurm = ",".join(f"{key}={value}" for key, value in slurm.items())
    if gpus is not None and not isinstance(gpus, str):
        gpus = ",".join(map(str, gpus))
    options = RunOptions(
        address, workers, rerun, bool(accept), detach, slurm, Shard.parse(shard), extend, gpus
    )
    notebook_bar.quiet_about_widgets()
    with _as_a_command():
        name, failed = submitting.submit(request, options)
        if report:
            report_submitted(request, name)
        files = open_store(request.store)
        counts = read_status(files, *open_latest(files, name)).counts
    if counts["stale"]:
        say('From Python, those flags are `rerun="stale"` and `accept="stale"`.')
    return counts | {"failed": max(failed, counts["failed"])}


def load(
    grid: Location = None,
    *,
    store: Location = None,
    data: Location = None,
    set: Flags = None,
    where: Flags = None,
    select: Select = None,
    steps: bool = False,
    unfinished: bool = False,
    history: bool = False,
    ids: bool = False,
) -> pl.DataFrame:
    """A row for each finished cell, or with `steps` for each evaluated step, like `orch export`.

    `unfinished` gives the steps of trials without a result too, and the column `state`.
    `history` gives superseded results too, and the columns `code` and `superseded`.
    `ids` gives the columns `trial` and `dir`.
    """
    from orchestrator.analysis.tables.frames import cell_frame
    from orchestrator.analysis.tables.unfinished_rows import with_unfinished

    steps, past = steps or unfinished, "runs" if history else None
    request = _request(grid, store, data, set, where)
    chosen = _selected(request, select, steps=steps, unfinished=unfinished, history=past, ids=ids)
    return cell_frame(with_unfinished(chosen), steps)


def summarize(
    grid: Location = None,
    *,
    store: Location = None,
    data: Location = None,
    set: Flags = None,
    where: Flags = None,
    select: Select = None,
    history: bool = False,
) -> pl.DataFrame:
    """Each group's mean and 95% interval for each metric, like `orch export --summary`."""
    from orchestrator.analysis.tables.frames import summary_frame

    request = _request(grid, store, data, set, where)
    return summary_frame(_selected(request, select, history="codes" if history else None))


def figure(
    grid: Location = None,
    *,
    store: Location = None,
    data: Location = None,
    set: Flags = None,
    where: Flags = None,
    select: Select = None,
    **view: Any,
) -> go.Figure:
    """One figure of the report, for any keys of a view. Without any, the report's first."""
    from orchestrator.analysis.selecting import selection
    from orchestrator.commands.export import say_caveats
    from orchestrator.grid.cells.checks.view_keys import check_axes, view_of
    from orchestrator.planning.lookup.grid_lookup import open_grid
    from orchestrator.planning.lookup.results_lookup import report_results
    from orchestrator.report.paper.single_figure import figure_of
    from orchestrator.store.opening import open_store

    request = _request(grid, store, data, set, where)
    with _as_a_command():
        files = open_store(request.store)
        saved, cells = open_grid(files, request)
        own = view_of(view, cells) if view else None
        results = report_results(files, replace(saved, views=(own,)) if own else saved, cells)
        if own:
            check_axes(own, cells, results.metrics["name"].unique().to_list())
        drawn = figure_of(results, own, _rule(select))
        say_caveats(selection.select(results, _rule(select)))
    return drawn


@contextmanager
def _as_a_command() -> Iterator[None]:
    from orchestrator.grid.workload.fresh_import import borrowed

    with warnings_said(), borrowed():
        yield


def _selected(request: Request, select: Select, **options: Any) -> Selection:
    from orchestrator.commands.export import read_selection, say_caveats

    with _as_a_command():
        chosen = read_selection(request, _rule(select), **options)
    say_caveats(chosen)
    return chosen


def _request(
    grid: Location, store: Location, data: Location, sets: Flags, wheres: Flags
) -> Request:
    if not isinstance(grid, str | os.PathLike | None):
        raise InputError(f"grid is a file's path or a grid's name, not a {type(grid).__name__}")
    return Request(
        None if grid is None else os.fspath(grid),
        os.fspath(store or os.environ.get("ORCH_STORE") or DEFAULT_STORE),
        os.fspath(data or os.environ.get("ORCH_DATA") or DEFAULT_DATA),
        _flags(sets),
        _flags(wheres),
    )


def _flags(flags: Flags) -> tuple[str, ...]:
    from orchestrator.grid.file.writer import flow

    if isinstance(flags, Mapping):
        return tuple(f"{key}={flow(value, key)}" for key, value in flags.items())
    return (flags,) if isinstance(flags, str) else tuple(flags or ())


def _rule(select: Select) -> str | Rule | None:
    if isinstance(select, Mapping):
        return ",".join(f"{best}:{metric}" for best, metric in select.items())
    return select
