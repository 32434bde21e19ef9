"""`orch try`: one trial in this process, where a debugger or profiler can see it."""

from __future__ import annotations

import json
import os
import time
from dataclasses import replace

import polars as pl

from orchestrator.errors import OrchError
from orchestrator.grid.cells.data_checks import inspect_cells
from orchestrator.grid.cells.expansion import expand
from orchestrator.planning.plan import grid_to_run
from orchestrator.planning.trial_queue import never_run, trial_table, works
from orchestrator.request import Request
from orchestrator.scheduler.messages import params_of
from orchestrator.scheduler.scripts.launch import NO_METRICS, CommandFailed
from orchestrator.scheduler.worker.runner import Runner, thread_limits
from orchestrator.store.opening import open_store
from orchestrator.terminal import columns, say, settings
from orchestrator.trial import Trial
from orchestrator.words import duration


def try_trial(request: Request) -> str:
    """Runs the grid's first trial, after its prerequisites. Returns its last metrics as a table."""
    grid = grid_to_run(open_store(request.store), request)
    if grid.adaptive is not None and grid.without_seed_filters().wheres != grid.wheres:
        grid = replace(grid, seeds=range(grid.adaptive.max))
    os.environ.update(thread_limits(grid))
    runner = Runner(grid)
    expansion = expand(grid, runner.workload, {}, request.data)
    expansion, warnings = inspect_cells(expansion, grid, runner.workload, request.data)
    for warning in warnings:
        say(f"warning: {warning}")
    cells = never_run(expansion.cells)
    trials = trial_table(cells, runner.workload.contract.eval_only)
    first = cells.filter(pl.col("role") == "cell")["trial"][0]

    def run(trial_id: str) -> Trial:
        work = next(works(trials.filter(pl.col("trial") == trial_id), cells))
        needed = {name: run(other).model or b"" for name, other in work.needs.items()}
        params = params_of(work.cells)
        trial = Trial(
            runner.eval_values(params),
            seed=work.seed,
            data=request.data,
            gpu=runner.has_own_gpu(),
            keeps_model=work.is_prerequisite,
            prerequisites=needed,
        )
        what = "the prerequisite" if trial_id != first else grid.name
        say(f"Trying {' '.join([what, *work.traits])} seed={work.seed}")
        started = time.perf_counter()
        try:
            runner.call(params[0], trial)
        except CommandFailed as error:
            raise OrchError(str(error)) from None
        except SystemExit as error:
            raise OrchError(
                f"the workload called sys.exit({error.code!r}), which fails a trial; return instead"
            ) from None
        say(f"It took {duration(time.perf_counter() - started)}. Nothing was stored.")
        return trial

    trial = run(first)
    if not trial.values:
        return "It reported no metric." if grid.command is None else f"It ran, but {NO_METRICS}"
    return _table(trial)


def _table(trial: Trial) -> str:
    names = list(dict.fromkeys(key.name for key in trial.values))
    rows = [["", *names]]
    for index, cell in enumerate(trial.cells):
        last = {key.name: v for key, v in trial.values.items() if key.cell in (None, index)}
        values = [last.get(name, "") for name in names]
        label = settings(
            {name: json.dumps(v, default=str) for name, v in cell.items() if v is not None}
        )
        rows.append([label, *(v if isinstance(v, str) else f"{v:.6g}" for v in values)])
    return columns([row[0 if any(r[0] for r in rows) else 1 :] for row in rows])
