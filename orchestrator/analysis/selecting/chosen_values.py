"""What `select: {over: [lr]}` chose for each seed, and whether the list was wide enough."""

from __future__ import annotations

import polars as pl

from orchestrator.analysis.axes import are_numbers
from orchestrator.analysis.labels import value_label
from orchestrator.description import PARAM, Description, param_names
from orchestrator.grid.cells.ids import is_within
from orchestrator.words import counted

CHOSEN = "chosen_"
"""With a parameter's name after it, the text metric that holds the chosen value."""


def listed_columns(grid: Description, cells: pl.DataFrame) -> list[str]:
    """The parameters among whose listed values the rule chooses."""
    return [PARAM + name for name in param_names(cells) if is_within(name, grid.select_over)]


def chosen_values(chosen: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Rows for `Selection.values`. `chosen` are the selected cells."""
    rows = [
        (row, CHOSEN + column.removeprefix(PARAM), None, value_label(value))
        for column in columns
        for row, value in chosen.select("row", column).drop_nulls().iter_rows()
    ]
    schema = {"row": pl.UInt32, "name": pl.Categorical, "value": pl.Float64, "text": pl.String}
    return pl.DataFrame(rows, schema=schema, orient="row")


def at_an_end(cells: pl.DataFrame, columns: list[str]) -> list[str]:
    """A sentence for each end of a list of numbers that half of some group's seeds chose."""
    sentences = []
    for column in columns:
        if not are_numbers(cells[column].drop_nulls().unique()):
            continue
        tried = cells.select("group", "selected", number=pl.col(column).cast(pl.String).cast(float))
        number, name = pl.col("number"), column.removeprefix(PARAM)
        tried = tried.filter(number.drop_nulls().n_unique().over("group") > 1)
        total = tried.filter("selected")["group"].n_unique()
        for word, end in (("smallest", number.min()), ("largest", number.max())):
            groups = tried.group_by("group").agg(
                share=(number == end).filter("selected").mean(), end=end
            )
            # Nothing lies beyond a weight decay of 0.
            ends = groups.filter(pl.col("share") >= 0.5, pl.col("end") != 0)["end"]
            if not ends.is_empty():
                values = " or ".join(f"{value:g}" for value in ends.unique().sort().head(3))
                sentences.append(
                    f"In {len(ends):,} of {counted(total, 'group')}, half or more of the seeds "
                    f"chose the {word} {name} that was tried ({values}). A better one may lie "
                    "beyond it."
                )
    return sentences
