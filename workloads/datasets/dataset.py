"""What a dataset must say about itself."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from workloads.datasets.storage.groups import Group

if TYPE_CHECKING:
    from torch import Tensor

Domain = int | float | str
Indices = NDArray[np.int64]


class Dataset(ABC):
    """Images by class, in domains of one of two kinds.

    Named domains each have images of their own. Numeric domains, such as angles, are views of one
    set of images: such a dataset sets `quantity` and overrides `transform`.
    """

    channels: int = 3
    """Of what a model sees: 1 or 3, unless `transform` changes their number."""
    size: int = 64
    """The images' side in pixels, where a grid gives none."""
    domains: Sequence[str] = ()
    """The named domains. Override `domain_names` where only the files can tell."""
    quantity: str | None = None
    """What a numeric domain is, for messages: "an angle in degrees"."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    """The smallest and the largest numeric domain."""
    span: tuple[float, float] | None = None
    """The range that `E` draws numeric domains from, where a grid gives no `sources`."""
    prerender: bool = True
    """`transform` costs more than a copy, so a small sample is transformed once and kept."""

    @property
    def stored_channels(self) -> int:
        """The channels before `transform`."""
        return self.channels

    def domain_names(self, data: Path) -> Sequence[str]:
        return self.domains

    @abstractmethod
    def classes(self, data: Path) -> Sequence[str]:
        """The class names of the whole dataset, in the order of their labels."""

    @abstractmethod
    def images(self, data: Path, domain: str, name: str) -> Group:
        """One class of one named domain, possibly empty. For numeric domains `domain` is ""."""

    def images_without_pool(self, data: Path, domain: str, name: str) -> Group:
        """What `split: domainbed` uses in place of `images`."""
        return self.images(data, domain, name)

    def warnings(self, data: Path, split: str) -> list[str]:
        """What `orch plan` should say about these files."""
        return []

    def annotate(
        self, domain: float, labels: Indices, rng: np.random.Generator
    ) -> tuple[Indices, NDArray[np.float32]]:
        """Each image's label in a numeric domain, and the value that `transform` gets for it."""
        return labels, np.full(len(labels), domain, np.float32)

    def transform(self, images: Tensor, values: Tensor) -> Tensor:
        """Shows `images` [n, C, H, W], in [0, 1], each in the domain of its entry in `values`."""
        return images

    def render(self, pixels: Tensor, values: Tensor) -> Tensor:
        """`transform` from uint8, for a dataset that can fold the scaling into its own work."""
        return self.transform(pixels.float().div_(255), values)


def missing(what: str, name: str, *places: Path) -> FileNotFoundError:
    """The error for a built-in dataset whose files are in none of `places`."""
    return FileNotFoundError(
        f"{what} is not at {' or '.join(map(str, places))}. "
        f"Run `orch data get {name}`, or name the folder that holds it with --data"
    )
