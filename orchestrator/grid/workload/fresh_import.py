"""Imports a user's code as it is on disk now, also in a process that has imported it before."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import machinery
from pathlib import Path
from types import CodeType

from orchestrator.grid.workload.sources import is_installed
from orchestrator.trial import CODE_FOLDER

KEPT = ("__main__", "__mp_main__", "orchestrator", "workloads")

_folders: list[str] = []
"""The folders of the workload that was loaded last, each with a closing separator."""
_path_before: list[str] = []


class _UncachedLoader(machinery.SourceFileLoader):
    """A .pyc file hides an edit that keeps the file's size and falls within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def enter(*folders: Path) -> None:
    """Makes the folders importable, and forgets what was imported from them or the last ones.

    The first is the grid's.
    """
    _forget_modules()
    sys.path[:] = [entry for entry in sys.path if entry in _path_before or not _is_users(entry)]
    _folders[:] = [str(folder).rstrip(os.sep) + os.sep for folder in folders]
    _forget_modules()
    _path_before[:] = sys.path
    sys.path[:0] = dict.fromkeys(map(str, reversed(folders)))
    os.environ[CODE_FOLDER] = str(folders[0])
    if _find_uncached not in sys.path_hooks:
        sys.path_hooks.insert(0, _find_uncached)


@contextmanager
def borrowed() -> Iterator[None]:
    """Undoes `enter` when it ends, for a caller whose own modules lie in those folders.

    Its objects belong to the modules that it imported, and pickle checks that they still do.
    """
    path, hooks, folder = list(sys.path), list(sys.path_hooks), os.environ.get(CODE_FOLDER)
    modules, entered = dict(sys.modules), list(_folders)
    _folders.clear()
    try:
        yield
    finally:
        if _folders:
            _forget_modules()
            sys.modules.update(modules)
            # A library that was imported meanwhile may rely on what it added.
            added = [entry for entry in sys.path if entry not in path and not _is_users(entry)]
            sys.path[:] = [*path, *added]
            if _find_uncached not in hooks:
                sys.path_hooks.remove(_find_uncached)
            os.environ.pop(CODE_FOLDER, None)
            os.environ.update({} if folder is None else {CODE_FOLDER: folder})
        _folders[:] = entered


def _is_users(path: str) -> bool:
    """Compares text, since it is asked of every module and `Path` is slow."""
    path += os.sep
    ours = tuple(f"{folder}{name}{os.sep}" for folder in _folders for name in KEPT)
    inside = path.startswith(tuple(_folders)) and not path.startswith(ours)
    return inside and not is_installed(Path(path))


def _forget_modules() -> None:
    stale = set()
    for name, module in list(sys.modules.items()):
        if "." not in name and name not in KEPT:
            attributes = getattr(module, "__dict__", {})
            homes = [attributes.get("__file__"), *attributes.get("__path__", ())]
            if any(isinstance(home, str) and _is_users(home) for home in homes):
                stale.add(name)
    for name in list(sys.modules):
        if name.partition(".")[0] in stale:
            del sys.modules[name]
    for entry in list(filter(_is_users, sys.path_importer_cache)):
        del sys.path_importer_cache[entry]


def _find_uncached(entry: str) -> machinery.FileFinder:
    if not _is_users(entry) or not Path(entry).is_dir():
        raise ImportError(entry)
    return machinery.FileFinder(
        entry,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_UncachedLoader, machinery.SOURCE_SUFFIXES),
    )
