"""Random images with the shapes and transforms of real datasets, for `gpu.py`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from workloads.datasets import Arrays
from workloads.datasets.digits import ColoredMnist
from workloads.datasets.views import Rotated


@cache
def _noise(name: str, *shape: int) -> Arrays:
    return Arrays(np.random.default_rng(list(name.encode())).integers(256, size=shape, dtype="u1"))


class Cifar(Rotated):
    size = 32

    def classes(self, data: Path) -> Sequence[str]:
        return ("bird", "cat")

    def images(self, data: Path, domain: str, name: str) -> Arrays:
        return _noise(name, 6_000, 32, 32, 3)


class Mnist(ColoredMnist):
    def images(self, data: Path, domain: str, name: str) -> Arrays:
        return _noise(name, 35_000, 28, 28)
