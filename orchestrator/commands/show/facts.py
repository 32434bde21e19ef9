"""What the store knows of one trial, as `orch show --json` gives it."""

from __future__ import annotations

import contextlib
import json
import shlex
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.analysis.selecting import selection
from orchestrator.commands.show.choosing import Choice
from orchestrator.description import PARAM, Description, param_names
from orchestrator.errors import InputError
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.workload.command import Command
from orchestrator.planning.lookup.trial_lookup import with_folders
from orchestrator.request import DEFAULT_DATA, DEFAULT_STORE, Request
from orchestrator.results import Results
from orchestrator.store.artifacts.folder_contents import folder_contents
from orchestrator.store.artifacts.reusable import models_of_results
from orchestrator.store.files import Files
from orchestrator.store.reading.queries import read_failures, read_results
from orchestrator.store.reading.unfinished_trials import Unfinished
from orchestrator.store.runs.claims import live_run
from orchestrator.store.saved_grids.names import name_to_type
from orchestrator.store.trial_states import RerunRequest, TrialState, trial_states
from orchestrator.words import flag_words


def trial_facts(
    files: Files, request: Request, choice: Choice, select: str | None
) -> dict[str, Any]:
    grid = choice.grid
    trial = choice.cells.filter(cell=choice.cell)["trial"][0]
    own = choice.cells.filter(trial=trial).unique("cell", keep="first", maintain_order=True)
    # A prerequisite or a leave-one-out run is shown as any other trial is.
    own = own.sort(pl.col("cell") != choice.cell, maintain_order=True).with_columns(
        role=pl.lit("cell", pl.Categorical)
    )
    extras = choice.cells.filter(pl.col("extra_for").is_in(own["cell"].implode()))
    results = read_results(files, grid, pl.concat([own, extras]), every_step=False)
    results = with_folders(files, results)
    cells = _cells(results, select)
    rerun = RerunRequest.unfinished(files, grid)
    states = trial_states(results.cells.head(1), live_run(files, grid.name), rerun)
    first = states.row(0, named=True)
    if first["trial_state"] == TrialState.FAILED:
        first["cause"] = read_failures(files, states["cell"]).filter(cell=first["cell"])["cause"][0]
    if first["state"] != "done":
        cells[0]["last_metrics"] = _logged_so_far(files, grid, states)
    folder = first["dir"] and first["dir"].removeprefix(f"{files.url}/")
    held = folder_contents(files, folder) if folder else {}
    model = models_of_results(files, grid, results.cells).get(trial)
    return {
        "trial": trial,
        "grid": grid.name,
        "state": first["trial_state"],
        "has_result": first["state"] == "done",
        **{name: first[name] for name in ("cause", "stale", "seed", "host", "attempts")},
        "changed": json.loads(first["changed"] or "[]"),
        "seconds": results.cells["seconds"].head(own.height).sum() or None,
        **cells[0],
        "cells": cells,
        "dir": first["dir"],
        "files": {path: stored.size for path in sorted(held) if (stored := held[path])},
        "model": f"{files.url}/{model.name}" if model else None,
        "command": _script_command(grid, cells[0]["params"], first["seed"]),
        "redo": _redo(files, request, grid, trial),
        "other_seeds": choice.others,
        "best": choice.best,
    }


def _cells(results: Results, select: str | None) -> list[dict[str, Any]]:
    last = selection.select(results, "last")
    try:
        chosen = selection.select(results, select)
    except InputError:
        if select is not None:
            raise
        chosen = last
    cells = []
    for cell in chosen.cells.iter_rows(named=True):
        texts = {name: cell[PARAM + name] for name in param_names(chosen.cells)}
        metrics = _metrics(chosen, cell["row"])
        others = {n: v for n, v in _metrics(last, cell["row"]).items() if n not in metrics}
        cells.append(
            {
                "params": {name: json.loads(text) for name, text in texts.items() if text},
                "rule": chosen.name,
                "step": cell["step"],
                "metrics": metrics,
                "last_metrics": others,
            }
        )
    return cells


def _metrics(chosen: selection.Selection, row: int) -> dict[str, float | str]:
    found = _by_name(chosen.values.filter(row=row))
    return {name: found[name] for name in chosen.logged if name in found}


def _logged_so_far(files: Files, grid: Description, states: pl.DataFrame) -> dict[str, float | str]:
    logged = Unfinished(files, grid.name, sampled=False)
    logged.update()
    return _by_name(logged.values(states).sort("step", nulls_last=True))


def _by_name(rows: pl.DataFrame) -> dict[str, float | str]:
    values = rows.select("name", "value", "text").iter_rows()
    return {name: value if text is None else text for name, value, text in values}


def _script_command(grid: Description, params: dict[str, Any], seed: int) -> str | None:
    """`{dir}` stays, so that whoever runs this by hand does not overwrite the result's files."""
    if grid.path is not None:
        with contextlib.suppress(InputError, KeyError, ValueError):
            read = read_grid(Path(grid.path), grid.sets, text=grid.text)
            if read.command is not None:
                return shlex.join(Command.of(read).argv(params, seed))
    return None


def _redo(files: Files, request: Request, grid: Description, trial: str) -> str | None:
    if grid.path is None or grid.origin is not None:
        return None
    words = [name_to_type(files, grid.name)]
    if request.path is not None or request.sets:
        words = [str(request.path or grid.path), *flag_words(grid.sets, ())]
    if request.store != DEFAULT_STORE:
        words += ["--store", request.store]
    if request.data_folder != DEFAULT_DATA:
        words += ["--data", request.data_folder]
    return shlex.join(["orch", "try", *words, "--trial", trial])
