"""Stands in for DomainBed's `networks`, so that a class builds the cell's model and no other."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from workloads.domainbed.checkout import places_of
from workloads.models import Shape

_supply: ContextVar[Supply] = ContextVar("supply")


class Featurizer(nn.Module):
    """The features of the cell's `model`, for images that are already normalised."""

    def __init__(self, input_shape: Sequence[int], hparams: object = None) -> None:
        super().__init__()
        supply = _supply.get()
        self.features = supply.features(input_shape)
        self.n_outputs = supply.head.in_features
        self.activation = nn.Identity()
        self._bf16 = supply.bf16

    @property
    def network(self) -> nn.Module:
        return self.features.get_submodule("body")

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=self._bf16):
            features = self.features(images, normalised=True)
        activated: Tensor = self.activation(features.to(images.dtype))
        return activated


class Supply:
    """Hands out networks. The first are those that a built-in algorithm starts from."""

    def __init__(
        self,
        kind: type,
        model: nn.Module,
        shape: Shape,
        build: Callable[[Shape], nn.Module],
        *,
        pretrained: bool,
        bf16: bool,
    ) -> None:
        """`model` is never trained. `build` makes features anew, for images of any shape."""
        self.head: Any = model.get_submodule("head")
        self.bf16 = bf16
        self._features = model.get_submodule("features")
        self._shape = shape
        self._build = build
        self._pretrained = pretrained
        self._given: set[str] = set()
        self._swaps: list[tuple[dict[str, Any], str, Any]] = [
            (place, name, Featurizer)
            for name in ("Featurizer", "ResNet")
            for place in places_of(name, kind)
        ]
        self._swaps += [
            (place, "Classifier", partial(self._classifier, place["Classifier"]))
            for place in places_of("Classifier", kind)
        ]

    def features(self, shape: Any) -> nn.Module:
        if tuple(shape) == self._shape and (self._first("features") or self._pretrained):
            return copy.deepcopy(self._features)
        return self._build(tuple(shape)).to(self.head.weight)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Also needed for a step, since some classes build a copy of their network in each."""
        originals = [(place, name, place[name]) for place, name, _ in self._swaps]
        token = _supply.set(self)
        for place, name, value in self._swaps:
            place[name] = value
        try:
            yield
        finally:
            _supply.reset(token)
            for place, name, value in originals:
                place[name] = value

    def _classifier(self, original: Callable[..., nn.Module], *args: Any, **keys: Any) -> nn.Module:
        made = original(*args, **keys)
        alike = type(made) is nn.Linear and made.weight.shape == self.head.weight.shape
        return copy.deepcopy(self.head) if alike and self._first("head") else made

    def _first(self, part: str) -> bool:
        first = part not in self._given
        self._given.add(part)
        return first
