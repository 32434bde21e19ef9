"""The commands that plan, run and stop a grid."""

from __future__ import annotations

import gc
from typing import Annotated, Literal

import typer

from orchestrator.cli import flags
from orchestrator.errors import InputError
from orchestrator.request import Request, Rerun, RunOptions, Shard
from orchestrator.terminal import say, show

DRIVER_GC_THRESHOLD = 50_000
"""A driver's imports and rows make few cycles, and no trial runs in it, so it collects seldom."""

ShardText = Annotated[
    str | None,
    typer.Option(metavar="I/N", help="Takes part I of N fixed parts of the grid, counting from 0."),
]


@flags.with_request()
def submit(
    request: Request,
    address: Annotated[
        str | None,
        typer.Option(
            envvar="RAY_ADDRESS",
            metavar="ADDRESS",
            help="Uses an existing Ray cluster: auto or HOST:6379 from one of its nodes, or "
            "http://HEAD:8265 from elsewhere. Default: starts one on this machine.",
        ),
    ] = None,
    slurm: flags.SlurmKeys = None,
    shard: ShardText = None,
    workers: flags.Workers = None,
    gpus: flags.Gpus = None,
    detach: Annotated[
        bool,
        typer.Option("--detach", help="Leaves the run to the cluster at --address, and returns."),
    ] = False,
    rerun: Annotated[
        Rerun | None,
        typer.Option(
            help="Runs cells again: those whose code or data has changed (stale), all of them, the "
            "cancelled ones, or those that stop_if ended (early)."
        ),
    ] = None,
    extend: Annotated[
        bool,
        typer.Option("--extend", help="If the grid is running, adds its new cells to that run."),
    ] = False,
    accept: Annotated[
        Literal["stale"] | None,
        typer.Option(help="Keeps stale results, by declaring your edits harmless."),
    ] = None,
    report: Annotated[bool, typer.Option("--report", help="Writes the report at the end.")] = False,
) -> None:
    """Runs the cells of a grid that have no result yet.

    Ctrl-C stops the run, and the same command continues it. The exit code is 1 if any trial failed.
    On one machine, --workers may exceed the number of cores, which suits trials that mostly wait.

    \b
    Examples:
      orch submit study.yaml --report
      orch submit study.yaml --set seeds=2 --set 'lr=[0.1, 0.01]'
      orch submit study.yaml --slurm partition=gpu,time=24h,jobs=50
      orch submit study.yaml --address http://head:8265 --store s3://lab/runs --detach
    """
    if detach and report:
        raise InputError("--detach leaves before there is a report; run `orch report` later")
    options = RunOptions(
        address,
        workers,
        rerun,
        accept is not None,
        detach,
        flags.joined(slurm),
        Shard.parse(shard),
        extend,
        gpus,
    )
    # Before the imports, which take seconds on a shared file system.
    say(f"Loading {request.grid or 'the last grid'} and its workload.")
    gc.set_threshold(DRIVER_GC_THRESHOLD)
    from orchestrator.commands.submit import submitting

    name, failed = submitting.submit(request, options)
    if report:
        from orchestrator.commands.report import report_submitted

        report_submitted(request, name)
    if failed:
        raise typer.Exit(1)


@flags.with_request()
def plan(
    request: Request,
    as_json: flags.Json = False,
    measure: Annotated[
        bool, typer.Option("--measure", help="Predicts the time, memory and disk that it takes.")
    ] = False,
    workers: flags.Workers = None,
    gpus: flags.Gpus = None,
    slurm: flags.SlurmKeys = None,
    shard: ShardText = None,
) -> None:
    """Checks a grid and its data, and counts the trials to run.

    It starts no cluster and stores nothing. With --measure it does run your workload on this
    machine, for up to 20 s. With --slurm it prints the batch script.

    \b
    Examples:
      orch plan study.yaml
      orch plan study.yaml --measure --workers 16
      orch plan study.yaml --slurm partition=gpu,time=24h
    """
    from orchestrator.commands.plan import plan

    plan(
        request,
        Shard.parse(shard),
        flags.joined(slurm),
        workers,
        gpus,
        measure=measure,
        as_json=as_json,
    )


@flags.with_request(follows_run=True)
def cancel(
    request: Request,
    trial: flags.TrialId = None,
) -> None:
    """Ends some trials, while the others run on.

    Later submits skip them too, until you submit with --rerun cancelled. Finished trials keep their
    results.

    \b
    Examples:
      orch cancel --where lr=0.1
      orch cancel study --trial 3fa9c1
    """
    from orchestrator.commands.cancel import cancel as cancel_trials
    from orchestrator.store.opening import open_store

    show(cancel_trials(open_store(request.store), request, trial))


@flags.with_request("grid", "store", follows_run=True)
def stop(request: Request) -> None:
    """Stops a running grid, after its trials have saved checkpoints.

    It works from any terminal that reaches the store, and waits until the run has ended. Submit the
    grid again to continue.

    \b
    Example:
      orch stop study
    """
    from orchestrator.commands.stop import stop
    from orchestrator.store.opening import open_store

    show(stop(open_store(request.store), request))


@flags.with_request()
def try_(request: Request, trial: flags.TrialId = None, gpus: flags.Gpus = None) -> None:
    """Runs one trial in this terminal, for debugging.

    It takes the grid's first trial, unless --where or --trial chooses another. It starts no Ray and
    stores nothing.

    \b
    Examples:
      orch try study.yaml --where lr=0.1
      orch try --trial 3fa9c1
      python -m pdb -m orchestrator try study.yaml
    """
    from orchestrator.commands.try_trial import try_trial

    show(try_trial(request, trial, gpus))
