"""A function by value in a Python file, which from then on is a workload's file like any other.

The pickle is the file's docstring. Its bytes differ each time, so the file's digest is its label's.
"""

from __future__ import annotations

import base64
import functools
import inspect
import linecache
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

MAIN = "__main__:"
"""How the key `workload` starts for a function in a parcel."""

in_this_process: dict[str, Any] = {}
"""Functions by fingerprint. Unpickling one here would replace the methods of its classes."""


class Parcel(NamedTuple):
    function: Any
    workload: str
    files: list[Path]
    """The user's modules that it uses."""


def cached(function: Any, parameters: dict[str, Any]) -> Any:
    """Unpickles a function with `@functools.cache`, which pickle knows only by its name."""
    return functools.lru_cache(**parameters)(function)


def unpack(module: ModuleType, folder: Path) -> Parcel:
    label = module.LABEL
    function = in_this_process.get(label["fingerprint"])
    if function is None:
        if label["python"] != sys.implementation.cache_tag:
            raise pickle.UnpicklingError(
                f"only {label['python']} can run it; submit it again from Python"
            )
        roots = (str((folder / root).resolve()) for root in label["roots"])
        sys.path += [root for root in roots if root not in sys.path]
        function, named, sources = pickle.loads(base64.b64decode(module.__doc__ or ""))
        # Annotations in quotes are looked up in the first, and pickled objects in the second.
        for scope in (
            getattr(inspect.unwrap(function), "__globals__", {}),
            vars(sys.modules["__main__"]),
        ):
            scope.update({name: value for name, value in named.items() if name not in scope})
        for file, lines in sources.items():
            text = [lines.get(number, "\n") for number in range(1, max(lines) + 1)]
            linecache.cache.setdefault(file, (0, None, text, file))
    files = [(folder / file).resolve() for file in label["files"]]
    return Parcel(function, label["workload"], files)
