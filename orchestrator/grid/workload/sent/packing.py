"""Makes a function that was given from Python into a grid's `workload`."""

from __future__ import annotations

import base64
import contextlib
import inspect
import io
import marshal
import os
import sys
import tokenize
import uuid
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

from orchestrator.dependencies.digests import PARCEL_HEADER
from orchestrator.errors import InputError
from orchestrator.grid.file.spec import parcel_path
from orchestrator.grid.workload.fresh_import import KEPT
from orchestrator.grid.workload.loading import ENTRY_POINTS
from orchestrator.grid.workload.sent import parcel
from orchestrator.grid.workload.sent.contents import CACHED, Contents, is_importable, is_named
from orchestrator.grid.workload.sources import is_installed

MOST_BYTES = 64_000_000
"""Every worker gets a copy, and as text it must fit the 100 MiB that a Ray job can upload."""


def name_of(function: Any) -> str | None:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return name if name.isidentifier() else None


def as_workload(function: Callable[..., Any], grid: Path) -> str:
    """What a grid file would say for a function in a file. Any other is packed."""
    module = sys.modules.get(getattr(function, "__module__", ""))
    file = getattr(module, "__file__", None)
    if not (module and file and is_importable(function) and "." not in function.__qualname__):
        pack(function, grid)
        return f"{parcel.MAIN}{name_of(function) or 'function'}"
    reference = f"{module.__name__}:{function.__qualname__}"
    for entry in metadata.entry_points(group=ENTRY_POINTS):
        if entry.value == reference:
            return entry.name
    if module.__package__ or is_installed(Path(file)):
        return reference
    return f"{os.path.relpath(Path(file).resolve(), grid.parent)}:{function.__qualname__}"


def pack(function: Callable[..., Any], grid: Path) -> None:
    """Writes the grid's parcel. Raises `InputError`, with the name of what cannot be sent."""
    name = name_of(function) or "function"
    contents = Contents(function, name)
    pickled = _pickled((function, contents.named, _sources(contents.codes)), name)
    if len(pickled) > MOST_BYTES:
        data = {n: v for n, v in contents.named.items() if not inspect.isroutine(v)} or {name: 0}
        largest = max(data, key=lambda each: len(_pickled(data[each], each)))
        raise InputError(
            f'"{name}" and what it uses take {len(pickled) / 1e6:,.0f} MB, and at most '
            f'{MOST_BYTES / 1e6:.0f} MB can be sent to workers. Load "{largest}" in a function '
            "with @functools.cache, which each worker then runs once."
        )
    files, roots = _users_modules(contents)
    label = {
        "workload": f"{_home(function, grid)}:{name}",
        "fingerprint": contents.fingerprint,
        "python": sys.implementation.cache_tag,
        "files": sorted(os.path.relpath(file, grid.parent) for file in files),
        "roots": sorted(os.path.relpath(root, grid.parent) for root in roots),
    }
    imports = "".join(f"    import {module}\n" for module in _imports(contents.modules, grid))
    text = (
        f"{PARCEL_HEADER}"
        f'"{base64.b64encode(pickled).decode()}"\n'
        f"LABEL = {label!r}\n"
        f"def what_it_imports():\n{imports}    pass\n"
    )
    _write(parcel_path(grid), text)
    parcel.in_this_process[contents.fingerprint] = function


def _home(function: Any, grid: Path) -> str:
    """Part of each id. Closures and partials share a name, so only their grid tells them apart."""
    if not is_named(function):
        return grid.stem
    return Path(getattr(sys.modules["__main__"], "__file__", None) or "__main__").stem


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CACHED) and not is_importable(value):
            return parcel.cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, CodeType):
            # cloudpickle would drop the file's name, which tracebacks need.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _pickled(value: Any, name: str) -> bytes:
    buffer = io.BytesIO()
    try:
        _Pickler(buffer).dump(value)
    except Exception as error:
        raise InputError(f'"{name}" cannot be sent to a worker: {error}') from None
    return buffer.getvalue()


def _sources(codes: Iterable[CodeType]) -> dict[str, dict[int, str]]:
    """The functions' lines for tracebacks, without what else their cells hold."""
    sources: dict[str, dict[int, str]] = {}
    for code in codes:
        with contextlib.suppress(OSError, TypeError, SyntaxError, tokenize.TokenError):
            if not is_installed(Path(code.co_filename)):
                lines, first = inspect.getsourcelines(code)
                sources.setdefault(code.co_filename, {}).update(enumerate(lines, first))
    return sources


def _users_modules(contents: Contents) -> tuple[set[Path], set[Path]]:
    """Their files, and the folders that they are imported from."""
    files, roots = set(), set()
    tops = {name.partition(".")[0] for name in contents.modules} - set(KEPT)
    for name, module in list(sys.modules.items()):
        top, *inner = name.split(".")
        if top in tops and (name in contents.modules or contents.words.issuperset(inner)):
            file = Path(vars(module).get("__file__") or "").resolve()
            if file.suffix == ".py" and not is_installed(file):
                files.add(file)
                roots.add(file.parents[len(inner) + (file.stem == "__init__")])
    return files, roots


def _imports(modules: Iterable[str], grid: Path) -> list[str]:
    """A library's inner modules are left out, since they move between its versions."""
    kept = set()
    for name in modules:
        top = name.partition(".")[0]
        if top not in (*KEPT, *sys.stdlib_module_names) and all(
            map(str.isidentifier, name.split("."))
        ):
            kept.add(name if (grid.parent / top).is_dir() else top)
    return sorted(kept)


def _write(file: Path, text: str) -> None:
    # By renaming, since the shards of one grid may all write it at once.
    draft = file.with_name(f"{uuid.uuid4().hex}.draft")
    try:
        file.parent.mkdir(exist_ok=True)
        file.with_name(".gitignore").write_text("*\n")
        draft.write_text(text, encoding="utf-8")
        draft.replace(file)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise InputError(
            f"cannot write {file}, which takes the function to its workers: {error.strerror}"
        ) from None
