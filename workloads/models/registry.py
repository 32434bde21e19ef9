"""From the `model` parameter to a network."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from torch import nn

from orchestrator.trial import ParameterError
from workloads.models.from_timm import full_name, is_timm, timm_model
from workloads.models.mlp import mlp
from workloads.models.mnist_cnn import mnist_cnn
from workloads.models.smallconv import smallconv
from workloads.models.tinyconv import tinyconv
from workloads.models.vgg import vgg11
from workloads.models.wide_resnet import wide_resnet
from workloads.names import load, unknown

WIDE_RESNET = re.compile(r"wrn-([1-9]\d{1,2})-([1-9]\d?)")


@dataclass(frozen=True)
class Architecture:
    build: Callable[..., nn.Module]
    """Takes an image's shape and the number of classes."""
    image_cost: float
    """Microseconds of one core for a forward and backward pass of a 32×32 image."""
    step_cost: float
    """Microseconds that a step takes however few its images."""
    smallest: int = 1
    """The side of the smallest image that it takes."""
    rescales: bool = False
    """Its work does not depend on the images' size."""
    from_timm: bool = False
    """`build` takes `weights`."""
    channels_last: bool = True

    def image_cost_at(self, size: int) -> float:
        return self.image_cost * (1 if self.rescales else (size / 32) ** 2)


def _wide_resnet(depth: int, widen: int) -> Architecture:
    # De Silva et al. narrow this one network, and the sample-size study follows them.
    base = 4 if (depth, widen) == (10, 2) else 16
    width = base * widen
    return Architecture(
        partial(wide_resnet, depth=depth, widen=widen, base=base),
        image_cost=(depth - 5) * width * (10 + 0.8 * width),
        step_cost=600 * depth,
    )


MODELS = {
    "tinyconv": Architecture(tinyconv, 260, 1_800, smallest=10),
    "mlp": Architecture(mlp, 9, 1_500, channels_last=False),
    "smallconv": Architecture(smallconv, 2_200, 3_500, smallest=22),
    "wrn-10-2": _wide_resnet(10, 2),
    "wrn-16-4": _wide_resnet(16, 4),
    "mnist-cnn": Architecture(mnist_cnn, 11_500, 8_000),
    "vgg11": Architecture(vgg11, 16_000, 130_000, rescales=True),
    "resnet18": Architecture(partial(timm_model, name="resnet18"), 4_500, 160_000, from_timm=True),
    "resnet50": Architecture(partial(timm_model, name="resnet50"), 15_000, 280_000, from_timm=True),
}


def find_model(name: str) -> Architecture:
    """A built-in model, any `wrn-DEPTH-WIDTH` or `timm/NAME`, or a user's as `file.py:Class`."""
    if ":" not in name:
        return _built_in(name)
    # The usual `x.view(len(x), -1)` fails on channels-last tensors.
    return Architecture(load("model", name), 2_000, 2_000, channels_last=False)


@cache
def _built_in(name: str) -> Architecture:
    if name in MODELS:
        return MODELS[name]
    if is_timm(name):
        # Its cost is unknown, and orders trials only.
        return replace(MODELS["resnet50"], build=partial(timm_model, name=full_name(name)))
    match = WIDE_RESNET.fullmatch(name)
    if not match:
        raise unknown("model", "model", name, [*MODELS, "timm/NAME", "FILE.py:CLASS"])
    depth, widen = map(int, match.groups())
    if depth % 6 != 4:
        raise ParameterError("model", f"a wide ResNet's depth is 10, 16, 22, 28, ..., not {depth}")
    return _wide_resnet(depth, widen)
