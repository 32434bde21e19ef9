"""An `Algorithm` whose steps and predictions are those of a class with DomainBed's interface."""

from __future__ import annotations

import inspect
import io
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from orchestrator.trial import ParameterError, stream_seed
from workloads.algorithms.base import Algorithm, Setup, Unsaveable
from workloads.domainbed.hparams import hparams_of
from workloads.domainbed.networks import Featurizer, Supply
from workloads.models import Shape
from workloads.models.from_timm import has_weights

EVALUATION_BATCH = 64
"""DomainBed's. Some classes predict from the whole batch, so it is part of the result."""


class Adapter(Algorithm):
    adapted: ClassVar[type[nn.Module]]
    evaluated: Predictor

    def __init__(
        self,
        setup: Setup,
        params: Mapping[str, Any],
        shape: Shape,
        build: Callable[[Shape], nn.Module],
        /,
        **hyper: Any,
    ) -> None:
        """`build` makes the features of the cell's model for images of a shape."""
        super().__init__(setup, **hyper)
        random.seed(stream_seed(setup.seed, "python"))
        np.random.seed(stream_seed(setup.seed, "numpy") % 2**32)
        pretrained = "pretrain" in params or has_weights(params["model"], params.get("weights"))
        self._supply = Supply(
            self.adapted, setup.model, shape, build, pretrained=pretrained, bf16=setup.bf16
        )
        self.hparams = hparams_of(self.adapted, params, hyper)
        with self._supply.in_place():
            inner: Any = self.adapted(shape, setup.classes, setup.domains, self.hparams)
        inner.to(self.head.weight.device)
        if self.head.weight.dtype == torch.float64:
            inner.double()
        inner.train()
        body: Any = self.body
        self.evaluated = Predictor(inner, body.normalise, self._supply, self.head.weight.device)
        # SWAD's fork, and those built on it, take the images and the labels apart.
        self._takes_lists = list(inspect.signature(inner.update).parameters)[:2] == ["x", "y"]
        if not self.evaluated.uses_the_model(self.head.weight.new_zeros(2, *shape)):
            raise ParameterError(
                "algorithm",
                f"{self.adapted.__name__} predicts with a network of its own, and not with "
                f'model "{params["model"]}". Build it with networks.Featurizer(input_shape, '
                "hparams), or with workloads.domainbed.Featurizer",
            )

    def update(self, x: Tensor, y: Tensor) -> Tensor:
        x, inner = self.evaluated.normalise(x), self.evaluated.inner
        with self._supply.in_place():
            if self._takes_lists:
                reported = inner.update(x=list(x), y=list(y), step=self.updates)
            else:
                reported = inner.update(list(zip(x, y, strict=True)))
        self.updates += 1
        return torch.tensor(_loss(reported or {}), dtype=x.dtype, device=x.device)

    def model_tensors(self) -> dict[str, Tensor]:
        inner = self.evaluated.inner
        return dict([*inner.named_parameters(), *inner.named_buffers()])

    def get_extra_state(self) -> dict[str, Any]:
        streams = {"python_rng": random.getstate(), "numpy_rng": np.random.get_state()}
        return super().get_extra_state() | streams

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        random.setstate(state["python_rng"])
        np.random.set_state(state["numpy_rng"])


@cache
def adapter_for(kind: type[nn.Module]) -> type[Adapter]:
    return type(kind.__name__, (Adapter,), {"adapted": kind})


class Predictor(nn.Module):
    """The adapted object, as a module from images in [0, 1] to logits.

    Its state is the pickled object, since such classes keep optimizers, counters and even
    networks where `state_dict` does not look. In evaluation mode that leaves out the optimizers'
    moments, which only training needs.
    """

    def __init__(
        self,
        inner: Any,
        normalise: Callable[[Tensor], Tensor],
        supply: Supply,
        device: torch.device,
    ) -> None:
        super().__init__()
        self.normalise = normalise
        self._supply = supply
        self._device = device
        self._hold(inner)

    def _hold(self, inner: Any) -> None:
        # Not as a submodule: a class may have a `train` that takes no argument.
        self.inner: Any
        vars(self)["inner"] = inner

    def train(self, mode: bool = True) -> Self:
        (self.inner.train if mode else self.inner.eval)()
        return super().train(mode)

    def forward(self, images: Tensor) -> Tensor:
        # A class may draw numbers as it predicts, and evaluation must not move training's stream.
        cuda = [self._device] if self._device.type == "cuda" else []
        with self._supply.in_place(), torch.random.fork_rng(cuda):
            torch.default_generator.manual_seed(0)
            if cuda:
                torch.cuda.manual_seed(0)
            parts = self.normalise(images).split(EVALUATION_BATCH)
            return torch.cat([self.inner.predict(part) for part in parts])

    def uses_the_model(self, images: Tensor) -> bool:
        ran: set[nn.Module] = set()
        self.eval()
        with (
            nn.modules.module.register_module_forward_pre_hook(lambda module, _: ran.add(module)),
            torch.no_grad(),
        ):
            self(images)
        self.train()
        ours = [each for each in (*self.inner.modules(), *ran) if isinstance(each, Featurizer)]
        return any(not ran.isdisjoint(each.modules()) for each in ours)

    def get_extra_state(self) -> dict[str, Any]:
        content = io.BytesIO()
        try:
            with _without_moments([] if self.training else vars(self.inner).values()):
                torch.save(self.inner, content)
        except Exception as error:
            raise Unsaveable(f"{type(self.inner).__name__} cannot be pickled ({error})") from error
        return {"pickled": content.getvalue(), "device": self._device.type}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        # What the class kept on the host beside a GPU stays there.
        same = state["device"] == self._device.type
        with self._supply.in_place():
            place = None if same else self._device
            self._hold(torch.load(io.BytesIO(state["pickled"]), place, weights_only=False))
        self.train(self.training)


@contextmanager
def _without_moments(values: Any) -> Iterator[None]:
    states = {each: each.state for each in values if isinstance(each, Optimizer)}
    for optimizer in states:
        optimizer.state = defaultdict(dict)
    try:
        yield
    finally:
        for optimizer, state in states.items():
            optimizer.state = state


def _loss(reported: Mapping[str, Any]) -> float:
    """What the class calls its loss, which for some leaves the penalty out."""
    names = ["loss", "total_loss", *(name for name in reported if "loss" in name), *reported]
    return next((float(reported[name]) for name in names if name in reported), math.nan)
