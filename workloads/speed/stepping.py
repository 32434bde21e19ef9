"""One training step, from a batch to new weights, by the fastest path that has proved itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

from torch import Tensor

from workloads.algorithms import Algorithm
from workloads.speed import proof
from workloads.speed.compiling import compile_training
from workloads.speed.graphs import GraphedStep, release_graphs
from workloads.speed.speedups import Speedups


def make_step(
    algorithm: Algorithm,
    speedups: Speedups,
    x: Tensor,
    batches: Callable[[], Iterator[proof.Batch]],
) -> Callable[[Tensor, Tensor], Tensor]:
    """Like `algorithm.update`, for images like `x`. Make it anew when other weights are to train.

    `batches` gives what the proofs run on.
    """

    def samples() -> list[proof.Batch]:
        return list(islice(batches(), len(proof.RATES)))

    if speedups.compile:
        compile_training(algorithm, x, samples)
    # A chunked step saves and restores the random state, which a capture forbids. Nor would it
    # gain: a step that large is bound by arithmetic and not by launches.
    if speedups.graphs and algorithm.capturable and algorithm.setup.chunk is None:
        return partial(algorithm.update_through, GraphedStep(algorithm, x, samples))
    release_graphs()
    return algorithm.update
