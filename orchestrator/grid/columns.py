"""The names by which views and flags mean the columns of the table of cells."""

from __future__ import annotations

from collections.abc import Collection

from orchestrator.description import PARAM

OWN_COLUMNS = ("case", "seed", "draw")
CODE_AXIS = "code"
"""In a view: the code that each result ran under, superseded results included."""
GRID_AXIS = "grid"
"""In a view with `include`: the grid that each group is from."""

_DIVIDING = ("case", "draw")
_SHADOWED = tuple(PARAM + name for name in _DIVIDING)


def column_of(name: str) -> str:
    """The column that a name in a bound view means."""
    return name if name in _DIVIDING or name in _SHADOWED else PARAM + name


def name_of(column: str) -> str:
    """The inverse of `column_of`: a parameter named like a column of ours keeps its prefix."""
    return column if column in _SHADOWED else column.removeprefix(PARAM)


def added_name(name: str, taken: Collection[str]) -> str:
    """For a column that a flag adds to an export. It yields to a parameter or metric."""
    while name in taken:
        name = f"orch.{name}"
    return name
