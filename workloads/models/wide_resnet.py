"""Pre-activation wide ResNets (Zagoruyko and Komodakis, 2016), without dropout."""

from __future__ import annotations

from torch import Tensor, nn

from workloads.models.classifier import Classifier, GlobalAverage, Shape


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = _activation(inputs)
        self.residual = nn.Sequential(
            _convolution(inputs, outputs, 3, stride),
            _activation(outputs),
            _convolution(outputs, outputs, 3),
        )
        reshapes = inputs != outputs or stride != 1
        self.project = _convolution(inputs, outputs, 1, stride) if reshapes else None

    def forward(self, maps: Tensor) -> Tensor:
        active = self.activate(maps)
        shortcut = maps if self.project is None else self.project(active)
        result: Tensor = shortcut + self.residual(active)
        return result


def wide_resnet(shape: Shape, classes: int, *, depth: int, widen: int, base: int) -> Classifier:
    layers: list[nn.Module] = [_convolution(shape[0], base, 3)]
    inputs = base
    for stage in range(3):
        outputs = base * widen * 2**stage
        for block in range((depth - 4) // 6):
            layers.append(Block(inputs, outputs, stride=2 if stage > 0 and block == 0 else 1))
            inputs = outputs
    return Classifier(nn.Sequential(*layers, _activation(inputs), GlobalAverage()), inputs, classes)


def _activation(channels: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm2d(channels), nn.ReLU(inplace=True))


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer
