"""`orch report` and `orch export`: a grid's results into a file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.analysis import selection
from orchestrator.commands.opening import open_results
from orchestrator.commands.request import Request
from orchestrator.commands.terminal import counted, say, show, stale_line
from orchestrator.errors import InputError
from orchestrator.results import Results
from orchestrator.trial import Rule


def report(request: Request, select: str | None, output: Path | None) -> None:
    from orchestrator.report.page import write_report

    if output is not None and output.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write a report to {output}: it is a web page, so name it .html")
    results = open_results(request, for_report=True)
    with _writing(output or Path(f"{results.grid.name}.html")) as path:
        lines = write_report(results, path, select)
    show("\n".join([*lines, f"Report: {path}"]))


def export(request: Request, select: str | None, output: Path, summary: bool, steps: bool) -> None:
    from orchestrator.analysis.export import write_export

    results = open_results(request)
    with _writing(output):
        rows = write_export(results, output, rule=select, summary=summary, steps=steps)
    say_caveats(results, select)
    show(f"Wrote {counted(rows, 'row')} to {output}")


def say_caveats(results: Results, select: str | Rule | None) -> None:
    """What a table of numbers cannot say by itself."""
    chosen = selection.select(results, select)
    for note in [*results.grid.notes, *chosen.notes]:
        say(f"note: {note}")
    if chosen.peeks():
        say(f"note: the rule {chosen.name} peeks at the target.")
    own = results.cells.select("role", "state", "stale").filter(role="cell")
    if unfinished := int((own["state"] != "done").sum()):
        say(f"warning: no result yet for {unfinished:,} of {counted(own.height, 'cell')}.")
    if stale := int(own["stale"].sum()):
        say(f"warning: {stale_line(stale)}")


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
