"""Random images with the shapes and transforms of real datasets, and two awkward models."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from workloads.datasets import Arrays, Dataset
from workloads.datasets.builtin.digits import ColoredMnist
from workloads.datasets.builtin.views import Rotated
from workloads.models import Classifier, Shape
from workloads.models.tinyconv import tinyconv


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


class Mnist64(Mnist):
    def render(self, pixels: Tensor, values: Tensor) -> Tensor:
        return super().render(pixels, values).double()


class Pacs(Dataset):
    domains = ("art_painting", "cartoon", "photo")

    def classes(self, data: Path) -> Sequence[str]:
        return ("dog", "elephant", "guitar", "horse")

    def images(self, data: Path, domain: str, name: str) -> Arrays:
        return _noise(domain + name, 300, 64, 64, 3)


class _Reads(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return features / max(features.max().item(), 1)


class _Waits(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        if features.is_cuda:
            torch.cuda.synchronize()
        return features


def reading_model(shape: Shape, classes: int) -> Classifier:
    """It is refused before a capture begins."""
    model = tinyconv(shape, classes)
    model.features.append(_Reads())
    return model


def waiting_model(shape: Shape, classes: int) -> Classifier:
    """It spoils a capture that has begun."""
    model = tinyconv(shape, classes)
    model.features.append(_Waits())
    return model
