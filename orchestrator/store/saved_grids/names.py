"""A grid is known by its file. This gives each file a name that no other grid of the store has.

The first `sweep.yaml` is `sweep`, and one in another folder is `sweep@FOLDER`. Claims, journals and
saved submits go by that name. Once there are two, users say `NAME@FOLDER` for either.
"""

from __future__ import annotations

import itertools
import logging
import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from orchestrator.description import FROM_PYTHON, Description
from orchestrator.errors import InputError
from orchestrator.grid.file import document
from orchestrator.grid.file.reader import read_text
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.mistakes import Mistakes
from orchestrator.request import Request, Shard
from orchestrator.store.files import Files
from orchestrator.store.runs.claims import Claim, live_run
from orchestrator.store.saved_grids.submits import latest_submit, submits_named_like
from orchestrator.terminal import columns

log = logging.getLogger(__name__)

SAVE_PATIENCE_SECONDS = 30
"""A submit saves its grid right after it has claimed the name."""
_CELL_KEYS = (
    *("workload", "command", "metrics", "workdir", "needs", "params", "axes", "search", "cases"),
    *("exclude", "seeds", "leave_one_out"),
)
"""The keys that decide which cells a grid has."""


class NameTaken(InputError):
    """Another file's first submit took the name while this one was being planned."""


def requested_name(files: Files, request: Request) -> str:
    """The name of the grid that the user means: by its file, by a name, or the latest."""
    if request.path is not None:
        return name_for_file(files, request.path, request.text)
    if request.grid is None:
        return latest_submit(files, None).grid.name
    return find_name(files, request.grid)


def find_name(files: Files, typed: str) -> str:
    """The store's name for one that the user typed. Refuses one that fits several or none."""
    fitting = _fitting(files, typed)
    present = [grid for grid in fitting if not (grid.path and _is_gone(grid))]
    if len(present) == 1 < len(fitting):
        # As after a file was moved and changed, which leaves its old grid behind.
        gone = ", ".join(_label(grid) for grid in fitting if grid not in present)
        log.warning(f'"{typed}" means {_label(present[0])}, since the file of {gone} is gone.')
        return present[0].name
    if len(fitting) > 1:
        rows = [["", _label(grid), _whereabouts(grid)] for grid in fitting]
        raise InputError(
            f'the store has {len(fitting)} grids called "{typed}". Give the file, or one of these '
            f"names:\n{columns(rows)}"
        )
    return fitting[0].name if fitting else latest_submit(files, typed).grid.name


def name_to_type(files: Files, name: str) -> str:
    """What `find_name` takes for this grid and no other."""
    return names_to_type(_fitting(files, name)).get(name, name)


def names_to_type(grids: Iterable[Description]) -> dict[str, str]:
    """The same for each of the store's grids, given oldest first."""
    latest = _by_name(grids).values()
    stems = Counter(map(_stem, latest))
    return {grid.name: _label(grid) if stems[grid.name] > 1 else grid.name for grid in latest}


def name_for_file(files: Files, path: Path, text: str | None = None) -> str:
    """The name that this file has in the store, or would get. `text` stands for its content."""
    path = path.parent.resolve() / path.name
    is_file = not (text or "").startswith(FROM_PYTHON)
    grids = _named_like(files, path.stem)
    own_first = sorted(grids.values(), key=lambda grid: grid.origin is not None)
    for grid in own_first:
        if grid.path == str(path) and (grid.file is not None) == is_file:
            return grid.name
    # The file was moved, or this is another machine's copy of it.
    for grid in own_first:
        if _stem(grid) == path.stem and _is_gone(grid) and _takes_over(path, text, grid):
            return grid.name
    taken = {*grids, *map(_label, grids.values())}
    qualified = f"{path.stem}@{path.parent.name}"
    numbered = (f"{qualified}-{number}" for number in itertools.count(2))
    return next(n for n in itertools.chain([path.stem, qualified], numbered) if n not in taken)


def beside_names(files: Files, grid: Description) -> dict[str, str]:
    """The store's name for each `beside` and `include`. A grid in the same folder comes first."""
    names = {}
    for beside in {name for view in grid.views for name in (view.beside, *view.include) if name}:
        fitting = _fitting(files, beside)
        near = [each for each in fitting if _folder(each) == _folder(grid)]
        if fitting:
            names[beside] = near[0].name if near else find_name(files, beside)
    return names


def claim_new_grid(
    stack: ExitStack, files: Files, grid: Grid, shard: Shard | None, **facts: Any
) -> Claim:
    """Enters the claim for a first submit. Raises `NameTaken` if another file was quicker."""

    def is_saved() -> bool:
        return grid.name in _named_like(files, grid.name)

    def check_name() -> None:
        if is_saved() and grid.name != name_for_file(files, grid.path, grid.text):
            raise NameTaken(f'another {grid.path.name} has just become "{grid.name}"')

    try:
        claim = stack.enter_context(Claim(files, grid.name, shard, **facts))
    except InputError:
        deadline = time.monotonic() + SAVE_PATIENCE_SECONDS
        while not is_saved() and live_run(files, grid.name) and time.monotonic() < deadline:
            time.sleep(0.1)
        check_name()
        raise
    check_name()
    return claim


def _takes_over(path: Path, text: str | None, gone: Description) -> bool:
    """Whether the file asks for all that a grid did, so that nothing is lost if it replaces it."""
    try:
        now = read_text(path) if text is None else text
        if now == gone.text or gone.path is None:
            return now == gone.text
        old, new = (
            document.parse(each, path.name, Mistakes()).plain() for each in (gone.text, now)
        )
    except InputError:
        return False
    return isinstance(new, dict) and all(_covers(new.get(k), old.get(k), k) for k in _CELL_KEYS)


def _covers(new: Any, old: Any, key: str) -> bool:
    """Whether a key's new value gives all the cells that its old one gave."""
    match key, new, old:
        case "workload", str(), str():
            return Path(new).name == Path(old).name
        case "seeds", int(), int() | None:
            return new >= (old or 1)
        case "axes", dict(), dict():
            return new.keys() == old.keys() and all(_covers(new[n], old[n], "axis") for n in old)
        case "axis" | "cases" | "seeds", list(), list():
            return all(item in new for item in old)
    return bool(new == old)


def _fitting(files: Files, typed: str) -> list[Description]:
    grids = _named_like(files, typed.partition("@")[0] or typed)
    return [grid for grid in grids.values() if typed in (grid.name, _stem(grid), _label(grid))]


def _named_like(files: Files, stem: str) -> dict[str, Description]:
    """The grids called `stem` or `stem@…`."""
    return _by_name(submit.grid for submit in submits_named_like(files, stem))


def _by_name(oldest_first: Iterable[Description]) -> dict[str, Description]:
    """Each grid's latest submit, but a merged one only if there is no other."""
    merged_first = sorted(oldest_first, key=lambda grid: grid.origin is None)
    return {grid.name: grid for grid in merged_first}


def _stem(grid: Description) -> str:
    """The part of its name that its file gave it."""
    stem = Path(grid.path or grid.origin or "").stem
    return stem if grid.name.startswith(f"{stem}@") else grid.name


def _label(grid: Description) -> str:
    if grid.name != _stem(grid):
        return grid.name
    return f"{grid.name}@{_folder(grid).name or 'imported'}"


def _folder(grid: Description) -> Path:
    return Path(grid.path or grid.origin or "").parent


def _is_gone(grid: Description) -> bool:
    return grid.path is None or not os.path.lexists(grid.file or _folder(grid))


def _whereabouts(grid: Description) -> str:
    if grid.path is None:
        return f"{grid.origin}, merged from another store" if grid.origin else "imported"
    if grid.file is None:
        return f"given from Python in {_folder(grid)}"
    return f"{grid.file}, which is no longer there" if _is_gone(grid) else grid.file
