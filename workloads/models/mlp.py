"""Two hidden layers on every second pixel: enough for coloured MNIST on a laptop."""

from __future__ import annotations

from torch import Tensor, nn

from workloads.models.classifier import Classifier, Shape

WIDTH = 128


class EverySecondPixel(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images[:, :, ::2, ::2].flatten(1)


def mlp(shape: Shape, classes: int) -> Classifier:
    channels, height, width = shape
    features = nn.Sequential(
        EverySecondPixel(),
        nn.Linear(channels * ((height + 1) // 2) * ((width + 1) // 2), WIDTH),
        nn.ReLU(inplace=True),
        nn.Linear(WIDTH, WIDTH),
        nn.ReLU(inplace=True),
    )
    return Classifier(features, WIDTH, classes)
