"""The shape that every model has."""

from __future__ import annotations

from torch import Tensor, nn

Shape = tuple[int, int, int]
"""An image's channels, height and width."""


class Classifier(nn.Module):
    """`features` maps images to [n, width], and `head` maps those to logits."""

    def __init__(self, features: nn.Module, width: int, classes: int) -> None:
        super().__init__()
        self.features = features
        self.head = nn.Linear(width, classes)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits


class GlobalAverage(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.mean((2, 3))


def pooled_area(shape: Shape, blocks: int) -> int:
    """The pixels left after blocks of an unpadded 3×3 convolution and 2×2 pooling."""
    _, height, width = shape
    for _ in range(blocks):
        height, width = (height - 2) // 2, (width - 2) // 2
    return height * width
