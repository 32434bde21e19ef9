"""The command that searches hyper-parameters."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import flags
from orchestrator.request import Request
from orchestrator.terminal import show


@flags.with_request()
def tune(
    request: Request,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", metavar="FILE", help="Default: NAME-tuned.yaml beside the grid."
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replaces an existing FILE.")] = False,
    select: flags.Select = None,
    address: Annotated[
        str | None,
        typer.Option(
            envvar="RAY_ADDRESS",
            help="A Ray cluster: auto or HOST:6379 on one of its nodes. Default: an embedded one.",
        ),
    ] = None,
    workers: flags.Workers = None,
) -> None:
    """Races a grid's draws with Ray Tune's ASHA, and writes a grid with the winners fixed.

    \b
    Examples:
      orch tune my.yaml --select min:val_loss
      orch tune grids/domainbed-pacs.yaml --where algorithm=coral -o grids/coral.yaml
    """
    from orchestrator.commands.tune import command

    show(
        command.tune(
            request, select=select, output=output, force=force, address=address, workers=workers
        )
    )
