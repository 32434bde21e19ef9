"""Results as a table: in a file of the format that its suffix names, or as text."""

from __future__ import annotations

from pathlib import Path

import polars as pl

from orchestrator.analysis.selecting.selection import Selection
from orchestrator.analysis.tables.frames import cell_frame, named, summary_frame
from orchestrator.errors import InputError
from orchestrator.grid.values.canonical import LARGEST_EXACT
from orchestrator.report.paper.exported_effects import effects_frame, printed_effects
from orchestrator.report.paper.exported_fits import fits_frame, printed_fits
from orchestrator.report.paper.markup import latex, markdown
from orchestrator.report.paper.printed_tables import printed_tables
from orchestrator.terminal import columns

_PRINTED = {".md": markdown, ".tex": latex}
_PRINTED_TABLES = {"summary": printed_tables, "effects": printed_effects, "fits": printed_fits}
_FRAMES = {"summary": summary_frame, "effects": effects_frame, "fits": fits_frame}
_MOST_ROWS = 200
_WIDEST_COLUMN = 60
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def write_export(selection: Selection, path: Path, *, as_float: bool = False, **flags: bool) -> int:
    """Takes the flags of `export_frame`, and returns the number of rows written."""
    suffix, chosen = path.suffix.lower(), _chosen(flags)
    if suffix in _PRINTED and chosen not in _PRINTED_TABLES:
        raise InputError(f"{path}: {suffix} is for summaries. Add --summary, or use .csv.")
    if suffix not in (".csv", ".parquet", *_PRINTED):
        raise InputError(
            f"{path}: the name must end in .csv or .parquet, or with --summary in .md or .tex."
        )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if suffix in _PRINTED:
            tables = _PRINTED_TABLES[chosen](selection)
            text = latex(tables, path.stem) if as_float else _PRINTED[suffix](tables)
            path.write_text(text, encoding="utf-8")
            return sum(len(printed.table.rows) for printed in tables)
        frame = export_frame(selection, **flags)
        with path.open("wb") as file:
            if suffix == ".csv":
                _for_spreadsheets(frame).write_csv(file)
            else:
                frame.write_parquet(file)
        return frame.height
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def export_frame(selection: Selection, **flags: bool) -> pl.DataFrame:
    """At most one of `summary`, `steps`, `effects` and `fits` is true."""
    chosen = _chosen(flags)
    if chosen in _FRAMES:
        return _FRAMES[chosen](selection)
    return cell_frame(selection, steps=chosen == "steps")


def as_csv(frame: pl.DataFrame) -> str:
    return _for_spreadsheets(frame).write_csv()


def for_a_terminal(frame: pl.DataFrame) -> str:
    """Aligned columns, with six significant digits."""

    def text(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
        line = " ".join(str("" if value is None else value).splitlines())
        line = line.lower() if isinstance(value, bool) else line
        return line if len(line) <= _WIDEST_COLUMN else f"{line[: _WIDEST_COLUMN - 1]}…"

    rows = [frame.columns, *(list(map(text, row)) for row in frame.head(_MOST_ROWS).iter_rows())]
    if frame.height <= _MOST_ROWS:
        return columns(rows)
    more = f"{frame.height - _MOST_ROWS:,} more rows. A pipe, or -o FILE, gets them all."
    return f"{columns(rows)}\n{more}"


def _chosen(flags: dict[str, bool]) -> str:
    given = [name for name, is_given in flags.items() if is_given]
    if len(given) > 1:
        listed = " and ".join(f"--{name}" for name in given)
        raise InputError(f"{listed} are different tables: give only one.")
    return next(iter(given), "")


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
