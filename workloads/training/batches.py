"""Which images each step sees, and the random numbers that augment them.

Both are functions of the seed and the step alone, so a checkpoint need not hold them, and all
algorithms at one seed see the same batches.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count, islice, tee

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from workloads.datasets.tensors import Loader
from workloads.streams import stream
from workloads.training.augment import Augmentation
from workloads.transfer import send

BLOCK_NUMBERS = 1 << 20
"""About this many numbers are drawn at once. Changing it would change every augmentation."""
BLOCK_STEPS = 256
RENDERED_BYTES = 32 << 20
"""A GPU prepares about this much of the coming steps' images at once, which saves launches."""


def batches(
    train: Loader,
    batch: int,
    augmentation: Augmentation,
    *,
    seed: int,
    start: int,
    device: torch.device,
) -> Iterator[tuple[Tensor, Tensor]]:
    """From step `start` on: images [E, batch, C, H, W] and labels [E, batch]."""
    steps = 1
    if device.type != "cpu":
        step_bytes = 4 * len(train.sizes) * batch * train.image_shape.numel()
        steps = min(max(RENDERED_BYTES // step_bytes, 1), BLOCK_STEPS)
    drawn = draws(train.sizes, batch, augmentation.draws, seed=seed, start=start)
    ahead, current = tee(list(islice(drawn, steps)) for _ in count())
    loaded = train.batches(np.stack([positions for positions, _ in group]) for group in ahead)
    shape = (len(train.sizes), batch)
    for (images, labels), group in zip(loaded, current, strict=True):
        uniform = send(np.concatenate([numbers for _, numbers in group]), device)
        images = augmentation.apply(images, uniform)
        for x, y in zip(images.chunk(steps), labels.chunk(steps), strict=True):
            yield x.unflatten(0, shape), y.view(shape)


def draws(
    sizes: Sequence[int], batch: int, uniforms: int, *, seed: int, start: int
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32]]]:
    """From step `start` on: positions [E, batch] in the sources, and [E · batch, uniforms]."""
    images = len(sizes) * batch
    steps = min(max(BLOCK_NUMBERS // (images * (1 + uniforms)), 1), BLOCK_STEPS)
    orders = [
        _epochs(size, steps * batch, stream(seed, "batches", source))
        for source, size in enumerate(sizes)
    ]
    for first in count(0, steps):
        positions = np.stack([next(order).reshape(steps, batch) for order in orders], axis=1)
        if first + steps <= start:
            continue
        uniform = stream(seed, "augment", first).random((steps, images, uniforms), np.float32)
        rest = slice(max(start - first, 0), None)
        yield from zip(positions[rest], uniform[rest], strict=True)


def _epochs(size: int, length: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
    """One shuffled pass over `size` positions after another, in pieces of `length`."""
    left = np.empty(0, np.int64)
    while True:
        if len(left) < length:
            passes = -((len(left) - length) // size)
            fresh = rng.permuted(np.tile(np.arange(size), (passes, 1)), axis=1)
            left = np.concatenate([left, fresh.ravel()])
        yield left[:length]
        left = left[length:]
