"""`orch report`: a grid's results as a page."""

from __future__ import annotations

from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.planning.grid_lookup import open_results
from orchestrator.request import Request
from orchestrator.terminal import show


def report(request: Request, select: str | None, output: Path | None) -> None:
    from orchestrator.report.page.assembly import write_report

    if output is not None and output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write a report to {output}: it is a web page, so name it .html")
    results = open_results(request, for_report=True)
    path = output or Path(f"{Path(results.grid.name).name}.html")
    lines = write_report(results, path, select)
    show("\n".join([*lines, f"Report: {path}"]))
