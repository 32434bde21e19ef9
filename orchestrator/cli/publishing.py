"""The commands that turn results into pages, figures and tables."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import flags
from orchestrator.request import Request


@flags.with_request()
def report(
    request: Request,
    select: flags.Select = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Default: NAME.html. One figure: .pdf, .svg, .png.",
        ),
    ] = None,
    figure: Annotated[
        int | None, typer.Option(metavar="N", help="Which figure of the page. Default: the first.")
    ] = None,
    width: Annotated[
        float | None,
        typer.Option(metavar="INCHES", min=2, max=20, help="The figure's width. Default: 3.25."),
    ] = None,
) -> None:
    """Writes one self-contained HTML page and prints its answer, or writes one figure.

    \b
    Examples:
      orch report
      orch report domains-cpu --select oracle -o oracle.html
      orch report --figure 2 -o figure.pdf
    """
    from orchestrator.commands.report import report

    report(request, select, output, figure, width)


@flags.with_request()
def export(
    request: Request,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help=".csv or .parquet; for means also .md and .tex."
        ),
    ],
    select: flags.Select = None,
    summary: Annotated[
        bool, typer.Option("--summary", help="Means and 95% intervals over seeds.")
    ] = False,
    effects: Annotated[
        bool, typer.Option("--effects", help="What each axis does, over all the others.")
    ] = False,
    steps: Annotated[bool, typer.Option("--steps", help="A row for each evaluated step.")] = False,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="--steps, also of trials that have no result.")
    ] = False,
    history: Annotated[
        bool, typer.Option("--history", help="Superseded results too, with the column `code`.")
    ] = False,
    ids: Annotated[bool, typer.Option("--ids", help="Adds the columns `trial` and `dir`.")] = False,
) -> None:
    """Writes a row for each finished cell.

    \b
    Examples:
      orch export -o cells.csv
      orch export pacs --summary -o table.tex
    """
    from orchestrator.commands.export import export

    export(request, select, output, summary, steps or unfinished, unfinished, history, effects, ids)
