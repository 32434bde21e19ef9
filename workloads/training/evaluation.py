"""Scores a model on what the selection rules and the report read, and on nothing else."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from workloads.algorithms import Algorithm
from workloads.datasets import Images, Sample
from workloads.datasets.tensors import Loader
from workloads.speed.compiling import CompiledEncoder


class Evaluation:
    def __init__(
        self,
        algorithm: Algorithm,
        sample: Sample,
        cells: Sequence[Mapping[str, Any]],
        chunk: int,
        *,
        compiles: bool = False,
    ) -> None:
        self._encode = CompiledEncoder(algorithm, chunk) if compiles else algorithm.encode
        self._algorithm = algorithm
        self._sample = sample
        self.chunk = chunk
        self._loaders: dict[tuple[Images, ...], Loader] = {}
        self._targets = [
            None if cell.get("target") is None else sample.target(cell["target"], cell.get("M"))
            for cell in cells
        ]

    def of_sources(self) -> dict[str, float]:
        """The metrics that hold for all cells."""
        if self._sample.left_out is not None:
            return {"left_out_accuracy": self._accuracy(self._sample.left_out)}
        if self._sample.validation:
            return {"source_val_accuracy": self._accuracy(*self._sample.validation)}
        return {}

    def of_targets(self) -> list[dict[str, float]]:
        """Each cell's own metrics. A cell's images pass alone, so its company changes no bit."""
        return [self._of_target(*target) if target else {} for target in self._targets]

    def _of_target(self, test: Images, validation: Images | None) -> dict[str, float]:
        accuracy = self._accuracy(test)
        metrics = {"error": 1 - accuracy, "accuracy": accuracy, "tested": float(len(test))}
        if validation is not None:
            metrics["target_val_accuracy"] = self._accuracy(validation)
        return metrics

    def _accuracy(self, *domains: Images) -> float:
        """The mean of the domains' accuracies. NaN if the model has diverged."""
        if domains not in self._loaders:
            self._loaders[domains] = Loader(domains, self._algorithm.head.weight.device)
        loader = self._loaders[domains]
        with evaluating(self._algorithm):
            hits = [self._hits(images, labels) for images, labels in loader.chunks(self.chunk)]
        by_domain = torch.cat(hits).cpu().double().split(loader.sizes)
        return torch.stack([domain.mean() for domain in by_domain]).mean().item()

    def _hits(self, images: Tensor, labels: Tensor) -> Tensor:
        logits = self._algorithm.head(self._encode(images))
        # The argmax of NaN is class 0, which would pass for a model that guesses.
        return torch.where(logits.isfinite().all(1), logits.argmax(1) == labels, torch.nan)


@contextmanager
def evaluating(algorithm: Algorithm) -> Iterator[None]:
    algorithm.eval()
    with torch.no_grad():
        yield
    algorithm.train()
