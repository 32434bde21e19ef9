"""The command that searches hyper-parameters."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

import typer

from orchestrator.cli import flags
from orchestrator.request import Request, RunOptions
from orchestrator.terminal import show


@flags.with_request()
def tune(
    request: Request,
    output: Annotated[
        Path | None, flags.output("The grid to write. Default: NAME-tuned.yaml beside GRID.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replaces an existing FILE.")] = False,
    select: flags.Select = None,
    rerun: Annotated[
        Literal["cancelled"] | None,
        typer.Option(help="Takes the cancelled candidates back into the search."),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(
            envvar="RAY_ADDRESS",
            metavar="ADDRESS",
            help="Uses an existing Ray cluster, as auto or HOST:6379, from one of its nodes. "
            "Default: starts one on this machine.",
        ),
    ] = None,
    slurm: flags.SlurmKeys = None,
    gpus: flags.Gpus = None,
    workers: flags.Workers = None,
) -> None:
    """Searches hyper-parameters, and stops poor settings early.

    It tries the draws of the grid's `search` with Ray Tune's ASHA, and writes a new grid in which
    the winners are fixed.

    \b
    Examples:
      orch tune study.yaml --select min:val_loss
      orch tune study.yaml --where algorithm=coral -o coral.yaml
      orch tune study.yaml --slurm partition=gpu,time=4h,jobs=8
    """
    from orchestrator.commands.tune import command

    options = RunOptions(address, workers, rerun=rerun, slurm=flags.joined(slurm), gpus=gpus)
    show(command.tune(request, options, select=select, output=output, force=force))
