"""`torch.compile` of a model's features, for training and for evaluation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial

import torch
from torch import Tensor, nn

from workloads.algorithms import Algorithm
from workloads.speed import self_check, state
from workloads.speed.graphs import release_graphs
from workloads.speed.self_check import Batch, Measurement

NAME = "torch.compile"
MOST_VARIANTS = 64
"""How often torch may compile one function: for each model, image size, precision and mode."""
FIXED_BATCH_SIZES = 3
"""A worker's first few batch sizes each get code of their own, which can be faster. All later ones
share code that takes any size, so that a search over `batch` does not compile in every trial."""
OPTIONS: dict[str, str | int | bool] = {"fallback_random": True}
"""Dropout inside a model then draws the numbers that it draws without compiling."""

Forward = Callable[[nn.Module, Tensor], Tensor]


class Compiler:
    """A process's compiled code. The weights are its inputs, so later trials find it ready."""

    def __init__(self) -> None:
        self.has_failed = False
        """The compiler itself raised an error, so nothing more is compiled in this process."""
        self._fixed_sizes: defaultdict[torch.Size, set[int]] = defaultdict(set)
        """By the shape of an image."""

    # Made inside the first check, so that a torch that cannot compile fails that and not the trial.
    @cached_property
    def for_one_size(self) -> Forward:
        return _compiled(_one_size)

    @cached_property
    def _for_any_size(self) -> Forward:
        return _compiled(_any_size)

    def for_training(self, body: nn.Module, images: Tensor) -> Tensor:
        """A batch size always gets the same code, as a chunk's second forward pass must."""
        sizes = self._fixed_sizes[images.shape[1:]]
        if len(sizes) < FIXED_BATCH_SIZES:
            sizes.add(len(images))
        if len(images) in sizes:
            return self.for_one_size(body, images)
        # The mark stays on a tensor, so it goes on a view and not on the caller's.
        images = images.view_as(images)
        torch._dynamo.maybe_mark_dynamic(images, 0)
        return self._for_any_size(body, images)

    def passes(self, key: Hashable, check: Callable[[], None]) -> bool:
        """Whether to use the code that `check` compiles and tests. It runs once for each key."""
        known = self_check.verdict(key)
        if known is not None:
            return known
        return not self.has_failed and self_check.run(key, NAME, partial(self._run, check))

    def _run(self, check: Callable[[], None]) -> None:
        from torch._dynamo.exc import FailOnRecompileLimitHit, ShortenTraceback

        try:
            # Past its limit torch would otherwise run the ordinary code, and the check would pass.
            with torch._dynamo.config.patch(fail_on_recompile_limit_hit=True):
                check()
        except FailOnRecompileLimitHit as error:
            self.has_failed = True
            raise RuntimeError(f"this worker has compiled {MOST_VARIANTS} variants") from error
        except ShortenTraceback:
            # The base of a back end's errors, and of those for a missing Triton or an old GPU.
            self.has_failed = True
            raise


@cache
def compiler() -> Compiler:
    """The one of this process."""
    return Compiler()


class Compilable(nn.Module):
    """Passes images through another module, compiled where that has been turned on."""

    def __init__(self) -> None:
        super().__init__()
        self.compiles_training = False
        self.compiles_evaluation = False

    def through(self, body: nn.Module, images: Tensor) -> Tensor:
        if self.training and self.compiles_training:
            return compiler().for_training(body, images)
        if not self.training and self.compiles_evaluation:
            return compiler().for_one_size(body, images)
        features: Tensor = body(images)
        return features


def compile_training(
    algorithm: Algorithm, x: Tensor, samples: Callable[[], Sequence[Batch]]
) -> bool:
    """Turns compiling on if the algorithm's current phase passes its check, and else off.

    Returns whether it is on. A check releases the worker's graphs, whose memory it needs.
    """

    def measure(batches: Sequence[Batch], *, compiled: bool) -> Measurement:
        copy = self_check.scratch_copy(algorithm)
        _switch(copy, "compiles_training", compiled)
        return self_check.measure_steps(copy, copy.update, batches)

    def check() -> None:
        release_graphs()
        batches, rounding = samples(), _rounding(algorithm)
        noisy = [(self_check.perturbed(x, rounding), y) for x, y in batches]
        self_check.compare(
            measure(batches, compiled=False),
            measure(noisy, compiled=False),
            measure(batches, compiled=True),
            rounding,
        )

    _switch(algorithm, "compiles_training", False)
    key = ("training", state.fingerprint(algorithm), state.phase(algorithm), x.shape)
    passed = compiler().passes(key, check)
    _switch(algorithm, "compiles_training", passed)
    return passed


class CompiledEncoder:
    """`Algorithm.encode` for evaluation. Every pass is padded to one size, to compile only once."""

    def __init__(self, algorithm: Algorithm, chunk: int) -> None:
        self._algorithm = algorithm
        self._chunk = chunk
        self._passed: bool | None = None

    def __call__(self, images: Tensor) -> Tensor:
        if self._passed is None:
            # Without the dropout around it, which is not compiled.
            model = getattr(self._algorithm.body, "body", self._algorithm.body)
            bf16 = self._algorithm.setup.bf16
            key = ("evaluation", state.digest(model), bf16, self._chunk, images.shape[1:])
            self._passed = compiler().passes(key, partial(self._check, images))
        return self._compiled(images) if self._passed else self._algorithm.encode(images)

    def _compiled(self, images: Tensor) -> Tensor:
        count = len(images)
        if count < self._chunk:
            images = torch.cat([images, images.new_zeros(self._chunk - count, *images.shape[1:])])
        with _evaluation_compiled(self._algorithm):
            return self._algorithm.encode(images)[:count]

    def _check(self, images: Tensor) -> None:
        def measure(encode: Callable[[Tensor], Tensor], images: Tensor) -> Measurement:
            with state.random_state_restored(self._algorithm):
                return {"features": encode(images)}

        rounding = _rounding(self._algorithm)
        self_check.compare(
            measure(self._algorithm.encode, images),
            measure(self._algorithm.encode, self_check.perturbed(images, rounding)),
            measure(self._compiled, images),
            rounding,
        )


def _rounding(algorithm: Algorithm) -> float:
    """Fused kernels round in other places than the ordinary ones."""
    return self_check.BF16_ROUNDING if algorithm.setup.bf16 else self_check.TF32_ROUNDING


def _switch(algorithm: Algorithm, name: str, on: bool) -> None:
    for module in algorithm.modules():
        if isinstance(module, Compilable):
            setattr(module, name, on)


@contextmanager
def _evaluation_compiled(algorithm: Algorithm) -> Iterator[None]:
    _switch(algorithm, "compiles_evaluation", True)
    try:
        yield
    finally:
        _switch(algorithm, "compiles_evaluation", False)


def _compiled(forward: Forward) -> Forward:
    torch._dynamo.config.recompile_limit = MOST_VARIANTS
    return torch.compile(forward, dynamic=False, options={**OPTIONS})


def _one_size(body: nn.Module, images: Tensor) -> Tensor:
    features: Tensor = body(images)
    return features


def _any_size(body: nn.Module, images: Tensor) -> Tensor:
    """A function of its own, or torch would use its code for the fixed sizes too."""
    features: Tensor = body(images)
    return features
