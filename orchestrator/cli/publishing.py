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
        flags.output("A .html page, or a .pdf, .svg or .png of one figure. Default: NAME.html."),
    ] = None,
    figure: Annotated[
        int | None, typer.Option(metavar="N", help="The figure's number in the report. Default: 1.")
    ] = None,
    pick: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="Set one of the figure's selectors, or its `metric`."
        ),
    ] = None,
    width: Annotated[
        float | None,
        typer.Option(metavar="INCHES", min=2, max=20, help="The figure's width. Default: 3.25."),
    ] = None,
) -> None:
    """Writes the report as one HTML page, or one figure for a paper.

    It also prints the main findings. The page needs no server and no network.

    \b
    Examples:
      orch report
      orch report study --select min:val_loss -o best.html
      orch report study --figure 2 -o figure.pdf
    """
    from orchestrator.commands.report import report

    report(request, select, output, figure, width, pick or ())


@flags.with_request()
def export(
    request: Request,
    output: Annotated[
        Path | None,
        flags.output(
            "A .csv or .parquet. With --summary, --effects or --fits, also a .md or .tex. "
            "Default: a table on a terminal, and CSV into a pipe."
        ),
    ] = None,
    select: flags.Select = None,
    summary: Annotated[
        bool, typer.Option("--summary", help="Writes means over seeds, with 95% intervals.")
    ] = False,
    effects: Annotated[
        bool, typer.Option("--effects", help="Writes each axis's effect, averaged over the others.")
    ] = False,
    fits: Annotated[
        bool, typer.Option("--fits", help="Writes the numbers of every fitted scaling law.")
    ] = False,
    steps: Annotated[
        bool, typer.Option("--steps", help="Writes a row for each logged step.")
    ] = False,
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Writes the steps of unfinished trials too.")
    ] = False,
    history: Annotated[
        bool, typer.Option("--history", help="Adds the results that a rerun has superseded.")
    ] = False,
    ids: Annotated[bool, typer.Option("--ids", help="Adds the columns `trial` and `dir`.")] = False,
    as_float: Annotated[
        bool, typer.Option("--float", help="Makes a .tex table a float, with a caption and label.")
    ] = False,
) -> None:
    """Writes the results as CSV, Parquet, Markdown or LaTeX.

    Without other flags, there is a row for each finished cell, with its parameters, seed and
    metrics.

    \b
    Examples:
      orch export --summary
      orch export -o cells.csv
      orch export study --summary -o table.tex
    """
    from orchestrator.commands.export import export
    from orchestrator.planning.lookup.followed_grid import mention_searches

    mention_searches(request.store)
    export(
        request,
        select,
        output,
        summary,
        steps or unfinished,
        unfinished,
        history,
        effects,
        ids,
        fits,
        as_float,
    )
