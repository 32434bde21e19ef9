"""The network that DomainBed uses on its MNIST datasets."""

from __future__ import annotations

from torch import nn

from workloads.models.classifier import Classifier, GlobalAverage, Shape


def mnist_cnn(shape: Shape, classes: int) -> Classifier:
    layers: list[nn.Module] = []
    inputs = shape[0]
    for outputs, stride in [(64, 1), (128, 2), (128, 1), (128, 1)]:
        layers += [
            nn.Conv2d(inputs, outputs, 3, stride, padding=1),
            nn.ReLU(inplace=True),
            nn.GroupNorm(8, outputs),
        ]
        inputs = outputs
    return Classifier(nn.Sequential(*layers, GlobalAverage()), inputs, classes)
