"""`orch report`: a grid's results as a page, or as one figure."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.planning.lookup.results_lookup import open_results
from orchestrator.request import Request
from orchestrator.store.opening import open_store
from orchestrator.store.saved_grids.names import name_to_type
from orchestrator.terminal import show


def report_submitted(request: Request, name: str) -> None:
    """For `submit --report`: the default report of the grid that has just run."""
    typed = name_to_type(open_store(request.store), name)
    report(Request(typed, request.store, request.data_folder), None, None)


def report(
    request: Request,
    select: str | None,
    output: Path | None,
    figure: int | None = None,
    inches: float | None = None,
    picks: Sequence[str] = (),
) -> None:
    from orchestrator.report.page.assembly import write_report
    from orchestrator.report.paper.single_figure import FORMATS, write_figure

    suffix = output.suffix.lower() if output else ".html"
    if suffix not in (".html", ".htm", *FORMATS):
        raise InputError(
            f"cannot write a report to {output}: name the page .html, or one figure "
            f"{', '.join(FORMATS)}"
        )
    if suffix not in FORMATS and (figure is not None or inches is not None or picks):
        raise InputError(
            "--figure, --pick and --width are for one figure: add -o FILE.pdf, .svg or .png"
        )
    results = open_results(request, for_report=True)
    path = output or Path(f"{Path(results.grid.name).name}.html")
    if suffix in FORMATS:
        lines = write_figure(results, path, select, figure, inches, picks)
        show("\n".join([*lines, f"Wrote {path}"]))
    else:
        show("\n".join([*write_report(results, path, select), f"Report: {path}"]))
