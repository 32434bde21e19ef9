"""How often each kind of interval, from a pool of 100 real images, holds the error on all 10,000.

python benchmarks/mnist_coverage.py DATA    (with DATA/MNIST/raw)
"""

from __future__ import annotations

import gzip
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from orchestrator.analysis.stats.intervals import interval
from orchestrator.analysis.stats.samples import Floats, Sample
from orchestrator.trial import Examples

SEEDS, POOLS, POOL_SIZE = 10, 2000, 100
TRAINING_IMAGES, STEPS, BATCH = 2000, 400, 64


def read_split(data: Path, name: str) -> tuple[Tensor, Tensor]:
    def read(kind: str, header: int) -> Tensor:
        content = gzip.decompress((data / "MNIST/raw" / f"{name}-{kind}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(content[header:]), dtype=torch.uint8)

    return read("images-idx3", 16).reshape(-1, 784), read("labels-idx1", 8).long()


def mistakes(seed: int, train: tuple[Tensor, Tensor], test: tuple[Tensor, Tensor]) -> Floats:
    """1 for each test image that this seed's model gets wrong."""
    torch.manual_seed(seed)
    own = torch.randperm(len(train[1]))[:TRAINING_IMAGES]
    model = nn.Sequential(nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for _ in range(STEPS):
        batch = own[torch.randint(len(own), (BATCH,))]
        optimizer.zero_grad()
        torch.autograd.backward(
            nn.functional.cross_entropy(model(train[0][batch] / 255), train[1][batch])
        )
        optimizer.step()
    with torch.no_grad():
        return np.asarray(model(test[0] / 255).argmax(1) != test[1], dtype=float)


def main(data: Path) -> None:
    torch.set_num_threads(1)
    train, test = read_split(data, "train"), read_split(data, "t10k")
    wrong = np.array([mistakes(seed, train, test) for seed in range(SEEDS)])
    truth, random = wrong.mean(), np.random.default_rng(0)
    pools = [random.choice(wrong.shape[1], POOL_SIZE, replace=False) for _ in range(POOLS)]

    def with_ids(seed: Floats, pool: np.ndarray, count: int) -> Examples:
        tested = random.permutation(pool)[:count]
        return Examples(seed[tested], ids=tested)

    def with_parts(log: Callable[[Floats, np.ndarray], Examples]) -> Sample:
        errors = [[log(seed, pool) for seed in wrong] for pool in pools]
        return Sample.of(np.array(errors), np.array([[e.parts for e in pool] for pool in errors]))

    samples = {
        "Seeds": Sample.of(np.array([wrong[:, pool].mean(axis=1) for pool in pools])),
        "In one order": with_parts(lambda seed, pool: Examples(seed[pool])),
        "Shuffled, with ids": with_parts(partial(with_ids, count=POOL_SIZE)),
        "A random half, with ids": with_parts(partial(with_ids, count=POOL_SIZE // 2)),
    }
    print(f"The mean error of {SEEDS} seeds on all test images is {truth:.1%}.")
    for kind, sample in samples.items():
        found = interval(sample)
        held = np.mean((found.low <= truth) & (truth <= found.high))
        print(f"{kind}: held in {held:.1%} of {POOLS:,} pools, at ± {found.half.mean():.1%}.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
