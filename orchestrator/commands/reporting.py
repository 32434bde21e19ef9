"""`orch report` and `orch export`: a grid's results into a file."""

from __future__ import annotations

from pathlib import Path

from orchestrator.analysis import selection
from orchestrator.commands.opening import open_results
from orchestrator.commands.request import Request
from orchestrator.commands.terminal import say, show, stale_line
from orchestrator.errors import InputError
from orchestrator.words import counted


def report(request: Request, select: str | None, output: Path | None) -> None:
    from orchestrator.report.page import write_report

    if output is not None and output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write a report to {output}: it is a web page, so name it .html")
    results = open_results(request, for_report=True)
    path = output or Path(f"{results.grid.name}.html")
    lines = write_report(results, path, select)
    show("\n".join([*lines, f"Report: {path}"]))


def export(request: Request, select: str | None, output: Path, summary: bool, steps: bool) -> None:
    from orchestrator.analysis.export import write_export

    chosen = selection.select(open_results(request), select)
    rows = write_export(chosen, output, summary=summary, steps=steps)
    say_caveats(chosen)
    show(f"Wrote {counted(rows, 'row')} to {output}")


def say_caveats(chosen: selection.Selection) -> None:
    """What a table of numbers cannot say by itself."""
    for note in [*chosen.grid.notes, *chosen.notes]:
        say(f"note: {note}")
    if chosen.peeks():
        say(f"note: the rule {chosen.name} peeks at the target.")
    own = chosen.cells
    if unfinished := int((own["state"] != "done").sum()):
        say(f"warning: no result yet for {unfinished:,} of {counted(own.height, 'cell')}.")
    if stale := int(own["stale"].sum()):
        say(f"warning: {stale_line(stale)}")
