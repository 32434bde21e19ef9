"""`orch export`: a grid's results as a table, in a file or printed."""

from __future__ import annotations

import sys
from pathlib import Path

from orchestrator.analysis.selecting import selection
from orchestrator.analysis.tables.unfinished_rows import with_unfinished
from orchestrator.errors import InputError
from orchestrator.planning.lookup.results_lookup import open_results
from orchestrator.planning.lookup.trial_lookup import with_folders
from orchestrator.planning.stale_text import stale_lines
from orchestrator.request import Request
from orchestrator.store.opening import open_store
from orchestrator.store.reading.history import History
from orchestrator.terminal import say, show
from orchestrator.trial import Rule
from orchestrator.words import counted


def export(
    request: Request,
    select: str | None,
    output: Path | None,
    summary: bool,
    steps: bool,
    unfinished: bool = False,
    history: bool = False,
    effects: bool = False,
    ids: bool = False,
    fits: bool = False,
    as_float: bool = False,
) -> None:
    """Without `output` it prints: aligned columns on a terminal, and otherwise CSV."""
    from orchestrator.report.export_file import as_csv, export_frame, for_a_terminal, write_export

    of_means = {"summary": summary, "effects": effects, "fits": fits}
    means = next((f"--{name}" for name, is_given in of_means.items() if is_given), None)
    if means and unfinished:
        raise InputError(f"no mean includes unfinished trials: give {means} or --unfinished.")
    if means and ids:
        raise InputError("a mean has no one trial or folder, so leave out --ids.")
    if as_float and (output is None or output.suffix.lower() != ".tex"):
        raise InputError("--float is for LaTeX, as in: orch export --summary --float -o table.tex")
    past: History | None = ("codes" if means else "runs") if history else None
    chosen = read_selection(request, select, steps, unfinished, past, ids)
    if output is not None:
        rows = write_export(
            with_unfinished(chosen), output, as_float=as_float, steps=steps, **of_means
        )
        say_caveats(chosen, steps)
        show(f"Wrote {counted(rows, 'row')} to {output}")
        return
    frame = export_frame(with_unfinished(chosen), steps=steps, **of_means)
    if sys.stdout.isatty():
        show(for_a_terminal(frame))
    else:
        sys.stdout.write(as_csv(frame))
    say_caveats(chosen, steps)


def read_selection(
    request: Request,
    select: str | Rule | None,
    steps: bool = False,
    unfinished: bool = False,
    history: History | None = None,
    ids: bool = False,
) -> selection.Selection:
    results = open_results(request, every_step=steps, unfinished=unfinished, history=history)
    if ids:
        results = with_folders(open_store(request.store), results)
    return selection.select(results, select)


def say_caveats(chosen: selection.Selection, steps: bool = False) -> None:
    """What a table of numbers cannot say by itself."""
    for note in [*chosen.grid.notes, *chosen.notes]:
        say(f"note: {note}")
    for warning in () if steps else chosen.warnings:
        say(f"warning: {warning}")
    if chosen.peeks():
        say(f"note: the rule {chosen.name} peeks at the target.")
    own = chosen.cells
    if unfinished := int((~own["state"].is_in(["done", "stale"])).sum()):
        say(f"warning: no result yet for {unfinished:,} of {counted(own.height, 'cell')}.")
    if lines := stale_lines(own):
        say("warning: " + "\n".join(lines))
    if left_out := int((own["state"] == "stale").sum()):
        results = counted(left_out, "stale result")
        say(f"warning: left out {results}, so that no mean mixes versions.")
    for package, versions in chosen.results.package_conflicts().items():
        listed = ", ".join(versions)
        say(f"warning: the results ran under different versions of {package}: {listed}.")
