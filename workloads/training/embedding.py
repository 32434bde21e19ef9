"""A t-SNE of the training images' features, and of those that a selecting algorithm keeps."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from orchestrator.trial import stream_seed
from workloads.algorithms import Algorithm
from workloads.datasets.tensors import Loader
from workloads.training.evaluation import evaluating

POINTS = 300
FEWEST_POINTS = 4
PERPLEXITY = 30


def selection_points(algorithm: Algorithm, train: Loader, chunk: int) -> dict[str, list[Any]]:
    """The columns for `Trial.points`. Empty where there is no selection to draw."""
    each = min(*train.sizes, max(POINTS // len(train.sizes), 1))
    if type(algorithm).kept is Algorithm.kept or each * len(train.sizes) < FEWEST_POINTS:
        return {}
    [(images, _)] = train.batches([np.tile(np.arange(each), (len(train.sizes), 1))])
    with evaluating(algorithm):
        features = torch.cat([algorithm.encode(part) for part in images.split(chunk)])
        kept = algorithm.kept(features)
    if kept is None or not 0 < features.var(0).sum() < torch.inf:
        return {}

    # Importing scikit-learn takes a second, which the other algorithms should not pay.
    from sklearn.manifold import TSNE

    plane = TSNE(
        perplexity=min(PERPLEXITY, (len(features) - 1) / 3),
        random_state=stream_seed(algorithm.setup.seed, "t-SNE") % 2**32,
    ).fit_transform(features.cpu().numpy())
    x, y = plane[[*range(len(plane)), *kept.tolist()]].T.tolist()
    return {"x": x, "y": y, "group": ["all"] * len(plane) + ["kept"] * len(kept)}
