"""Scores a model on what the selection rules and the report read, and on nothing else."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from orchestrator.trial import Examples, ParameterError, Trial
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

    def record_targets(self, trial: Trial, step: int) -> None:
        """Each cell's own metrics. A cell's images pass alone, so its company changes no bit."""
        for cell, target in zip(trial.cells, self._targets, strict=True):
            trial.record(self._of_target(*target) if target else {}, step, cell)

    def validation_loss(self, model: Callable[[Tensor], Tensor] | None = None) -> float:
        """The mean over the sources of the cross-entropy on their holdouts."""
        if not self._sample.validation:
            raise ParameterError("holdout", "a validation loss needs a holdout, such as 0.2")
        logits = model or self._logits
        return self._mean(
            self._sample.validation, lambda x, y: cross_entropy(logits(x), y, reduction="none")
        )

    def _of_target(self, test: Images, validation: Images | None) -> dict[str, float]:
        accuracy = Examples(self._scores((test,), self._hits)[0], ids=test.indices)
        metrics = {"error": 1 - accuracy, "accuracy": accuracy, "tested": float(len(test))}
        if validation is not None:
            metrics["target_val_accuracy"] = self._accuracy(validation)
        return metrics

    def _accuracy(self, *domains: Images) -> float:
        """The mean of the domains' accuracies. NaN if the model has diverged."""
        return self._mean(domains, self._hits)

    def _mean(
        self, domains: tuple[Images, ...], score: Callable[[Tensor, Tensor], Tensor]
    ) -> float:
        return torch.stack([each.mean() for each in self._scores(domains, score)]).mean().item()

    def _scores(
        self, domains: tuple[Images, ...], score: Callable[[Tensor, Tensor], Tensor]
    ) -> Sequence[Tensor]:
        """Of each image, by domain."""
        if domains not in self._loaders:
            self._loaders[domains] = Loader(domains, self._algorithm.head.weight.device)
        loader = self._loaders[domains]
        with evaluating(self._algorithm):
            scores = [score(images, labels) for images, labels in loader.chunks(self.chunk)]
        by_domain: Sequence[Tensor] = torch.cat(scores).cpu().double().split(loader.sizes)
        return by_domain

    def _logits(self, images: Tensor) -> Tensor:
        if self._algorithm.evaluated is not None:
            return self._algorithm.logits(images)
        logits: Tensor = self._algorithm.head(self._encode(images))
        return logits

    def _hits(self, images: Tensor, labels: Tensor) -> Tensor:
        logits = self._logits(images)
        # The argmax of NaN is class 0, which would pass for a model that guesses.
        return torch.where(logits.isfinite().all(1), logits.argmax(1) == labels, torch.nan)


@contextmanager
def evaluating(algorithm: Algorithm) -> Iterator[None]:
    algorithm.eval()
    with torch.no_grad():
        yield
    algorithm.train()
