"""A grid that is given from Python: as a function, as a mapping, or as a file with keywords."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.grid.file.declaration import GRID
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.file.writer import flow, grid_text
from orchestrator.grid.mistakes import shown, unknown
from orchestrator.grid.workload.sent.packing import as_workload, name_of, pack
from orchestrator.grid.workload.sent.parcel import MAIN
from orchestrator.request import Request


def with_new_grid(request: Request, given: Any, name: str | None, keys: dict[str, Any]) -> Request:
    """`given` is a function or a mapping. The grid is taken to lie in the working folder."""
    if not isinstance(given, Mapping) and "workload" in keys:
        raise InputError("the function is the workload, so leave out the argument `workload`")
    keys = {**(given if isinstance(given, Mapping) else {"workload": given}), **keys}
    keys = _with_named_needs(keys)
    workload = keys.get("workload")
    if name is None:
        name = name_of(workload) if callable(workload) else str(workload or "").rpartition(":")[2]
    if not isinstance(name, str) or not name:
        raise InputError('this grid needs a name to be found by, as in submit(..., name="sweep")')
    if re.search(r"[/\\\0]|^\.|\.ya?ml$", name):
        raise InputError(f'{shown(name)} cannot name a grid; give a plain word such as "sweep"')
    path = Path.cwd().resolve() / f"{name}.yaml"
    if callable(workload):
        keys["workload"] = as_workload(workload, path)
    else:
        _pack_main(str(workload), path)
    return replace(request, grid=str(path), text=grid_text(keys))


def with_keys(request: Request, name: str | None, keys: dict[str, Any]) -> Request:
    """For a grid that exists, whose keys these replace as `--set` does."""
    if name is not None:
        raise InputError("a grid file has its file's name; `name` is for a function or a mapping")
    for key in keys.keys() - GRID.keys():
        raise InputError(f"{unknown('grid key', key, GRID)}. For a parameter, use `set`.")
    flags = (f"grid.{key}={flow(value, key)}" for key, value in _with_named_needs(keys).items())
    request = replace(request, sets=(*request.sets, *flags))
    if request.path is not None:
        grid = read_grid(request.path, request.sets)
        _pack_main(str(grid.workload), grid.path)
    return request


def _with_named_needs(keys: dict[str, Any]) -> dict[str, Any]:
    """In `needs`, a function stands for the grid that was submitted with it."""

    def named(need: Any) -> Any:
        if isinstance(need, Mapping):
            return {key: named(value) if key == "grid" else value for key, value in need.items()}
        return name_of(need) if callable(need) else need

    needs = keys.get("needs")
    if not isinstance(needs, Mapping):
        return keys
    return keys | {"needs": {name: named(need) for name, need in needs.items()}}


def _pack_main(workload: str, grid: Path) -> None:
    if workload.startswith(MAIN):
        name = workload.removeprefix(MAIN)
        function = getattr(sys.modules["__main__"], name, None)
        if not callable(function):
            raise InputError(f"{workload}: this program has defined no function {shown(name)} yet")
        pack(function, grid)
