"""Imports a user's code as it is on disk now, also in a process that has imported it before."""

from __future__ import annotations

import importlib
import os
import sys
from importlib import machinery
from pathlib import Path
from types import CodeType

from orchestrator.grid.fingerprint import is_installed
from orchestrator.trial import CODE_FOLDER

_KEPT = ("__main__", "__mp_main__", "orchestrator", "workloads")

_folders: list[Path] = []
"""The folders of the workload that was loaded last."""
_path_before: list[str] = []


class _UncachedLoader(machinery.SourceFileLoader):
    """A .pyc file hides an edit that keeps the file's size and falls within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def enter(folder: Path, *others: Path) -> None:
    """Makes the grid's folder importable, and forgets what was imported from users' folders."""
    left = _users_entries()
    _folders[:] = [folder, *others]
    _forget_modules([*left, *_users_entries(), *map(str, _folders)])
    sys.path[:] = [entry for entry in sys.path if entry not in left or entry in _path_before]
    _path_before[:] = sys.path
    sys.path[:0] = dict.fromkeys(map(str, reversed(_folders)))
    os.environ[CODE_FOLDER] = str(folder)
    if _find_uncached not in sys.path_hooks:
        sys.path_hooks.insert(0, _find_uncached)
    for entry in list(filter(_is_users, sys.path_importer_cache)):
        del sys.path_importer_cache[entry]
    importlib.invalidate_caches()


def _is_users(entry: str) -> bool:
    path = Path(entry).absolute()
    ours = any(path.is_relative_to(folder / name) for folder in _folders for name in _KEPT)
    return any(map(path.is_relative_to, _folders)) and not ours and not is_installed(path)


def _users_entries() -> list[str]:
    return list(filter(_is_users, sys.path))


def _forget_modules(entries: list[str]) -> None:
    roots = {Path(entry).absolute() for entry in entries}
    stale = set()
    for name, module in list(sys.modules.items()):
        if "." not in name and name not in _KEPT:
            attributes = getattr(module, "__dict__", {})
            homes = [attributes.get("__file__"), *attributes.get("__path__", ())]
            if any(home and Path(home).parent in roots for home in homes):
                stale.add(name)
    for name in list(sys.modules):
        if name.partition(".")[0] in stale:
            del sys.modules[name]


def _find_uncached(entry: str) -> machinery.FileFinder:
    if not _is_users(entry) or not Path(entry).is_dir():
        raise ImportError(entry)
    return machinery.FileFinder(
        entry,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_UncachedLoader, machinery.SOURCE_SUFFIXES),
    )
