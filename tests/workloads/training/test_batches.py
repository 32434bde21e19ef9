from itertools import islice

import numpy as np
import pytest
import torch

from workloads.training.batches import BLOCK_STEPS, draws


def taken(steps, start=0, seed=0, sizes=(7, 3000)):
    stream = draws(sizes, 5, 2, seed=seed, start=start)
    return [torch.from_numpy(np.stack(part)) for part in zip(*islice(stream, steps), strict=True)]


def test_each_source_shows_every_image_once_before_any_twice():
    positions, _ = taken(1400)
    for source, size in enumerate((7, 3000)):
        epochs = positions[:, source].flatten()[: 2 * size * (3000 // size)].view(-1, size)
        assert (epochs.sort().values == torch.arange(size)).all()
        assert not torch.equal(epochs[0], epochs[1])


@pytest.mark.parametrize("start", [1, BLOCK_STEPS - 1, BLOCK_STEPS, 2 * BLOCK_STEPS + 3])
def test_a_late_start_goes_on_where_the_stream_was(start):
    for whole, late in zip(taken(start + 300), taken(300, start), strict=True):
        assert torch.equal(whole[start:], late)


def test_seeds_and_sources_have_streams_of_their_own():
    positions, uniform = taken(2 * BLOCK_STEPS, sizes=(50, 50))
    assert not torch.equal(positions[:, 0], positions[:, 1])
    assert not torch.equal(uniform[0], uniform[BLOCK_STEPS])
    assert not torch.equal(positions[:3], taken(3, seed=1, sizes=(50, 50))[0])
