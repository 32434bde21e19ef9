"""Where the tuned grid goes, and whether it would work there."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.commands.tune.tuned_grid import as_yaml
from orchestrator.errors import InputError, OrchError
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.file.spec import Grid
from orchestrator.planning.plan import expand_grid
from orchestrator.request import Request
from orchestrator.store.files import Files
from orchestrator.terminal import say


def checked_output(grid: Grid, given: Path | None, force: bool) -> Path:
    output = given.expanduser() if given else grid.path.with_name(f"{grid.path.stem}-tuned.yaml")
    output = output.parent.resolve() / output.name
    if output.resolve() == grid.path.resolve() or output.is_dir():
        raise InputError(f"-o must name a new grid file, and {output} is not one")
    if output.exists() and not force:
        raise InputError(f"{output} exists; give -o another file, or --force to replace it")
    if not output.parent.is_dir() or not os.access(output.parent, os.W_OK):
        raise InputError(f"cannot write in {output.parent}; give -o a file in another folder")
    return output


def refusal(files: Files, request: Request, path: Path, keys: Mapping[str, Any]) -> str | None:
    """Why a grid with these keys would be refused at this path, if it would."""
    try:
        expand_grid(files, read_grid(path, text=as_yaml([], keys)), request.data, need_data=False)
    except InputError as error:
        return str(error)
    return None


def save(
    files: Files, request: Request, path: Path, header: list[str], keys: dict[str, Any], force: bool
) -> None:
    why = refusal(files, request, path, keys) if "report" in keys else None
    if why:
        without = {key: value for key, value in keys.items() if key != "report"}
        if not refusal(files, request, path, without):
            say(f"warning: `report` is left out, since it names what the new grid lacks:\n{why}")
            keys = without
    text = as_yaml(header, keys)
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise OrchError(f"cannot write {path}: {error.strerror}. The grid is:\n{text}") from None
