"""The images behind a domain, numbered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.trial import stream_seed
from workloads.datasets.dataset import Dataset, Domain, Indices
from workloads.datasets.registry import find
from workloads.datasets.selection import Selection
from workloads.datasets.storage.groups import Group
from workloads.names import unknown


@dataclass(frozen=True, eq=False)
class Collection:
    """One named domain's images, or those that all numeric domains share, class after class."""

    name: str
    dataset: Dataset
    size: int
    groups: Sequence[Group]

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def labels(self) -> Indices:
        return np.repeat(np.arange(len(self.groups)), [len(group) for group in self.groups])

    @cached_property
    def in_pool(self) -> NDArray[np.bool_]:
        """Which images are in the fixed test pool."""
        flags = [_fifth(len(g)) if g.test is None else np.array(g.test, bool) for g in self.groups]
        if [len(each) for each in flags] != [len(group) for group in self.groups]:
            raise ValueError("a dataset's `test` must have one flag for each image")
        return np.concatenate(flags)

    @property
    def digests(self) -> tuple[str, ...]:
        return tuple(group.digest if len(group) else "" for group in self.groups)


class Library:
    """A dataset's collections, with the chosen classes and size. Each is listed when first used."""

    def __init__(self, selection: Selection, data: Path) -> None:
        self.dataset = find(selection.dataset)
        self.size = selection.size or self.dataset.size
        self._name = selection.dataset
        self._data = data
        pooled = selection.split == "pool"
        self._images = self.dataset.images if pooled else self.dataset.images_without_pool
        self._collections: dict[str, Collection] = {}
        known = self.dataset.classes(data)
        for name in selection.classes or ():
            if name not in known:
                raise unknown("classes", f"{self._name} class", name, known)
        self.classes = tuple(name for name in known if name in (selection.classes or known))
        if len(self.classes) < 2:
            raise ValueError(f"{self._name} has images of fewer than two classes in {data}")

    def collection(self, domain: Domain, parameter: str = "sources") -> Collection:
        name = "" if self.dataset.quantity else str(domain)
        if name not in self._collections:
            if not self.dataset.quantity and name not in self._domains:
                raise unknown(parameter, f"{self._name} domain", name, self._domains)
            groups = [self._images(self._data, name, each) for each in self.classes]
            if not all(isinstance(group, Group) for group in groups):
                raise ValueError(f"{self._name}: `images` must return Files or Arrays")
            self._collections[name] = Collection(name, self.dataset, self.size, groups)
        return self._collections[name]

    @cached_property
    def _domains(self) -> Sequence[str]:
        return self.dataset.domain_names(self._data)


@lru_cache(maxsize=4096)
def _fifth(count: int) -> NDArray[np.bool_]:
    """By position, and from no generator, so that no file name or numpy release moves the pool."""
    order = np.argsort([stream_seed(0, "pool", position) for position in range(count)])
    return np.isin(np.arange(count), order[: round(count / 5)])
