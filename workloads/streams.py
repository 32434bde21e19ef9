"""Random streams. Each depends on the seed and its purpose, and on nothing else."""

import numpy as np

from orchestrator.trial import stream_seed


def stream(seed: int, *purpose: object) -> np.random.Generator:
    return np.random.default_rng(stream_seed(seed, *purpose))
