"""One training step, from a batch to new weights, by the fastest path that passes its check."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from workloads.algorithms import Algorithm
from workloads.algorithms.base import match_state_layout
from workloads.speed import self_check, state
from workloads.speed.compiling import compile_training
from workloads.speed.graphs import GraphedStep, release_graphs
from workloads.speed.queue_limit import QueueLimit
from workloads.speed.self_check import Batch, Step
from workloads.speed.speedups import Speedups, layout_needs_compiling


class Stepper:
    """Like `algorithm.update`, with the speed-ups. `batches` gives what their checks run on."""

    def __init__(
        self, algorithm: Algorithm, speedups: Speedups, batches: Callable[[], Iterator[Batch]]
    ) -> None:
        self._algorithm = algorithm
        self._batches = batches
        self._compiles = speedups.compile
        # A chunked step saves and restores the random state, which a capture forbids. Nor would it
        # gain: a step that large is bound by arithmetic and not by launches.
        self._records = speedups.graphs and algorithm.capturable and algorithm.setup.chunk is None
        self._checked_phases: set[Hashable] = set()
        self._step: Step | None = None
        self._queue = QueueLimit() if algorithm.head.weight.is_cuda else None

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        if self._compiles and state.phase(self._algorithm) not in self._checked_phases:
            self._compile_phase(x)
            # The check may have released the graphs, or changed the weights' layout.
            self._step = None
        if self._step is None:
            self._step = self._make_step(x)
        objective = self._step(x, y)
        if self._queue is not None:
            self._queue.add_step()
        return objective

    def _compile_phase(self, x: Tensor) -> None:
        """Once one phase has failed its check, the rest of the trial runs uncompiled."""
        algorithm = self._algorithm
        self._checked_phases.add(state.phase(algorithm))
        self._compiles = compile_training(algorithm, x, self._samples)
        if not self._compiles and layout_needs_compiling(algorithm.body):
            algorithm.to(memory_format=torch.contiguous_format)
            for optimizer in algorithm.optimizers:
                match_state_layout(optimizer)

    def _make_step(self, x: Tensor) -> Step:
        if not self._records:
            release_graphs()
            return self._algorithm.update
        graphed = GraphedStep(self._algorithm, x, self._samples)
        return partial(self._algorithm.update_through, graphed)

    def _samples(self) -> list[Batch]:
        return list(islice(self._batches(), len(self_check.RATES)))
