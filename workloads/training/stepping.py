"""One training step, from positions in the sources to new weights. It never waits for a GPU."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from workloads.algorithms import Algorithm
from workloads.datasets.tensors import Loader
from workloads.training.augment import Augmentation

WARM_UP_STEPS = 3
"""Run as usual before a capture, so that optimizers and libraries have made what they need."""

Step = Callable[[Tensor, Tensor], Tensor]
"""Takes one item of `batches.draws`, and returns the objective."""


def make_step(
    algorithm: Algorithm, train: Loader, augmentation: Augmentation, *, graphs: bool
) -> Step:
    """Make it anew when the set of weights that train changes."""

    def step(positions: Tensor, uniform: Tensor) -> Tensor:
        x, y = train.batch(positions)
        x = augmentation.apply(x.flatten(0, 1), uniform).unflatten(0, y.shape)
        return algorithm.update(x, y)

    # A chunked step saves and restores the random state, which a capture forbids. Nor would it
    # gain: a step that large is bound by arithmetic and not by launches.
    if graphs and algorithm.capturable and algorithm.setup.chunk is None:
        return GraphedStep(step, algorithm)
    return step


class GraphedStep:
    """Replays a step as one CUDA graph, in place of its hundreds of kernel launches."""

    def __init__(self, step: Step, algorithm: Algorithm) -> None:
        self._step = step
        self._algorithm = algorithm
        self._stream = torch.cuda.Stream()
        self._warm_ups_left = WARM_UP_STEPS
        self._graph: torch.cuda.CUDAGraph | None = None
        device = algorithm.head.weight.device
        for optimizer in algorithm.optimizers:
            for group in optimizer.param_groups:
                # A graph would keep a plain number as it was at the capture.
                group["lr"] = torch.tensor(float(group["lr"]), device=device)
                if "capturable" in group:
                    group["capturable"] = True

    def __call__(self, positions: Tensor, uniform: Tensor) -> Tensor:
        if self._warm_ups_left:
            return self._warm_up(positions, uniform)
        if self._graph is None:
            self._graph = self._capture(positions, uniform)
        self._positions.copy_(positions)
        self._uniform.copy_(uniform)
        self._graph.replay()
        self._algorithm.updates += 1
        return self._objective.clone()

    def _warm_up(self, positions: Tensor, uniform: Tensor) -> Tensor:
        self._warm_ups_left -= 1
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            objective = self._step(positions, uniform)
        torch.cuda.current_stream().wait_stream(self._stream)
        return objective

    def _capture(self, positions: Tensor, uniform: Tensor) -> torch.cuda.CUDAGraph:
        self._positions, self._uniform = positions.clone(), uniform.clone()
        graph, updates = torch.cuda.CUDAGraph(), self._algorithm.updates
        with torch.cuda.graph(graph, stream=self._stream):
            self._objective = self._step(self._positions, self._uniform)
        # A capture records the step and does not take it.
        self._algorithm.updates = updates
        return graph
