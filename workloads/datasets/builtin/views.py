"""The kinds of numeric domain that several datasets share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from workloads.datasets.dataset import Dataset

if TYPE_CHECKING:
    from torch import Tensor


class Rotated(Dataset):
    quantity = "an angle in degrees"
    span = (0, 90)

    def transform(self, images: Tensor, values: Tensor) -> Tensor:
        from workloads.datasets.transforms import rotate

        return rotate(images, values)


class Blurred(Dataset):
    quantity = "a blur's σ in pixels, 0 or more"
    limits = (0, math.inf)

    def transform(self, images: Tensor, values: Tensor) -> Tensor:
        from workloads.datasets.transforms import blur

        return blur(images, values)
