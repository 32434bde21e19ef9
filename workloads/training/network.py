"""A model made ready to train: its first weights, input scaling, dropout and device."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from orchestrator.trial import ParameterError, stream_seed
from workloads.models import Shape
from workloads.models.from_timm import NO_WEIGHTS, full_name, has_weights, is_timm
from workloads.models.registry import find_model
from workloads.speed.compiling import Compilable

IMAGENET = (0.485, 0.456, 0.406, 0.229, 0.224, 0.225)
"""The channels' means, and then their deviations."""
WEIGHT_SUFFIXES = (".bin", ".pt", ".pth", ".safetensors")


class Features(Compilable):
    """A model's own features, with what a cell's parameters put around them."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, body: nn.Module, params: Mapping[str, Any]) -> None:
        super().__init__()
        self.body = body
        self.dropout = nn.Dropout(params["dropout"])
        self._freeze_bn = params["freeze_bn"]
        normalize = params.get("normalize")
        self._normalizes = normalize not in (None, "none")
        given = IMAGENET if normalize == "imagenet" else normalize
        mean, deviation = torch.tensor(given if self._normalizes else (0.0, 1.0)).view(2, -1, 1, 1)
        self.register_buffer("mean", mean.clone(), persistent=False)
        self.register_buffer("deviation", deviation.clone(), persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.deviation if self._normalizes else images

    def forward(self, images: Tensor, *, normalised: bool = False) -> Tensor:
        if not normalised:
            images = self.normalise(images)
        features: Tensor = self.dropout(self.through(self.body, images))
        return features

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._freeze_bn:
            for layer in self.modules():
                if isinstance(layer, _BatchNorm):
                    layer.eval()
        return self


class Network(nn.Module):
    def __init__(self, features: Features, head: nn.Module) -> None:
        super().__init__()
        self.features = features
        self.head = head

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.features(images))
        return logits


def build_network(
    params: Mapping[str, Any],
    shape: Shape,
    classes: int,
    *,
    seed: int,
    data: Path,
    device: torch.device,
) -> Network:
    """In training mode. It also seeds torch's global stream, which dropout draws from."""
    # Built on the host, so that the first weights are the same on every device.
    torch.manual_seed(stream_seed(seed, "weights"))
    model = build_model(params["model"], shape, classes, params.get("weights"), data)
    torch.manual_seed(stream_seed(seed, "dropout"))
    features = Features(model.get_submodule("features"), params)
    return Network(features, model.get_submodule("head")).to(device).train()


def build_model(
    name: str, shape: Shape, classes: int, weights: str | None = None, data: Path = Path()
) -> nn.Module:
    architecture = find_model(name)
    if not has_weights(name, weights):
        return architecture.build(shape, classes)
    source = find_weights(name, weights, data)
    if architecture.from_timm:
        return architecture.build(shape, classes, weights=source)
    model = architecture.build(shape, classes)
    state = torch.load(source, map_location="cpu", weights_only=True)
    prefix = "features."
    model.get_submodule("features").load_state_dict(
        {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    )
    return model


def find_weights(model: str, weights: str | None, data: Path) -> str | Path:
    """A file, or the tag that timm knows the weights by. None stands for a timm model's own."""
    if weights is None:
        if tag := full_name(model).partition(".")[2]:
            return tag
        raise ParameterError("model", f"timm has no weights for {model}; set weights: {NO_WEIGHTS}")
    if weights.endswith(WEIGHT_SUFFIXES):
        if not (data / weights).is_file():
            raise ParameterError("weights", f"there is no file {data / weights}")
        return data / weights
    files = f"a file that ends in {', '.join(WEIGHT_SUFFIXES)}"
    if is_timm(model):
        raise ParameterError(
            "weights", f"model: timm/NAME.TAG names its own weights; give {NO_WEIGHTS}, or {files}"
        )
    if not find_model(model).from_timm:
        raise ParameterError("weights", f"timm has no weights for {model}; give {files}")
    architecture, _, tag = weights.removeprefix("timm/").partition(".")
    if architecture != model or not tag:
        raise ParameterError(
            "weights",
            f'"{weights}" does not name weights of {model}; '
            f"give a name such as timm/{model}.a1_in1k, or {files}",
        )
    return tag
