"""A result that `stop_if` cut short serves only the grids that would have cut it too."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import polars as pl

from orchestrator.description import Description
from orchestrator.grid.file.keys.stop_conditions import StopCondition
from orchestrator.store.files import Files
from orchestrator.store.tables import EARLY_STOPS, read_table

_CAUSE = re.compile(
    r"(?P<reason>(?P<metric>.*) was (?P<how>NaN|infinite|above|below)(?: (?P<bound>\S+))?)"
    r"(?: at step (?P<step>-?[\d,]+))?",
    re.DOTALL,
)
_EXTREMES = (math.nan, math.inf, -math.inf)


def with_early_stops(files: Files, records: pl.DataFrame) -> pl.DataFrame:
    """Adds `stopped_early`: why the result's trial was ended, if it was."""
    stops = read_table(files, EARLY_STOPS, ["cell", "cause", "finished"], keys=records["cell"])
    if stops.is_empty():
        return records.with_columns(stopped_early=pl.lit(None, pl.Categorical))
    key = ["cell", "finished"]
    stops = stops.unique(key).select(*key, stopped_early=pl.col("cause").cast(pl.Categorical))
    return records.join(stops, key, "left", maintain_order="left")


def has_unknown_stops(grid: Description) -> bool:
    """An earlier release did not save a grid's conditions."""
    return grid.stop_if is None and any("stop_if" in text for text in (grid.text, *grid.sets))


def serving(grid: Description, records: pl.DataFrame) -> pl.DataFrame:
    """Those of the records, which have `stopped_early`, that may stand for this grid's cells."""
    if has_unknown_stops(grid):
        return records
    conditions = [StopCondition(*fields) for fields in grid.stop_if or ()]
    causes = records["stopped_early"].drop_nulls().unique()
    unfit = [cause for cause in causes if not _would_cut(conditions, cause)]
    return (
        records.filter(~pl.col("stopped_early").is_in(unfit).fill_null(False)) if unfit else records
    )


def _would_cut(conditions: Sequence[StopCondition], cause: str) -> bool:
    found = _CAUSE.fullmatch(cause)
    if found is None:
        # A search ended it, in a store of its own.
        return True
    step = int(found["step"].replace(",", "")) if found["step"] else None
    # The values that were closest to being in order, of all that the cause allows.
    if found["how"] == "NaN":
        values = [math.nan]
    elif found["how"] == "infinite":
        values = [math.inf, -math.inf]
    else:
        beyond = math.inf if found["how"] == "above" else -math.inf
        values = [math.nextafter(float(found["bound"]), beyond), beyond]
    for condition in conditions:
        if condition.metric == found["metric"] and condition.applies_at(step):
            # A cause rounds its bound, so the same condition is known by its words.
            is_same = found["reason"] in map(condition.cause, _EXTREMES)
            if is_same or all(map(condition.cause, values)):
                return True
    return False
