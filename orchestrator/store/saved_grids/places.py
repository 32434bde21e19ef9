"""Where a saved grid's files lie on this machine, once its store has been moved or merged."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from orchestrator.description import Description
from orchestrator.privacy import is_hidden
from orchestrator.store.files import Files, FolderFiles

_NO_PUBLISHED = (
    "Its published values are not shown, since it was submitted to another store. "
    "To see them, give its file in place of its name."
)


def has_text(path: Path, text: str) -> bool:
    content = text.encode()
    return (
        os.access(path, os.R_OK)
        and path.is_file()
        and path.stat().st_size <= len(content) + 3
        and path.read_bytes().removeprefix(b"\xef\xbb\xbf") == content
    )


def is_file_edited(grid: Description) -> bool:
    """Whether the grid's file is here, and is no longer what was submitted."""
    file = grid.file
    return file is not None and os.access(file, os.R_OK) and not has_text(Path(file), grid.text)


def relocated(grid: Description, old_store: str | None, files: Files) -> Description:
    """A grid that was saved at `old_store`, with the paths that it has beside this store."""
    if grid.path is None:
        return _without_published(grid)
    if isinstance(files, FolderFiles):
        old_store = old_store or _guess_old_store(grid, files.root)
        if old_store is not None:
            moved = _moved(grid, old_store, files.root)
            grid = moved if _is_here(moved) else grid
    return grid if _publishes_only_own_files(grid) else _without_published(grid)


def as_merged(grid: Description, target: Files) -> Description:
    """Another store's grid, without the paths by which it could name a file on this machine.

    If the user's project has its very file, that path stays, so that edits still make it stale.
    """
    if grid.is_imported:
        return _without_published(grid)
    grid = replace(_without_published(grid), origin=grid.path or grid.origin)
    path = Path(os.path.normpath(grid.origin or ""))
    projects = [Path.cwd(), *([target.root.parent] if isinstance(target, FolderFiles) else [])]
    if any(map(path.is_relative_to, projects)) and _is_grid_file(path, grid):
        return replace(grid, path=str(path))
    return replace(grid, path=None, workload=replace(grid.workload, files=()))


def is_restricted(grid: Description) -> bool:
    """Whether its file, which the user vouches for by naming it, may say more than this does."""
    return grid.origin is not None or _NO_PUBLISHED in grid.notes


def _is_grid_file(path: Path, grid: Description) -> bool:
    return path.suffix in (".yaml", ".yml") and has_text(path, grid.text)


def _is_here(grid: Description) -> bool:
    """A grid that was given from Python has no file, and lies in the working folder."""
    path = Path(grid.path or "")
    return os.access(path, os.R_OK) if grid.file else path.parent == Path.cwd()


def _moved(grid: Description, old_store: str, root: Path) -> Description:
    def moved(path: str) -> str:
        return os.path.normpath(root / os.path.relpath(path, old_store))

    # Code outside the project, such as an installed package, has stayed where it was.
    code = [moved(file) if os.path.lexists(moved(file)) else file for file in grid.workload.files]
    workload = replace(grid.workload, files=tuple(code))
    return replace(grid, path=moved(grid.path or ""), workload=workload)


def _guess_old_store(grid: Description, root: Path) -> str | None:
    """Format 1 did not always say where a store lay. Its project is taken to have come with it."""
    path = Path(grid.path or "")
    if path.is_relative_to(root.parent):
        return None
    for old_project in reversed(path.parents):
        copy = root.parent / path.relative_to(old_project)
        if _is_here(replace(grid, path=str(copy))) and (
            not os.path.lexists(path) or has_text(copy, grid.text)
        ):
            return str(old_project / root.name)
    return None


def _publishes_only_own_files(grid: Description) -> bool:
    folder = Path(grid.path or "").parent
    files = [folder / view.published for view in grid.views if view.published]
    return all(
        _is_here(grid)
        and file.resolve().is_relative_to(folder)
        and not is_hidden(str(file.resolve().relative_to(folder)))
        for file in files
    )


def _without_published(grid: Description) -> Description:
    if not any(view.published for view in grid.views):
        return grid
    views = tuple(replace(view, published=None) for view in grid.views)
    return replace(grid, views=views, notes=(*grid.notes, _NO_PUBLISHED))
