"""Imports code as it was when the run began, whatever has happened to its files since.

Modules keep their real `__file__`, so code that reads or writes beside itself still can. This file
imports nothing of orch, and runs on older Pythons too. It travels to actors by value, is the
`sitecustomize` of the Pythons that a trial starts, and runs as a script in front of a user's:

    python import_hook.py SCRIPT [ARGUMENT...]
"""

from __future__ import annotations

import io
import linecache
import os
import pickle
import sys
import tokenize
from collections.abc import Callable
from importlib import import_module
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

_HANDED_DOWN = "snapshot.pickle"
_HOOK_MODULES = (
    *("__init__", "access_log", "audit_hook", "crowds"),
    *("events", "exit_status", "native_io"),
)
_COPIES = {
    "import_hook.py": "sitecustomize.py",
    "loader_workers.py": "_orch_loader_workers.py",
    **{f"observing/hook/{name}.py": f"_orch_hook/{name}.py" for name in _HOOK_MODULES},
}
"""The files of this folder that a trial's Pythons import, and their names there."""
_NEVER_IMPORTED = (".yaml", ".yml", ".json", ".toml")


class FrozenSources(SourceLoader):
    def __init__(self, sources: dict[str, bytes], packages: dict[str, str]) -> None:
        """`sources` are by absolute path. `packages` gives the folder that each one lies in."""
        self.sources = sources
        self.packages = packages
        self._files: dict[str, str] = {}

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        folders = [self.packages[fullname]] if fullname in self.packages else path or sys.path
        name = fullname.rpartition(".")[2]
        for position, folder in enumerate(folders):
            for file in (f"{folder}/{name}/__init__.py", f"{folder}/{name}.py"):
                if file in self.sources:
                    earlier = PathFinder.find_spec(fullname, list(folders)[:position])
                    if earlier is not None and earlier.origin is not None:
                        return None
                    self._files[fullname] = file
                    return spec_from_file_location(fullname, file, loader=self)
        return None

    def take_over_paths(self) -> None:
        """For code that is loaded by its path, as `runpy` and multiprocessing's spawn load it."""
        open_code, get_code = io.open_code, SourceFileLoader.get_code

        def open_frozen(path: str) -> Any:
            real = os.path.realpath(path)
            return io.BytesIO(self.get_data(real)) if real in self.sources else open_code(path)

        def frozen_code(loader: Any, name: str) -> Any:
            real = os.path.realpath(loader.path)
            if real not in self.sources:
                return get_code(loader, name)
            return loader.source_to_code(self.get_data(real), loader.path)

        io.open_code = open_frozen
        SourceFileLoader.get_code = frozen_code  # type: ignore[assignment, method-assign]

    def get_filename(self, fullname: str) -> str:
        return self._files[fullname]

    def get_data(self, path: str) -> bytes:
        if path not in self.sources:
            return Path(path).read_bytes()
        source = self.sources[path]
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
    finder.take_over_paths()
    return finder


class _AfterImport:
    def __init__(self, name: str, then: Callable[[Any], object]) -> None:
        self._name, self._then = name, then

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._name else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_then(module: ModuleType) -> None:
                execute(module)
                self._then(module)

            spec.loader.exec_module = execute_and_then  # type: ignore[method-assign]
        return spec


def after_import(name: str, then: Callable[[Any], object]) -> None:
    """Calls `then` with an installed module: now if it is imported, and otherwise once it is."""
    if name in sys.modules:
        then(sys.modules[name])
    else:
        # Behind the frozen sources, since the user may have a module of that name.
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _AfterImport(name, then))


def hand_down(folder: Path, *, with_packages: bool) -> None:
    """Makes every Python that this process starts, however indirectly, see the same code.

    Each of them also installs the audit hook.
    """
    sources: dict[str, bytes] = {}
    packages: dict[str, str] = {}
    for finder in sys.meta_path:
        # By name, since one of them came by value.
        if type(finder).__name__ == FrozenSources.__name__:
            sources.update(vars(finder)["sources"])
            packages.update(vars(finder)["packages"] if with_packages else {})
    (folder / "_orch_hook").mkdir(parents=True)
    for name, copy in _COPIES.items():
        file = Path(__file__).parent / name
        (folder / copy).write_bytes(sources.get(str(file)) or file.read_bytes())
    sources = {path: text for path, text in sources.items() if not path.endswith(_NEVER_IMPORTED)}
    (folder / _HANDED_DOWN).write_bytes(pickle.dumps((sources, packages, sys.prefix), protocol=4))
    others = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), others]))


def _enter_child() -> None:
    here = Path(__file__)
    audit_hook = import_module("_orch_hook.audit_hook")
    for name, patch in import_module("_orch_loader_workers").PATCHES.items():
        after_import(name, patch)
    sys.path[:] = [entry for entry in sys.path if entry != str(here.parent)]
    sources, packages, prefix = pickle.loads(here.with_name(_HANDED_DOWN).read_bytes())
    script = Path(getattr(sys, "argv", [""])[0]).resolve()
    if str(script) in sources and (
        not script.exists() or script.read_bytes() != sources[str(script)]
    ):
        # Python reads its main script in a way that no hook sees.
        options = getattr(sys, "orig_argv", sys.argv)[1 : -len(sys.argv)]
        os.execv(sys.executable, [sys.executable, *options, __file__, *sys.argv])
    freeze(sources, packages if sys.prefix == prefix else {})
    audit_hook.observe_child(after_import)
    # The one that this file hides.
    spec = PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        sys.modules["_orch_site"] = sys.modules["sitecustomize"]
        sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["sitecustomize"])


def _run_script(script: str, *arguments: str) -> None:
    file = Path(script).resolve()
    main = ModuleType("__main__")
    main.__file__ = str(file)
    sys.modules["_orch_frozen"], sys.modules["__main__"] = sys.modules["__main__"], main
    sys.argv = [script, *arguments]
    sys.path[0] = str(file.parent)
    with io.open_code(str(file)) as source:
        text = source.read()
    exec(compile(text, file, "exec", dont_inherit=True), vars(main))


if __name__ == "__main__":
    _run_script(*sys.argv[1:])
elif __name__ == "sitecustomize":
    _enter_child()
