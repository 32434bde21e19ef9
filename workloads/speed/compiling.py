"""`torch.compile` of a model's features, for training and for evaluation."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

from workloads.algorithms import Algorithm
from workloads.speed import proof, state
from workloads.speed.graphs import release_graphs

WHAT = "torch.compile"
COMPILED_SHAPES = 64
OPTIONS: dict[str, str | int | bool] = {"fallback_random": True}
"""Dropout inside a model then draws the numbers that it draws without compiling."""


class Compilable(nn.Module):
    """Passes images through another module, compiled where that has been turned on."""

    def __init__(self) -> None:
        super().__init__()
        self.compiles_training = False
        self.compiles_evaluation = False

    def through(self, body: nn.Module, images: Tensor) -> Tensor:
        compiles = self.compiles_training if self.training else self.compiles_evaluation
        return (_compiled_apply() if compiles else _apply)(body, images)


def compile_training(
    algorithm: Algorithm, x: Tensor, samples: Callable[[], Sequence[proof.Batch]]
) -> None:
    """Turns it on if a few updates on `samples` agree with ordinary ones."""

    def updates(batches: Sequence[proof.Batch], *, compiled: bool) -> proof.Outcome:
        twin = proof.twin(algorithm)
        _compile(twin, "compiles_training", compiled)
        return proof.outcome(twin, twin.update, batches)

    def prove() -> None:
        release_graphs()
        batches, rounding = samples(), _rounding(algorithm)
        disturbed = [(proof.rounded(x, rounding), y) for x, y in batches]
        proof.compare(
            updates(batches, compiled=False),
            updates(disturbed, compiled=False),
            updates(batches, compiled=True),
            rounding,
        )

    _compile(algorithm, "compiles_training", False)
    kind = ("training", state.host_values(algorithm), algorithm.features_are_frozen, x.shape)
    _compile(algorithm, "compiles_training", _trusted(kind, prove))


class CompiledEncoder:
    """`Algorithm.encode` for evaluation. Every pass is padded to one size, to compile only once."""

    def __init__(self, algorithm: Algorithm, chunk: int) -> None:
        self._algorithm = algorithm
        self._chunk = chunk
        self._trusted: bool | None = None

    def __call__(self, images: Tensor) -> Tensor:
        if self._trusted is None:
            body = (repr(self._algorithm.body), self._algorithm.setup.bf16)
            kind = ("evaluation", body, self._chunk, images.shape[1:])
            self._trusted = _trusted(kind, lambda: self._prove(images))
        return self._compiled(images) if self._trusted else self._algorithm.encode(images)

    def _compiled(self, images: Tensor) -> Tensor:
        if (count := len(images)) < self._chunk:
            images = torch.cat([images, images.new_zeros(self._chunk - count, *images.shape[1:])])
        with _evaluation_compiled(self._algorithm):
            return self._algorithm.encode(images)[:count]

    def _prove(self, images: Tensor) -> None:
        def features(encode: Callable[[Tensor], Tensor], images: Tensor) -> proof.Outcome:
            with state.streams_held(self._algorithm):
                return {"features": encode(images)}

        rounding = _rounding(self._algorithm)
        proof.compare(
            features(self._algorithm.encode, images),
            features(self._algorithm.encode, proof.rounded(images, rounding)),
            features(self._compiled, images),
            rounding,
        )


def _trusted(kind: Hashable, prove: Callable[[], None]) -> bool:
    known = proof.verdict(kind)
    return proof.attempt(kind, WHAT, prove) if known is None else known


def _rounding(algorithm: Algorithm) -> float:
    """Fused kernels round in other places: to the 8 bits of bf16, or to the 11 of TF32."""
    return 2.0**-7 if algorithm.setup.bf16 else 2.0**-10


def _compile(algorithm: Algorithm, switch: str, on: bool) -> None:
    for module in algorithm.modules():
        if isinstance(module, Compilable):
            setattr(module, switch, on)


@contextmanager
def _evaluation_compiled(algorithm: Algorithm) -> Iterator[None]:
    _compile(algorithm, "compiles_evaluation", True)
    try:
        yield
    finally:
        _compile(algorithm, "compiles_evaluation", False)


def _apply(body: nn.Module, images: Tensor) -> Tensor:
    features: Tensor = body(images)
    return features


@cache
def _compiled_apply() -> Callable[[nn.Module, Tensor], Tensor]:
    """The weights are inputs of the compiled code, so a later trial's model finds it ready."""
    torch.compiler.config.recompile_limit = COMPILED_SHAPES
    return torch.compile(_apply, dynamic=False, options={**OPTIONS})
