"""What tells groups apart, and which group is another's baseline."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from orchestrator.analysis.selecting.selection import Selection
from orchestrator.description import PARAM, encode, param_names


def group_frame(selection: Selection) -> pl.DataFrame:
    """A row for each group, in the grid's order: `group`, `note`, and the columns that vary.

    Those are `case`, then the grid's axes, other parameters, and `draw` where it divides groups.
    A searched parameter is there only if it also tells groups apart, as when one case fixes it.
    """
    grid, cells = selection.grid, selection.cells
    present = param_names(cells)
    names = [name for name in dict.fromkeys((*grid.axes, *present)) if name in present]
    fixed = ["case", *(PARAM + name for name in names if name not in grid.searched)]
    drawn = ["draw", *(PARAM + name for name in names if name in grid.searched)]
    fixed, drawn = _varying(cells, fixed), _varying(cells, drawn)

    groups = cells.select("group", "note", *fixed).filter(pl.col("group").is_first_distinct())
    if drawn:
        shared = cells.group_by("group").agg(
            pl.when(pl.col(column).n_unique() == 1).then(pl.col(column).first()) for column in drawn
        )
        groups = groups.join(shared, on="group", maintain_order="left")
        needed = _refining(groups, fixed, drawn)
        groups = groups.drop(set(drawn) - set(needed))
    return groups.select("group", "note", *_varying(groups, varying_columns(groups)))


def encoded(groups: pl.DataFrame) -> pl.DataFrame:
    """With `case` and `draw` as JSON text, like parameters and like the values in a view."""
    groups = groups.cast({pl.Int64: pl.String})
    if "case" not in groups.columns:
        return groups
    labels = {label: encode(label) for label in groups["case"].drop_nulls().unique()}
    return groups.with_columns(pl.col("case").cast(pl.String).replace(labels))


def varying_columns(groups: pl.DataFrame) -> list[str]:
    return [column for column in groups.columns if column not in ("group", "note")]


def dividing(groups: pl.DataFrame, given: Sequence[str] = ()) -> list[str]:
    """The further columns that it takes to tell these groups apart, once `given` are known.

    Columns that only follow from earlier ones are left out, such as what a case fixes. `groups` is
    `group_frame`, or some of its rows; `given` may name columns that it lacks.
    """
    known = [column for column in dict.fromkeys(given) if column in groups.columns]
    rest = [column for column in varying_columns(groups) if column not in known]
    # `algorithm` must come before `irm_lambda`, which other algorithms ignore.
    rest.sort(key=lambda column: column != "case" and groups[column].has_nulls())
    needed = _refining(groups, known, rest)
    if "case" in needed and groups["case"].has_nulls():
        others = [column for column in needed if column != "case"]
        if _combinations(groups, known + others) == groups.height:
            return others
    return needed


def baselines(groups: pl.DataFrame, column: str, value: str) -> pl.DataFrame:
    """`group` and `baseline`: the group that has the encoded `value` and is otherwise the same.

    `groups` are `encoded`. A parameter that either side ignores need not match.
    """
    if column not in groups.columns:
        return pl.DataFrame(schema={"group": pl.String, "baseline": pl.String})
    is_baseline = pl.col(column).cast(pl.String).eq_missing(value)
    if column != "case":
        groups = groups.drop("case", strict=False)
    others = dividing(groups, [column])
    optional = [name for name in others if groups[name].has_nulls()]
    shared = [name for name in others if name not in optional]
    left, right = groups.filter(~is_baseline), groups.filter(is_baseline)
    pairs = (
        left.join(right, on=shared, suffix=" baseline", maintain_order="left_right")
        if shared
        else left.join(right, how="cross", suffix=" baseline", maintain_order="left_right")
    )
    for name in optional:
        pairs = pairs.filter((pl.col(name) == pl.col(f"{name} baseline")).fill_null(True))
    return pairs.select("group", baseline="group baseline")


def _varying(frame: pl.DataFrame, columns: Sequence[str]) -> list[str]:
    return [column for column in columns if frame[column].n_unique() > 1]


def _combinations(groups: pl.DataFrame, columns: Sequence[str]) -> int:
    return groups.n_unique(list(columns)) if columns else 1


def _refining(groups: pl.DataFrame, known: Sequence[str], candidates: Sequence[str]) -> list[str]:
    """The candidates that each split some groups which the columns before them did not."""
    chosen: list[str] = []
    count = _combinations(groups, known)
    for column in candidates:
        if count >= groups.height:
            break
        refined = _combinations(groups, [*known, *chosen, column])
        if refined > count:
            chosen.append(column)
            count = refined
    return chosen
