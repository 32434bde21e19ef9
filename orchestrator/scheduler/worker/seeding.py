"""Seeds the global generators for a trial, also those of libraries that it imports as it runs."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_SEEDERS: dict[str, Callable[[Any, int], object]] = {
    "numpy.random": lambda module, seed: module.seed(seed % 2**32),
    "torch": lambda module, seed: module.manual_seed(seed),
}


class _SeedOnImport:
    seed = 0

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _SEEDERS else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute(module)
                _SEEDERS[name](module, self.seed)

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec


_ON_IMPORT = _SeedOnImport()


def seed_everything(seed: int) -> None:
    random.seed(seed)
    _ON_IMPORT.seed = seed
    if _ON_IMPORT not in sys.meta_path:
        sys.meta_path.insert(0, _ON_IMPORT)
    for name, seeder in _SEEDERS.items():
        if module := sys.modules.get(name):
            seeder(module, seed)
