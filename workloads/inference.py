"""A model that `classify` kept, ready to use."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from workloads.algorithms import Algorithm
from workloads.datasets.storage.decoding import decode
from workloads.kept import Kept
from workloads.training.assembly import bare_algorithm


class TrainedModel(nn.Module):
    """From images [n, C, size, size] in [0, 1] to logits. It normalises them itself."""

    def __init__(self, algorithm: Algorithm, kept: Kept, step: int) -> None:
        super().__init__()
        self.algorithm = algorithm
        self.classes = kept["classes"]
        self.step = step
        self.size: int = kept["params"]["size"]
        self._channels = kept["channels"]

    def forward(self, images: Tensor) -> Tensor:
        return self.algorithm.logits(images)

    def classify(self, files: Sequence[str | Path], batch: int = 64) -> list[str]:
        """The class of each image file, scaled as in training."""
        labels: list[int] = []
        for start in range(0, len(files), batch):
            pixels = [decode(file, self.size, self._channels) for file in files[start:][:batch]]
            images = torch.from_numpy(np.stack(pixels)).to(self.algorithm.head.weight) / 255
            with torch.no_grad():
                labels += self(images).argmax(1).tolist()
        return [self.classes[label] for label in labels]


def load_model(
    file: str | Path, select: str | None = None, *, target: Any = None, device: str = "cpu"
) -> TrainedModel:
    """Loads a file of the store's `models/`. It is a pickle, so load only what you trust.

    `select` is a rule: by default `source_val`, or `last` without a holdout. `oracle_step` needs
    the `target`, if the trial had several.
    """
    with Path(file).open("rb") as stream:
        kept: Kept = pickle.load(stream)
    if not (isinstance(kept, dict) and {"params", "selected"} <= kept.keys()):
        raise ValueError(
            f"{file} does not describe its network: it is not from classify, or from an older "
            "version. Train it again with --rerun all"
        )
    last = kept["selected"][0][2]
    rules = list(dict.fromkeys(rule for rule, _, _ in kept["selected"]))
    select = select or ("source_val" if "source_val" in rules else "last")
    if select not in rules:
        raise ValueError(f'this trial cannot select by "{select}"; it has {", ".join(rules)}')
    choices = {read: step for rule, read, step in kept["selected"] if rule == select}
    steps = {step for read, step in choices.items() if None in (read, target) or read == target}
    if len(steps) != 1:
        raise ValueError(f"{select} depends on the target; give target= one of {list(choices)}")
    step = steps.pop()
    models = kept["earlier"] | {last: kept["weights"]}
    if step not in models:
        raise ValueError(
            f'{select} selects step {step}, whose model was not kept. Use select="last", or '
            "train again with keep_models: selected and --rerun all"
        )
    shape = (kept["channels"], kept["params"]["size"], kept["params"]["size"])
    algorithm = bare_algorithm(kept["params"], shape, len(kept["classes"]), kept["domains"], device)
    algorithm.load_model(models[step])
    return TrainedModel(algorithm, kept, step).eval()
