"""Replays each phase of an algorithm as one graph, in place of hundreds of kernel launches."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from workloads.algorithms import Algorithm
from workloads.algorithms.base import DeviceStep
from workloads.speed import self_check, state
from workloads.speed.capture import Recorder
from workloads.speed.self_check import Batch, Measurement

NAME = "CUDA graphs"
ROUNDING = self_check.TF32_ROUNDING
"""A graph runs the same kernels, but their atomic sums come in another order, and rounding to TF32
can magnify that difference in the last bit to one in the tenth."""


@dataclass(frozen=True)
class Graph:
    """One recorded step, and the tensors through which it takes and gives its values."""

    replay: Callable[[], None]
    inputs: list[Tensor]
    objective: Tensor
    metrics: dict[str, Tensor]
    source: Algorithm
    """Held so that no tensor that the graph refers to is freed."""

    def step(self, algorithm: Algorithm, x: Tensor, y: Tensor, draws: dict[str, Tensor]) -> Tensor:
        for place, value in zip(self.inputs, [x, y, *draws.values()], strict=True):
            place.copy_(value)
        self.replay()
        algorithm.metrics = {name: value.clone() for name, value in self.metrics.items()}
        return self.objective.clone()


@dataclass
class Graphs:
    """The graphs of one shape of trial, and the tensors that they train."""

    tensors: list[Tensor]
    recorder: Recorder
    by_phase: dict[Hashable, Graph] = field(default_factory=dict)


_latest: dict[Hashable, Graphs] = {}
"""Only one shape's, as graphs hold on to their memory and recording again takes a few steps."""


def release_graphs() -> None:
    """Frees the worker's graphs. They hold as much memory as a step, which nothing else can use."""
    while _latest:
        _, graphs = _latest.popitem()
        graphs.recorder.close()
        graphs.by_phase.clear()


class GraphedStep:
    """Stands in for `algorithm.device_step`, whose tensors it moves into the graphs' memory.

    The algorithm is a new object in each trial, so nothing on the host carries over.
    """

    def __init__(
        self, algorithm: Algorithm, x: Tensor, samples: Callable[[], Sequence[Batch]]
    ) -> None:
        state.settle_optimizers(algorithm)
        self._algorithm = algorithm
        self._samples = samples
        self._shape = (state.fingerprint(algorithm), x.shape, x.dtype)
        self._fell_back = False
        own = state.all_tensors(algorithm)
        if self._shape not in _latest:
            release_graphs()
            _latest[self._shape] = Graphs([tensor.detach() for tensor in own], Recorder())
        self._graphs = _latest[self._shape]
        torch._foreach_copy_(self._graphs.tensors, [tensor.detach() for tensor in own])
        for tensor, place in zip(own, self._graphs.tensors, strict=True):
            tensor.data = place

    def __call__(self, x: Tensor, y: Tensor, draws: dict[str, Tensor]) -> Tensor:
        phase = state.phase(self._algorithm)
        by_phase = self._graphs.by_phase
        if not (self._fell_back or phase in by_phase or self._add_graph(phase, x, y, draws)):
            # For all phases, since an ordinary step may not fit beside another phase's graph.
            self._fell_back = True
            release_graphs()
        if self._fell_back:
            return self._algorithm.device_step(x, y, draws)
        return by_phase[phase].step(self._algorithm, x, y, draws)

    def _add_graph(self, phase: Hashable, x: Tensor, y: Tensor, draws: dict[str, Tensor]) -> bool:
        """Records this phase, checks it unless that was done before, and returns if it can run."""
        algorithm, key = self._algorithm, (self._shape, phase)
        known = self_check.verdict(key)

        def record() -> None:
            expected = None if known else self._measure_ordinary_steps()
            graph = self._record(x, y, draws)
            if expected is not None:
                with state.restored(algorithm):
                    found = _measure(algorithm, partial(graph.step, algorithm), self._samples())
                self_check.compare(*expected, found, ROUNDING)
            self._graphs.by_phase[phase] = graph

        reported = dict(algorithm.metrics)
        added = known is not False and self_check.run(key, NAME, record)
        algorithm.metrics = reported
        return added

    def _record(self, x: Tensor, y: Tensor, draws: dict[str, Tensor]) -> Graph:
        algorithm = self._algorithm
        x, y, draws = x.clone(), y.clone(), {name: each.clone() for name, each in draws.items()}
        with state.restored(algorithm):
            replay, objective = self._graphs.recorder.record(
                partial(algorithm.device_step, x, y, draws)
            )
        metrics = {name: value.detach() for name, value in algorithm.metrics.items()}
        return Graph(replay, [x, y, *draws.values()], objective, metrics, algorithm)

    def _measure_ordinary_steps(self) -> tuple[Measurement, Measurement]:
        """On the sample batches as they are, and perturbed."""

        def measure(batches: Sequence[Batch]) -> Measurement:
            copy = self_check.scratch_copy(self._algorithm)
            return _measure(copy, partial(_watched_step, copy), batches)

        batches = self._samples()
        noisy = [(self_check.perturbed(x, ROUNDING), y) for x, y in batches]
        return measure(batches), measure(noisy)


def _measure(algorithm: Algorithm, step: DeviceStep, batches: Sequence[Batch]) -> Measurement:
    def with_draws(x: Tensor, y: Tensor) -> Tensor:
        return step(x, y, algorithm.send_draws(y))

    return self_check.measure_steps(algorithm, with_draws, batches)


def _watched_step(algorithm: Algorithm, x: Tensor, y: Tensor, draws: dict[str, Tensor]) -> Tensor:
    """Refuses what a few steps' numbers may not show, such as a counter that matters later."""

    def host() -> Hashable:
        places = tuple(tensor.data_ptr() for tensor in state.all_tensors(algorithm))
        return state.fingerprint(algorithm), places

    before, streams = host(), state.host_random_state(algorithm)
    objective = algorithm.device_step(x, y, draws)
    if host() != before:
        raise ValueError("a step changes an attribute of the model or the algorithm")
    if state.host_random_state(algorithm) != streams:
        raise ValueError("a step draws random numbers on the host")
    return objective
