"""Handwritten digits: scikit-learn's and MNIST."""

from __future__ import annotations

import gzip
import math
import zlib
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from workloads.datasets.builtin.views import Rotated
from workloads.datasets.dataset import Dataset, Indices, missing
from workloads.datasets.storage.decoding import Pixels
from workloads.datasets.storage.groups import Arrays

if TYPE_CHECKING:
    from torch import Tensor

DIGITS = tuple("0123456789")
MNIST_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
LABEL_NOISE = 0.25


class RotatedDigits(Rotated):
    channels = 1
    size = 16

    def classes(self, data: Path) -> Sequence[str]:
        return DIGITS

    def images(self, data: Path, domain: str, name: str) -> Arrays:
        return _small_digits()[int(name)]


class RotatedMnist(Rotated):
    channels = 1
    size = 28

    def classes(self, data: Path) -> Sequence[str]:
        return DIGITS

    def images(self, data: Path, domain: str, name: str) -> Arrays:
        return _mnist(_find_mnist(data, "rotated_mnist"), len(DIGITS))[int(name)]


class ColoredMnist(Dataset):
    channels = 2
    stored_channels = 1
    size = 28
    quantity = "a flip rate from 0 to 1"
    limits = (0, 1)
    span = (0, 1)
    prerender = False

    def classes(self, data: Path) -> Sequence[str]:
        return ("0-4", "5-9")

    def images(self, data: Path, domain: str, name: str) -> Arrays:
        return _mnist(_find_mnist(data, "colored_mnist"), 2)[self.classes(data).index(name)]

    def annotate(
        self, domain: float, labels: Indices, rng: np.random.Generator
    ) -> tuple[Indices, NDArray[np.float32]]:
        labels = labels ^ (rng.random(len(labels)) < LABEL_NOISE)
        colours = labels ^ (rng.random(len(labels)) < domain)
        return labels, colours.astype(np.float32)

    def render(self, pixels: Tensor, values: Tensor) -> Tensor:
        import torch

        lit = torch.stack([1 - values, values], 1)[:, :, None, None]
        # Converting first is twice as fast on a CPU as a product of mixed types.
        return pixels.float() * (lit / 255)


@cache
def _small_digits() -> list[Arrays]:
    # The file behind `load_digits`: importing scikit-learn would cost each process a second.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(file), delimiter=",")
    images = np.rint(rows[:, :-1] * (255 / 16)).astype(np.uint8).reshape(-1, 8, 8)
    return [Arrays(images[rows[:, -1] == digit]) for digit in range(10)]


def _find_mnist(data: Path, dataset: str) -> tuple[tuple[Path, int], ...]:
    """The four files, each with the time of its last change."""
    found = []
    for name in MNIST_FILES:
        raw = data / "MNIST" / "raw" / name
        file = raw if raw.exists() else raw.with_suffix(".gz")
        if not file.exists():
            raise missing("MNIST", dataset, raw.with_suffix(".gz"))
        found.append((file, file.stat().st_ctime_ns))
    return tuple(found)


@lru_cache(maxsize=2)
def _mnist(files: tuple[tuple[Path, int], ...], classes: int) -> list[Arrays]:
    train, train_digits, test, test_digits = (_read_idx(file) for file, _ in files)
    if (len(train), len(test)) != (len(train_digits), len(test_digits)):
        raise OSError(f"the images and the labels in {files[0][0].parent} differ in number")
    images = np.concatenate([train, test])
    labels = np.concatenate([train_digits, test_digits]) // (10 // classes)
    tested = np.arange(len(images)) >= len(train)
    return [Arrays(images[labels == label], tested[labels == label]) for label in range(classes)]


def _read_idx(file: Path) -> Pixels:
    content = file.read_bytes()
    try:
        if file.suffix == ".gz":
            content = gzip.decompress(content)
        if content[:3] != b"\0\0\x08":
            raise ValueError("it is not in the IDX format")
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4).tolist()
        return np.frombuffer(content, np.uint8, math.prod(shape), 4 + 4 * len(shape)).reshape(shape)
    except (EOFError, IndexError, ValueError, gzip.BadGzipFile, zlib.error) as error:
        raise OSError(
            f"cannot read {file}: {error}. Remove its folder and run `orch data get rotated_mnist`"
        ) from error
