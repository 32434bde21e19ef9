"""Replays each phase of an algorithm as one graph, in place of hundreds of kernel launches."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from workloads.algorithms import Algorithm
from workloads.algorithms.base import DeviceStep
from workloads.speed import proof, state
from workloads.speed.capture import Recorder

WHAT = "CUDA graphs"
ROUNDING = 2.0**-20
"""A graph runs the same kernels, so only the order of their atomic sums can differ."""


@dataclass(frozen=True)
class Graph:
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
    """Their memory is as large as a step's, and serves nothing else while they last."""
    while _latest:
        _, graphs = _latest.popitem()
        graphs.recorder.close()
        graphs.by_phase.clear()


class GraphedStep:
    """Stands in for `algorithm.device_step`, whose tensors it moves into the graphs' memory.

    The algorithm is a new object in each trial, so nothing on the host carries over.
    """

    def __init__(
        self, algorithm: Algorithm, x: Tensor, samples: Callable[[], Sequence[proof.Batch]]
    ) -> None:
        state.settle_optimizers(algorithm)
        self._algorithm = algorithm
        self._samples = samples
        self._shape = (state.host_values(algorithm), x.shape, x.dtype)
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
        phase = (self._algorithm.features_are_frozen, self._algorithm.step_phase())
        by_phase = self._graphs.by_phase
        if not (self._fell_back or phase in by_phase or self._add_graph(phase, x, y, draws)):
            # For all phases, since an ordinary step may not fit beside another phase's graph.
            self._fell_back = True
            release_graphs()
        if self._fell_back:
            return self._algorithm.device_step(x, y, draws)
        return by_phase[phase].step(self._algorithm, x, y, draws)

    def _add_graph(self, phase: Hashable, x: Tensor, y: Tensor, draws: dict[str, Tensor]) -> bool:
        algorithm, kind = self._algorithm, (self._shape, phase)
        known = proof.verdict(kind)

        def record() -> None:
            expected = None if known else self._ordinary_outcomes()
            graph = self._record(x, y, draws)
            if expected is not None:
                with state.undone(algorithm):
                    found = _outcome(algorithm, partial(graph.step, algorithm), self._samples())
                proof.compare(*expected, found, ROUNDING)
            self._graphs.by_phase[phase] = graph

        reported = dict(algorithm.metrics)
        added = known is not False and proof.attempt(kind, WHAT, record)
        algorithm.metrics = reported
        return added

    def _record(self, x: Tensor, y: Tensor, draws: dict[str, Tensor]) -> Graph:
        algorithm = self._algorithm
        x, y, draws = x.clone(), y.clone(), {name: each.clone() for name, each in draws.items()}
        with state.undone(algorithm):
            replay, objective = self._graphs.recorder.record(
                partial(algorithm.device_step, x, y, draws)
            )
        metrics = {name: value.detach() for name, value in algorithm.metrics.items()}
        return Graph(replay, [x, y, *draws.values()], objective, metrics, algorithm)

    def _ordinary_outcomes(self) -> tuple[proof.Outcome, proof.Outcome]:
        batches = self._samples()
        disturbed = [(proof.rounded(x, ROUNDING), y) for x, y in batches]
        first, second = (
            _outcome(twin, partial(_watched_step, twin), each)
            for each in (batches, disturbed)
            for twin in [proof.twin(self._algorithm)]
        )
        return first, second


def _outcome(
    algorithm: Algorithm, step: DeviceStep, batches: Sequence[proof.Batch]
) -> proof.Outcome:
    return proof.outcome(algorithm, lambda x, y: step(x, y, algorithm.send_draws(y)), batches)


def _watched_step(algorithm: Algorithm, x: Tensor, y: Tensor, draws: dict[str, Tensor]) -> Tensor:
    """Refuses what a few steps' numbers may not show, such as a counter that matters later."""

    def host() -> Hashable:
        places = tuple(tensor.data_ptr() for tensor in state.all_tensors(algorithm))
        return state.host_values(algorithm), places

    before, streams = host(), state.host_streams(algorithm)
    objective = algorithm.device_step(x, y, draws)
    if host() != before:
        raise ValueError("a step changes an attribute of the model or the algorithm")
    if state.host_streams(algorithm) != streams:
        raise ValueError("a step draws random numbers on the host")
    return objective
