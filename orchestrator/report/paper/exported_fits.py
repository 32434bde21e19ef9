"""What `orch export --fits` writes: every law that the report fits, and each that it declines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from orchestrator.analysis.labels import Labels
from orchestrator.analysis.selecting.selection import Selection
from orchestrator.analysis.study import Study
from orchestrator.errors import InputError
from orchestrator.report.findings.fit_numbers import fits_table
from orchestrator.report.page.views import plan_views
from orchestrator.report.paper.printed_tables import Printed, provisos
from orchestrator.report.sheet import Fitted

_COLUMNS: dict[str, pl.DataType] = {
    "figure": pl.Int64(),
    **dict.fromkeys(("metric", "subject", "quantity"), pl.String()),
    "n": pl.Int64(),
    **dict.fromkeys(("value", "low", "high"), pl.Float64()),
    "note": pl.String(),
}


def fits_frame(selection: Selection) -> pl.DataFrame:
    """For programs, and so without the grid's labels."""
    views = tuple(replace(view, labels={}) for view in selection.grid.views)
    plain = replace(selection.grid, labels={}, views=views)
    selection = replace(selection, results=replace(selection.results, grid=plain))
    rows = [
        (
            *(number, metric, fit.subject, fit.quantity or None),
            *(getattr(fit.value, part, None) for part in ("n", "mean", "low", "high")),
            fit.note or None,
        )
        for number, metric, fits in _by_figure(selection)
        for fit in fits
    ]
    return pl.DataFrame(rows, schema=_COLUMNS, orient="row").fill_nan(None)


def printed_fits(selection: Selection) -> list[Printed]:
    tables = []
    for _, metric, fits in _by_figure(selection):
        table = fits_table(f"Laws for {Labels(selection.grid).metric(metric)}", fits)
        notes = {
            f"Intervals come from {fit.note}." if fit.value else f"Declined: {fit.note}.": None
            for fit in fits
            if fit.note
        }
        tables.append(Printed(table, [*notes, *provisos(selection, [metric])]))
    return tables


def _by_figure(selection: Selection) -> Iterator[tuple[int, str, list[Fitted]]]:
    """Each figure's number in the report, its own metric, and its fits."""
    study, found = Study(selection), False
    for number, planned in enumerate(plan_views(study)[0], 1):
        if planned.kind.name in ("curve", "law"):
            fits = [fit for scene in planned.scenes(study) for fit in planned.kind.draw(scene).fits]
            if fits:
                found = True
                yield number, planned.view.y or "", fits
    if not found:
        raise InputError(
            f"{selection.grid.name} has no fit. It takes a view of the kind `law`, or a curve "
            "along an amount of data."
        )
