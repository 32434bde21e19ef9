"""Two small convolutions: the smallest network here that shows the sample-size effect."""

from __future__ import annotations

from torch import nn

from workloads.models.classifier import Classifier, Shape, pooled_area


def tinyconv(shape: Shape, classes: int) -> Classifier:
    features = nn.Sequential(*_block(shape[0], 16), *_block(16, 32), nn.Flatten())
    return Classifier(features, 32 * pooled_area(shape, blocks=2), classes)


def _block(inputs: int, outputs: int) -> list[nn.Module]:
    # Pooling and ReLU commute, and this order leaves ReLU a quarter of the work.
    return [
        nn.Conv2d(inputs, outputs, 3, bias=False),
        nn.BatchNorm2d(outputs),
        nn.MaxPool2d(2),
        nn.ReLU(),
    ]
