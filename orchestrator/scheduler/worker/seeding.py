"""Seeds the global generators for a trial, also those of libraries that it imports as it runs."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from orchestrator.scheduler.import_hook import after_import

_SEEDERS: dict[str, Callable[[Any, int], object]] = {
    "numpy.random": lambda module, seed: module.seed(seed % 2**32),
    "torch": lambda module, seed: module.manual_seed(seed),
}
_seed: int | None = None


def seed_everything(seed: int) -> None:
    global _seed
    is_first, _seed = _seed is None, seed
    random.seed(seed)
    for name in _SEEDERS:
        if name in sys.modules:
            _seed_module(name, sys.modules[name])
        elif is_first:
            after_import(name, partial(_seed_module, name))


def _seed_module(name: str, module: Any) -> None:
    assert _seed is not None
    _SEEDERS[name](module, _seed)
