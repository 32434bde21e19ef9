"""The three-layer network of De Silva et al., "The Value of Out-of-Distribution Data"."""

from __future__ import annotations

from torch import nn

from workloads.models.classifier import Classifier, Shape, pooled_area

FILTERS = 80


def smallconv(shape: Shape, classes: int) -> Classifier:
    # Pooling and ReLU commute, and this order leaves ReLU a quarter of the work.
    layers = [nn.Conv2d(shape[0], FILTERS, 3, bias=False), nn.MaxPool2d(2), nn.ReLU()]
    for _ in range(2):
        convolution = nn.Conv2d(FILTERS, FILTERS, 3)
        layers += [convolution, nn.BatchNorm2d(FILTERS), nn.MaxPool2d(2), nn.ReLU()]
    features = nn.Sequential(*layers, nn.Flatten())
    return Classifier(features, FILTERS * pooled_area(shape, blocks=3), classes)
