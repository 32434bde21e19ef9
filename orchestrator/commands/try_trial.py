"""`orch try`: one trial in this process, where a debugger or profiler can see it."""

from __future__ import annotations

import contextlib
import json
import math
import os
import shlex
import signal
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from orchestrator.description import param_names
from orchestrator.errors import InputError, OrchError
from orchestrator.grid.cells.checks.data_checks import inspect_cells
from orchestrator.grid.cells.derived_metrics import RUN, derive, refuse_unknown_names
from orchestrator.grid.cells.expansion import expand
from orchestrator.grid.cells.input_keys import as_hashed
from orchestrator.grid.file.spec import Grid
from orchestrator.planning.input_specs import InputReader, Inputs
from orchestrator.planning.lookup.trial_lookup import submit_with, trial_named
from orchestrator.planning.plan import Expanded, Plan, expand_grid, grid_of, grid_to_run
from orchestrator.planning.stages import expand_stages, plan_stages, read_stages
from orchestrator.planning.trial_queue import never_run, trial_specs, trial_table
from orchestrator.request import Request
from orchestrator.scheduler.gpus.allocator import free_gpus
from orchestrator.scheduler.messages import params_of
from orchestrator.scheduler.scripts.collector import BadMetrics
from orchestrator.scheduler.scripts.launch import NO_METRICS, CommandFailed, Launch
from orchestrator.scheduler.worker.runner import Runner, thread_limits
from orchestrator.scheduler.worker.stored_inputs import InputFetcher
from orchestrator.store.files import Files
from orchestrator.store.opening import open_store
from orchestrator.terminal import columns, say, settings
from orchestrator.trial import Logged, Params, Rule, Trial
from orchestrator.words import duration, with_flags


def try_trial(request: Request, start: str | None = None, gpus: str | None = None) -> str:
    """Runs a trial after its prerequisites, and returns its last metrics as a table.

    `start` is the start of its id. Without that it is the grid's first.
    """
    files = open_store(request.store)
    if start is not None and request.path is None:
        grid = grid_of(submit_with(files, start, request.grid)[0], request)
    else:
        grid = grid_to_run(files, request)
    with free_gpus(grid.execution.resources.gpu, gpus), tempfile.TemporaryDirectory() as scratch:
        return _try(files, grid, request, start, Path(scratch))


def _try(files: Files, grid: Grid, request: Request, start: str | None, scratch: Path) -> str:
    os.environ.update(thread_limits(grid))
    runner = Runner(grid)
    if runner.script is not None:
        runner.script.at_terminal = lambda launch: _say_launch(launch, grid)
    plan = None
    if grid.needs:
        stages = read_stages(files, grid)
        warnings = expand_stages(files, stages, request.data)
        plan = plan_stages(files, stages)[-1]
        expansion = plan.expansion
    elif start is None:
        expansion, warnings = _first_cells(grid, runner, request.data)
    else:
        expansion, warnings = expand_grid(files, grid, request.data)
    for warning in warnings:
        say(f"warning: {warning}")
    cells = never_run(expansion.cells)
    trials = trial_table(cells, runner.workload.contract.eval_only)
    wanted = cells.filter(role="cell")["trial"]
    if start is not None:
        wanted = pl.Series([trial_named(cells, start, grid.name)])
    chosen, stored = (wanted[0], None) if plan is None else _first_with_inputs(files, plan, wanted)

    def run(trial_id: str) -> Trial:
        hashed = as_hashed(expansion.description, cells)
        work = next(trial_specs(trials.filter(trial=trial_id), hashed, inputs=stored))
        needs = None if stored else trials.filter(trial=trial_id)["needs"].item()
        needed = {
            name: run(other).model or b"" for name, other in json.loads(needs or "{}").items()
        }
        inputs = InputFetcher(files, scratch).inputs(work.inputs)
        params = params_of(work.cells, inputs)
        trial = Trial(
            runner.eval_values(params),
            seed=work.seed,
            data=request.data,
            gpu=runner.has_own_gpu(),
            keeps_model=work.is_prerequisite,
            prerequisites=needed,
        )
        trial.inputs |= inputs
        asked = with_flags(grid.name, grid.sets, grid.wheres)
        say(f"Trying {asked if trial_id == chosen else 'the prerequisite'}: {work.label}")
        _call(runner, params[0], trial)
        return trial

    began = time.perf_counter()
    trial = run(chosen)
    if not trial.values:
        return "It reported no metric." if grid.command is None else f"It ran, but {NO_METRICS}"
    if grid.derived:
        _add_derived(
            grid, cells.filter(pl.col("trial") == chosen), trial, time.perf_counter() - began
        )
    return _table(trial, grid.select)


def _first_with_inputs(files: Files, plan: Plan, wanted: pl.Series) -> tuple[str, Inputs]:
    """The first of these trials whose earlier results are in the store, and those results."""
    ready = plan.trials.filter(
        pl.col("trial").is_in(wanted.implode()), ~pl.col("waits"), pl.col("blocked").is_null()
    ).head(1)
    if ready.is_empty():
        grids = " and ".join(each.expansion.description.name for each in plan.earlier.values())
        raise InputError(
            f"the trial needs a result of {grids}, which the store does not have yet. "
            "Submit that grid first. With `--where`, one of its trials is enough."
        )
    return ready["trial"][0], InputReader(files).for_trials(plan, ready)


def _add_derived(grid: Grid, cells: pl.DataFrame, trial: Trial, seconds: float) -> None:
    """`cells` are the trial's, in its own order."""
    runs = cells.with_row_index(RUN).with_columns(seconds=seconds / cells.height)
    numbers = {
        (index, step, name): value
        for index in range(len(trial.cells))
        for wanted in (None, index)
        for (whose, step, name), value in trial.values.items()
        if whose == wanted and isinstance(value, float)
    }
    refuse_unknown_names(grid.derived, param_names(cells), {name for _, _, name in numbers})
    schema = {RUN: pl.UInt32, "step": pl.Int64, "name": pl.String, "value": pl.Float64}
    logged = pl.DataFrame([(*key, value) for key, value in numbers.items()], schema, orient="row")
    for index, step, name, value in derive(grid.derived, runs, logged).iter_rows():
        trial.values[Logged(index, step, name)] = value


def _first_cells(grid: Grid, runner: Runner, data: Path) -> Expanded:
    if grid.adaptive is not None and grid.without_seed_filters().wheres != grid.wheres:
        grid = replace(grid, seeds=range(grid.adaptive.max))
    return inspect_cells(expand(grid, runner.workload, {}, data), grid, runner.workload, data)


def _call(runner: Runner, params: Params, trial: Trial) -> None:
    trial.dir = Path(tempfile.mkdtemp(prefix="orch-try-")).resolve()
    started = time.perf_counter()
    try:
        with contextlib.nullcontext() if runner.script is None else _ctrl_c_left_to_the_script():
            runner.call(params, trial)
        say(f"It took {duration(time.perf_counter() - started)}. Nothing was stored.")
    except (CommandFailed, BadMetrics) as error:
        raise OrchError(str(error)) from None
    except SystemExit as error:
        raise OrchError(
            f"the workload called sys.exit({error.code!r}), which fails a trial; return instead"
        ) from None
    finally:
        if trial.warning:
            say(f"warning: {trial.warning}")
        try:
            trial.dir.rmdir()
        except OSError:
            say(f"Its files are in {trial.dir}")


@contextlib.contextmanager
def _ctrl_c_left_to_the_script() -> Iterator[None]:
    """Ignores Ctrl-C unless it ends the script, whose debugger may take it as a pause."""
    heard: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: heard.append(number))
    try:
        yield
    except CommandFailed:
        if heard:
            raise KeyboardInterrupt from None
        raise
    finally:
        signal.signal(signal.SIGINT, before)


def _say_launch(launch: Launch, grid: Grid) -> None:
    variables = []
    for name, value in (launch.variables | thread_limits(grid)).items():
        inherited = os.environ.get(name, "")
        if name.endswith("PATH") and inherited and value.endswith(f":{inherited}"):
            variables.append(f"{name}={shlex.quote(value.removesuffix(inherited))}${name}")
        else:
            variables.append(f"{name}={shlex.quote(value)}")
    rows = [["Command", shlex.join(launch.argv)], ["Folder", str(launch.folder)]]
    rows += (["" if index else "Environment", each] for index, each in enumerate(variables))
    say(columns(rows, indent="  "))


def _table(trial: Trial, select: str | Rule | None) -> str:
    """Each cell's metrics at the step that the grid's own rule selects, or else at the last."""
    names = list(dict.fromkeys(name for _, _, name in trial.values))
    rule = select if isinstance(select, Rule) else Rule()
    rows = [["", *names]]
    for index, cell in enumerate(trial.cells):
        # A cell's own value wins over one for all.
        logged = {
            (step, name): value
            for wanted in (None, index)
            for (whose, step, name), value in trial.values.items()
            if whose == wanted
        }
        chosen = _selected_step(logged, rule)
        is_number = (isinstance(v, float) for (_, name), v in logged.items() if name == rule.metric)
        if index == 0 and rule.metric and not any(is_number):
            say(f'warning: `select` needs the metric "{rule.metric}", which was never a number.')
        order = sorted(logged, key=lambda key: (key[0] == chosen, key[0] is None, key[0]))
        steps = {name: step for step, name in order}
        curves = {name for step, name in logged if step is not None}
        elsewhere = [n for n in steps if chosen not in (None, steps[n]) and n in curves]
        steps = {name: step for name, step in steps.items() if name not in elsewhere}
        values = [logged[steps[name], name] if name in steps else "" for name in names]
        label = settings(
            {name: json.dumps(v, default=str) for name, v in cell.items() if v is not None}
        )
        rows.append([label, *(v if isinstance(v, str) else f"{v:.6g}" for v in values)])
        if index == 0 and any(step is not None for step in steps.values()):
            selected = f"values that {rule.best}:{rule.metric} selects"
            say(f"These are the {'last values' if chosen is None else selected}{_places(steps)}.")
            if elsewhere:
                say(f"Logged only at other steps, and so left empty: {', '.join(elsewhere)}.")
    is_labelled = any(row[0] for row in rows)
    return columns(rows if is_labelled else [row[1:] for row in rows])


def _selected_step(logged: dict[tuple[int | None, str], float | str], rule: Rule) -> int | None:
    sign = -1 if rule.best == "max" else 1
    scores = [
        (sign * value, step)
        for (step, name), value in logged.items()
        if name == rule.metric and step is not None and isinstance(value, float)
    ]
    return min((pair for pair in scores if not math.isnan(pair[0])), default=(0, None))[1]


def _places(steps: dict[str, int | None]) -> str:
    places = {name: "with no step" if s is None else f"at step {s}" for name, s in steps.items()}
    distinct = list(dict.fromkeys(places.values()))
    if len(distinct) == 1:
        return f", logged {distinct[0]}"
    return ": " + "; ".join(
        f"{', '.join(name for name in places if places[name] == place)} {place}"
        for place in distinct
    )
