"""The baseline: ERM as it is usually written, with a DataLoader for each domain.

It has the same images, model, optimizer and evaluations as `classify`. Its images are transformed
before the clock starts, so it pays only for loading them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

from workloads.datasets import Images, Sample, Selection
from workloads.datasets.tensors import Loader
from workloads.training.network import build_model
from workloads.training.recipe import Recipe

EVALUATION_BATCH = 512


def prepare(params: Mapping[str, Any], device: str) -> Callable[[int], None]:
    """From resolved parameters, a function that runs one trial of so many steps."""
    sample = Sample(Selection.of(params), Path(), seed=0)
    target = [images for images in sample.target(params["target"], params.get("M")) if images]
    sources = [_on_host(images) for images in sample.train]
    scored = [_on_host(images) for images in (*sample.validation, *target)]
    shape = (sample.channels, sample.size, sample.size)

    def trial(steps: int) -> None:
        recipe = Recipe.of({**params, "steps": steps, "head_only": 0}, list(map(len, sources)))
        model = build_model(params["model"], shape, len(sample.classes)).to(device)
        optimizer = recipe.make_optimizer(list(model.parameters()), fused=False)
        loaders = [_endless(source, recipe.batch) for source in sources]
        for done in range(steps):
            optimizer.param_groups[0]["lr"] = recipe.lr_after(done)
            x, y = (torch.cat(part).to(device) for part in zip(*map(next, loaders), strict=True))
            loss = cross_entropy(model(x), y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            loss.item()
            if recipe.evaluates_after(done + 1):
                model.eval()
                for images in scored:
                    _accuracy(model, images, device)
                model.train()

    return trial


def _on_host(images: Images) -> TensorDataset:
    return TensorDataset(*next(Loader([images], "cpu").chunks(len(images))))


def _endless(images: TensorDataset, batch: int) -> Iterator[list[Tensor]]:
    loader = DataLoader(images, batch, shuffle=True, drop_last=True)
    while True:
        yield from loader


@torch.no_grad()
def _accuracy(model: nn.Module, images: TensorDataset, device: str) -> float:
    batches = DataLoader(images, EVALUATION_BATCH)
    hits = sum(int((model(x.to(device)).argmax(1) == y.to(device)).sum()) for x, y in batches)
    return hits / len(images)
