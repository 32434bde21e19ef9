"""Imports code as it was when the run began, whatever has happened to its files since.

Modules keep their real `__file__`, so code that reads or writes beside itself still can. This file
imports nothing of orch: it travels to actors by value, and runs as a script in front of a user's:

    python import_hook.py SOURCES.pickle SCRIPT [ARGUMENT...]
"""

from __future__ import annotations

import io
import linecache
import pickle
import sys
import tokenize
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any


class FrozenSources(SourceLoader):
    def __init__(self, sources: dict[str, bytes], packages: dict[str, str]) -> None:
        """`sources` are by absolute path. `packages` gives the folder that each one lies in."""
        self._sources = sources
        self._packages = packages
        self._files: dict[str, str] = {}

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        folders = [self._packages[fullname]] if fullname in self._packages else path or sys.path
        name = fullname.rpartition(".")[2]
        for position, folder in enumerate(folders):
            for file in (f"{folder}/{name}/__init__.py", f"{folder}/{name}.py"):
                if file in self._sources:
                    earlier = PathFinder.find_spec(fullname, list(folders)[:position])
                    if earlier is not None and earlier.origin is not None:
                        return None
                    self._files[fullname] = file
                    return spec_from_file_location(fullname, file, loader=self)
        return None

    def get_filename(self, fullname: str) -> str:
        return self._files[fullname]

    def get_data(self, path: str) -> bytes:
        if path not in self._sources:
            return Path(path).read_bytes()
        source = self._sources[path]
        # Tracebacks would otherwise quote the edited file. An entry with no time never expires.
        encoding = tokenize.detect_encoding(io.BytesIO(source).readline)[0]
        lines = source.decode(encoding, "replace").splitlines(keepends=True)
        linecache.cache[path] = (len(source), None, lines, path)
        return source


def freeze(sources: dict[str, bytes], packages: dict[str, str]) -> FrozenSources:
    for module in [name for name in sys.modules if name.partition(".")[0] in packages]:
        del sys.modules[module]
    finder = FrozenSources(sources, packages)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), finder)
    return finder


def _run_script(sources: str, script: str, *arguments: str) -> None:
    finder = freeze(pickle.loads(Path(sources).read_bytes()), {})
    file = Path(script).resolve()
    main = ModuleType("__main__")
    main.__file__ = str(file)
    sys.modules["_orch_frozen"], sys.modules["__main__"] = sys.modules["__main__"], main
    sys.argv = [script, *arguments]
    sys.path[0] = str(file.parent)
    exec(compile(finder.get_data(str(file)), file, "exec", dont_inherit=True), vars(main))


if __name__ == "__main__":
    _run_script(*sys.argv[1:])
