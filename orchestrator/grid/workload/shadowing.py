"""Keeps a newer grid key from taking `--set NAME=…` away from a parameter of that name."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from orchestrator.grid.file.declaration import FIRST_KEYS, GRID
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.loading import load_workload


def read_with_flags(
    path: Path, sets: Sequence[str], wheres: Sequence[str], text: str | None = None
) -> Grid:
    """Like `read_grid`, but it asks the workload about a flag that could mean either."""
    contested = set(map(_head, sets)) & (GRID.keys() - FIRST_KEYS)
    if not contested:
        return read_grid(path, sets, wheres, text)
    grid = read_grid(path, [flag for flag in sets if _head(flag) not in contested], wheres, text)
    workload = load_workload(grid)
    if workload.function is None or workload.parameters.rest is None:
        given = (name for case in grid.cases for name in (*case.settings, *case.spaces))
        contested &= set(map(_head, [*workload.parameters.annotations, *given]))
    return read_grid(path, sets, wheres, text, shadowed=sorted(contested))


def _head(flag: str) -> str:
    return flag.partition("=")[0].partition(".")[0].strip()
