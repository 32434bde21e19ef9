from collections import OrderedDict
from functools import partial

import pytest
import torch
from torch import nn

from workloads.algorithms import ALGORITHMS, Setup


@pytest.fixture
def make_algorithm():
    """Builds an algorithm on a small model: 6 inputs, 3 classes, 4 domains."""

    def make(kind, *, layer=nn.Identity, to=torch.float64, hyper=None, **setup):
        torch.manual_seed(0)
        features = nn.Sequential(nn.Linear(6, 8), layer(), nn.Tanh(), nn.Linear(8, 8))
        model = nn.Sequential(OrderedDict(features=features, head=nn.Linear(8, 3))).to(to)
        adam = partial(torch.optim.Adam, lr=0.01)
        setup = {"optimizer": adam, "domains": 4, "classes": 3, "steps_per_epoch": 2, **setup}
        return ALGORITHMS.get(kind, kind)(Setup(model, **setup), **(hyper or {}))

    return make


@pytest.fixture
def batches():
    """Eight steps of x [4, 10, 6] and y [4, 10]."""
    generator = torch.Generator().manual_seed(1)
    x = torch.randn(8, 4, 10, 6, generator=generator, dtype=torch.float64)
    return list(zip(x, torch.randint(3, (8, 4, 10), generator=generator), strict=True))
