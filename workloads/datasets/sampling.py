"""Which images train, validate and test. Nothing here decodes one.

The images are first cut into disjoint supplies for training, validation and testing, whatever N
and the target are. A sample is then a prefix of each supply.

Under `split: pool`, numeric sources get equal, disjoint parts of the images outside the test pool,
and the target validates on held-out images from outside it. Under `split: domainbed`, a target that
is also a source is tested on its holdout. A source that `leave_one_out` drops is scored on its
training images, or on its holdout if it is numeric and the split is `domainbed`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.trial import ParameterError
from workloads.datasets import orders
from workloads.datasets.collection import Collection, Library
from workloads.datasets.dataset import Domain, Indices
from workloads.datasets.selection import Selection, canonical_domain
from workloads.streams import stream

SOURCE_SHARDS = 9
"""Under `split: domainbed`, numeric sources share these. One more shard is the target's."""


@dataclass(frozen=True, eq=False)
class Images:
    """Some images as one domain shows them."""

    domain: Domain
    collection: Collection
    indices: Indices
    labels: Indices
    values: NDArray[np.float32]
    """What the dataset's `transform` gets for each image."""

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def ids(self) -> set[tuple[str, int]]:
        """Equal for two views of one image."""
        return {(self.collection.name, index) for index in self.indices.tolist()}

    @property
    def class_counts(self) -> Indices:
        """Images of each class, before any label noise."""
        classes = len(self.collection.groups)
        return np.bincount(self.collection.labels[self.indices], minlength=classes)


class _Supply(NamedTuple):
    train: Indices
    validation: Indices

    @property
    def total(self) -> int:
        return len(self.train) + len(self.validation)

    def without(self, used: list[Images]) -> _Supply:
        indices = np.concatenate([images.indices for images in used])
        return _Supply(*(images[~np.isin(images, indices)] for images in self))


def _joined(supplies: list[_Supply]) -> _Supply:
    return _Supply(*map(np.concatenate, zip(*supplies, strict=True)))


class Sample:
    """The images of one training run, and of any target that it is tested on."""

    def __init__(self, selection: Selection, data: Path, seed: int) -> None:
        self._selection = selection
        self._seed = seed
        self._library = Library(selection, data)
        self._numeric = self._library.dataset.quantity is not None
        self._sharded = self._numeric and selection.split == "domainbed"
        self._drawn = selection.draw(seed)
        self.classes = self._library.classes
        self.channels = self._library.dataset.channels
        self.size = self._library.size

        counts = self._counts()
        if self._sharded:
            taken = [self._take_from_shards(*source) for source in enumerate(counts)]
        else:
            taken = self._take_disjoint(counts)
        self.left_out: Images | None = None
        if selection.leave_out is not None:
            if self._sharded and not selection.holdout:
                raise ParameterError(
                    "holdout", "sources share images here, so leaving one out needs a holdout"
                )
            train, validation = taken.pop(selection.leave_out)
            self.left_out = validation if self._sharded else train
        self.train = tuple(train for train, _ in taken)
        self.validation = tuple(validation for _, validation in taken if len(validation))
        self.sources = tuple(images.domain for images in self.train)

    def target(self, domain: Domain, M: int | None = None) -> tuple[Images, Images | None]:
        """The images to test on, at most M of each class, and the target's validation images."""
        if M is not None and M < 1:
            raise ParameterError("M", f"M must be at least 1, not {M}")
        domain = canonical_domain(self._selection.dataset, domain, "target")
        collection = self._library.collection(domain, "target")
        test, validation = self._target_supply(domain, collection)
        if M is not None:
            test = test[orders.ranks(collection.labels[test]) < M]
        if not len(test):
            raise ParameterError("target", f'the target "{domain}" has no images to test on')
        if self._selection.split == "pool":
            # This holdout can dwarf the test images, and is evaluated as often as they are.
            validation = orders.proportional(validation, collection.labels)[: len(test)]
        tested, validated = self._show(domain, collection, test, validation)
        return tested, validated if len(validated) else None

    def _target_supply(self, domain: Domain, collection: Collection) -> tuple[Indices, Indices]:
        if self._sharded:
            return self._parts[SOURCE_SHARDS]
        if self._numeric:
            validation = np.concatenate([part.validation for part in self._parts])
        else:
            rest, validation = self._hold_out(self._outside_pool(collection), collection)
        if self._selection.split == "pool":
            shuffled = self._shuffled(collection)
            return shuffled[collection.in_pool[shuffled]], validation
        if domain not in self._drawn:
            return rest, validation
        if not self._selection.holdout:
            raise ParameterError(
                "target",
                f'the target "{domain}" is also a source, and split: domainbed keeps none of its '
                "images from training. Give a holdout, or use split: pool",
            )
        return validation, validation

    @cached_property
    def _parts(self) -> list[_Supply]:
        """Disjoint supplies: the shards, or else one for each source."""
        if not self._numeric:
            collections = map(self._library.collection, self._drawn)
            return [self._hold_out(self._outside_pool(each), each) for each in collections]
        shared = self._library.collection(self._drawn[0])
        count = SOURCE_SHARDS + 1 if self._sharded else len(self._drawn)
        hands = orders.deal(self._outside_pool(shared), shared.labels, count)
        return [self._hold_out(hand, shared) for hand in hands]

    def _counts(self) -> list[int]:
        """How many images each source gets, before the holdout."""
        N, per_domain, E = self._selection.N, self._selection.per_domain, len(self._drawn)
        least = 2 if self._selection.holdout else 1
        sizes = [part.total for part in self._parts]
        own = [sizes[i % SOURCE_SHARDS] for i in range(E)] if self._sharded else sizes
        room = [sum(sizes[:SOURCE_SHARDS])] * E if self._sharded else sizes
        for domain, size in zip(self._drawn, own, strict=True):
            if size < least:
                raise ParameterError(
                    "E" if self._numeric else "sources",
                    f'the source "{domain}" has {size} images to sample from, and needs {least}',
                )
        if N is not None:
            _check_amount("N", N, least * E, sum(room))
            return orders.shares(N, room)
        if per_domain is None:
            return own
        if isinstance(per_domain, int):
            _check_amount("per_domain", per_domain, least, min(room))
            return [per_domain] * E
        counts = [self._selection.images_of(domain) or 0 for domain in self._drawn]
        if self._numeric and not self._sharded:
            _check_amount("per_domain", sum(counts), 1, sum(sizes), "the sum of per_domain")
            room = counts
        for domain, count, most in zip(self._drawn, counts, room, strict=True):
            if count:
                _check_amount("per_domain", count, least, most, f'per_domain for "{domain}"')
        return counts

    def _take_from_shards(self, position: int, count: int) -> tuple[Images, Images]:
        """A source begins with its own shard, which it may share, and goes on with the others."""
        lap, shard = divmod(position, SOURCE_SHARDS)
        supplies = [self._parts[shard]]
        if count > supplies[0].total:
            supplies.append(_joined(self._parts[:shard] + self._parts[shard + 1 : SOURCE_SHARDS]))
        return self._take(position, count, supplies, start=orders.spread(lap))

    def _take_disjoint(self, counts: list[int]) -> list[tuple[Images, Images]]:
        """A source that needs more than its own part comes last, and also gets what is left."""
        taken = {
            position: self._take(position, count, [part])
            for position, (count, part) in enumerate(zip(counts, self._parts, strict=True))
            if count <= part.total
        }
        for position, count in enumerate(counts):
            if position not in taken:
                own_first = _joined(self._parts[position:] + self._parts[:position])
                used = [images for pair in taken.values() for images in pair]
                taken[position] = self._take(position, count, [own_first.without(used)])
        return [taken[position] for position in range(len(counts))]

    def _take(
        self, position: int, count: int, supplies: list[_Supply], start: float = 0
    ) -> tuple[Images, Images]:
        """A source's training and validation images. Each supply is used up before the next."""
        domain = self._drawn[position]
        collection = self._library.collection(domain)
        # Sources begin at different classes, and the holdout goes round the other way, so that the
        # classes that get an odd image more are not the same ones every time.
        classes = len(self.classes)
        first = int(orders.spread(position) * classes)
        turns = (stream(self._seed, "classes").permutation(classes) - first) % classes
        labels = collection.labels
        train, validation = (
            np.concatenate([orders.balanced(images, labels, order, start) for images in side])
            for side, order in zip(zip(*supplies, strict=True), (turns, -turns), strict=True)
        )
        held = orders.held_out(count, self._selection.holdout)
        held = min(max(held, count - len(train)), len(validation))
        return self._show(domain, collection, train[: count - held], validation[:held])

    def _show(
        self, domain: Domain, collection: Collection, first: Indices, second: Indices
    ) -> tuple[Images, Images]:
        labels, values = collection.labels, np.zeros(len(collection), np.float32)
        if not isinstance(domain, str):
            rng = stream(self._seed, "labels", domain)
            labels, values = collection.dataset.annotate(domain, labels, rng)
        return (
            Images(domain, collection, first, labels[first], values[first]),
            Images(domain, collection, second, labels[second], values[second]),
        )

    def _hold_out(self, images: Indices, collection: Collection) -> _Supply:
        ordered = orders.proportional(images, collection.labels)
        held = orders.held_out(len(images), self._selection.holdout)
        return _Supply(ordered[held:], ordered[:held])

    def _outside_pool(self, collection: Collection) -> Indices:
        shuffled = self._shuffled(collection)
        if self._selection.split == "domainbed":
            return shuffled
        return shuffled[~collection.in_pool[shuffled]]

    def _shuffled(self, collection: Collection) -> Indices:
        return stream(self._seed, "split", collection.name).permutation(len(collection))


def _check_amount(name: str, amount: int, least: int, most: int, what: str = "") -> None:
    stated = f"{what or name} is {amount}"
    if amount > most:
        raise ParameterError(
            name, f"{stated}, more than the sources have; the largest possible is {most}"
        )
    if amount < least:
        raise ParameterError(
            name,
            f"{stated}, too few for each source to train on an image and, with a "
            f"holdout, validate on one; the smallest possible is {least}",
        )
