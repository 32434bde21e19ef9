"""The commands that plan, run and stop a grid."""

from __future__ import annotations

import json
from typing import Annotated, Literal

import typer

from orchestrator.cli import flags
from orchestrator.errors import InputError
from orchestrator.request import Request, RunOptions, Shard
from orchestrator.terminal import say, show

SlurmKeys = Annotated[
    str | None,
    typer.Option(
        metavar="KEY=VALUE,...",
        help="Makes each worker a Slurm job. `jobs` is the most at a time (10); the other keys "
        "are long options of sbatch.",
    ),
]
ShardText = Annotated[
    str | None, typer.Option(metavar="I/N", help="Only one fixed Nth of the grid, with I from 0.")
]


@flags.with_request()
def submit(
    request: Request,
    address: Annotated[
        str | None,
        typer.Option(
            envvar="RAY_ADDRESS",
            help="A Ray cluster: auto or HOST:6379 on one of its nodes, http://HEAD:8265 from "
            "elsewhere. Default: an embedded one.",
        ),
    ] = None,
    slurm: SlurmKeys = None,
    shard: ShardText = None,
    workers: flags.Workers = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Leaves the run to the cluster, as a Ray job.")
    ] = False,
    rerun: Annotated[
        Literal["stale", "all", "cancelled", "early"] | None,
        typer.Option(
            help="Runs finished or cancelled cells again. early: those that stop_if ended."
        ),
    ] = None,
    extend: Annotated[
        bool, typer.Option("--extend", help="Hands new cells to the grid's running submit, if any.")
    ] = False,
    accept: Annotated[
        Literal["stale"] | None,
        typer.Option(help="Declares the edits that made results stale harmless."),
    ] = None,
    report: Annotated[bool, typer.Option("--report", help="Ends with the report.")] = False,
) -> None:
    """Runs the cells that the store lacks.

    \b
    Examples:
      orch submit grids/quickstart.yaml --report
      orch submit grids/pacs.yaml --set seeds=2 --set 'N=[80, 160]'
      orch submit big.yaml --slurm partition=gpu,time=24h,jobs=50
      orch submit big.yaml --address http://head:8265 --store s3://lab/results --detach
    """
    from orchestrator.commands.submit import submitting

    if detach and report:
        raise InputError("--detach leaves before there is a report; run `orch report` later")
    options = RunOptions(
        address, workers, rerun, accept is not None, detach, slurm, Shard.parse(shard), extend
    )
    name, failed = submitting.submit(request, options)
    if report:
        from orchestrator.commands.report import report as write_report

        write_report(Request(name, request.store, request.data_folder), None, None)
    if failed:
        raise typer.Exit(1)


@flags.with_request()
def plan(
    request: Request,
    as_json: flags.Json = False,
    measure: Annotated[
        bool, typer.Option("--measure", help="Times short probes; predicts time, memory and disk.")
    ] = False,
    workers: flags.Workers = None,
    slurm: SlurmKeys = None,
    shard: ShardText = None,
) -> None:
    """Checks a grid and its data, and counts the work. Starts no cluster and writes nothing.

    \b
    Examples:
      orch plan grids/pacs.yaml --data /mnt/datasets
      orch plan grids/domains-cpu.yaml --measure --workers 16
      orch plan big.yaml --slurm partition=gpu,time=24h    # prints the sbatch script
    """
    from orchestrator.grid.cells.data_checks import advice_on
    from orchestrator.planning.estimate import estimate
    from orchestrator.planning.plan import expand_grid, grid_to_run, make_plan
    from orchestrator.planning.plan_text import estimate_lines, plan_lines
    from orchestrator.store.opening import open_store

    files = open_store(request.store)
    read = grid_to_run(files, request)
    expansion, warnings = expand_grid(files, read, request.data)
    for warning in warnings:
        say(f"warning: {warning}")
    planned = make_plan(files, expansion, shard=Shard.parse(shard))
    facts: dict[str, object] = dict(planned.counts())
    lines = plan_lines(planned)
    if planned.to_run.height:
        lines += advice_on(expansion, read, request.data)
    if slurm is not None:
        from orchestrator.scheduler.slurm.batch_script import batch_script

        script = batch_script(slurm, read, "RUN")
        facts["sbatch"] = text = script.text("HEAD:PORT")
        lines += [f"{script.summary()}, each with this script:", "", text.rstrip()]
        workers = workers or script.most_jobs * script.trials_a_job
    if measure and planned.to_run.height:
        measured = estimate(planned, read, request.data, workers)
        facts["measured"] = vars(measured)
        lines += estimate_lines(measured)
    show(json.dumps(facts) if as_json else "\n".join(lines))


@flags.with_request()
def cancel(
    request: Request,
    trial: Annotated[
        str | None, typer.Option(metavar="ID", help="One trial, by its id or the start of it.")
    ] = None,
) -> None:
    """Ends and skips some trials while the rest run on, until `submit --rerun cancelled`.

    \b
    Examples:
      orch cancel --where lr=0.1
      orch cancel pacs --trial 3fa9c1d2
    """
    from orchestrator.commands.cancel import cancel as cancel_trials
    from orchestrator.store.opening import open_store

    show(cancel_trials(open_store(request.store), request, trial))


@flags.with_request("grid", "store")
def stop(request: Request) -> None:
    """Checkpoints a running grid and stops it, from any terminal that reaches the store.

    \b
    Example:
      orch stop pacs
    """
    from orchestrator.commands.stop import stop
    from orchestrator.store.opening import open_store

    show(stop(open_store(request.store), request))


@flags.with_request()
def try_(request: Request, trial: flags.TrialId = None) -> None:
    """Runs one trial in this process, without Ray: by default the grid's first. Stores nothing.

    \b
    Examples:
      orch try grids/quickstart.yaml --where N=320
      orch try --trial 3fa9c1
      python -m pdb -m orchestrator try my.yaml --where lr=0.1
    """
    from orchestrator.commands.try_trial import try_trial

    show(try_trial(request, trial))
