"""Writes results to a file, in the format that its suffix names."""

from __future__ import annotations

from pathlib import Path

import polars as pl

from orchestrator.analysis.markup import latex, markdown
from orchestrator.analysis.pivot import printed_tables
from orchestrator.analysis.selection import select
from orchestrator.analysis.tables import cell_table, summary_table
from orchestrator.errors import InputError
from orchestrator.results import Results
from orchestrator.trial import Rule

_PRINTED = {".md": markdown, ".tex": latex}
_FORMULA = r"^(\s*[=+\-@]|[\t\r])"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def write_export(
    results: Results,
    path: Path,
    *,
    rule: str | Rule | None = None,
    summary: bool = False,
    steps: bool = False,
) -> int:
    """Returns the number of rows written."""
    suffix = path.suffix.lower()
    if summary and steps:
        raise InputError("--summary is of the selected step and --steps of all: give only one.")
    if suffix in _PRINTED and not summary:
        raise InputError(f"{path}: {suffix} is for summaries. Add --summary, or use .csv.")
    if suffix not in (".csv", ".parquet", *_PRINTED):
        raise InputError(
            f"{path}: the name must end in .csv or .parquet, or with --summary in .md or .tex."
        )
    try:
        if suffix in _PRINTED:
            tables = printed_tables(select(results, rule))
            path.write_text(_PRINTED[suffix](tables), encoding="utf-8")
            return sum(len(table.rows) for table in tables)
        frame = summary_table(results, rule) if summary else cell_table(results, rule, steps)
        with path.open("wb") as file:
            if suffix == ".csv":
                _without_formulas(frame).write_csv(file)
            else:
                frame.write_parquet(file)
        return frame.height
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


def _without_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Puts an apostrophe before any text that a spreadsheet would evaluate."""

    def defused(text: pl.Series) -> pl.Series:
        risky = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
        return ("'" + text).zip_with(risky, text) if risky.any() else text

    header = defused(pl.Series(frame.columns))
    return pl.DataFrame(
        (defused(column) if column.dtype == pl.String else column).alias(name)
        for name, column in zip(header, frame.iter_columns(), strict=True)
    )
