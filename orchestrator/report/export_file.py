"""Writes results to a file, in the format that its suffix names."""

from __future__ import annotations

from pathlib import Path

import polars as pl

from orchestrator.analysis.selection import Selection
from orchestrator.analysis.tables.frames import cell_frame, named, summary_frame
from orchestrator.errors import InputError
from orchestrator.grid.values.canonical import LARGEST_EXACT
from orchestrator.report.paper.exported_effects import effects_frame, printed_effects
from orchestrator.report.paper.markup import latex, markdown
from orchestrator.report.paper.printed_tables import printed_tables

_PRINTED = {".md": markdown, ".tex": latex}
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def write_export(
    selection: Selection,
    path: Path,
    *,
    summary: bool = False,
    steps: bool = False,
    effects: bool = False,
) -> int:
    """Returns the number of rows written."""
    suffix = path.suffix.lower()
    if summary and steps:
        raise InputError("--summary is of the selected step and --steps of all: give only one.")
    if effects and (summary or steps):
        raise InputError("--effects is a table of its own: give it without --summary or --steps.")
    if suffix in _PRINTED and not (summary or effects):
        raise InputError(f"{path}: {suffix} is for summaries. Add --summary, or use .csv.")
    if suffix not in (".csv", ".parquet", *_PRINTED):
        raise InputError(
            f"{path}: the name must end in .csv or .parquet, or with --summary in .md or .tex."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix in _PRINTED:
            tables = (printed_effects if effects else printed_tables)(selection)
            path.write_text(_PRINTED[suffix](tables), encoding="utf-8")
            return sum(len(printed.table.rows) for printed in tables)
        if effects:
            frame = effects_frame(selection)
        else:
            frame = summary_frame(selection) if summary else cell_frame(selection, steps)
        with path.open("wb") as file:
            if suffix == ".csv":
                _for_spreadsheets(frame).write_csv(file)
            else:
                frame.write_parquet(file)
        return frame.height
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def _for_spreadsheets(frame: pl.DataFrame) -> pl.DataFrame:
    columns = (_defused(_whole(column.alias(""))) for column in frame.iter_columns())
    return named(columns, _defused(pl.Series(frame.columns)).to_list())


def _whole(column: pl.Series) -> pl.Series:
    """The store holds every metric as a float, and a count should read 25 and not 25.0."""
    if column.dtype != pl.Float64:
        return column
    is_whole = ((column == column.floor()) & (column.abs() <= LARGEST_EXACT)).all()
    return column.cast(pl.Int64) if is_whole else column


def _defused(text: pl.Series) -> pl.Series:
    """Puts an apostrophe before any text that a spreadsheet would evaluate."""
    if text.dtype != pl.String:
        return text
    risky = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
    return ("'" + text).zip_with(risky, text) if risky.any() else text
