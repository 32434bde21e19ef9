"""Orders of images whose every prefix is a good sample, so that samples nest.

Each function takes image indices that are already shuffled, and `labels` for all images.
"""

from collections.abc import Sequence

import numpy as np

from workloads.datasets.dataset import Indices


def ranks(labels: Indices) -> Indices:
    """For each entry, how many before it are of its class."""
    order = np.argsort(labels, kind="stable")
    ordered = labels[order]
    result = np.empty_like(order)
    result[order] = np.arange(len(labels)) - np.searchsorted(ordered, ordered)
    return result


def proportional(images: Indices, labels: Indices) -> Indices:
    """Every prefix has the classes in the proportions of the whole."""
    own = labels[images]
    return images[np.lexsort((own, (ranks(own) + 0.5) / np.bincount(own)[own]))]


def balanced(images: Indices, labels: Indices, turns: Indices, start: float = 0) -> Indices:
    """One image of each class in the order of `turns`, round after round, until all run out.

    Each class begins at the share `start` of its images.
    """
    own = labels[images]
    counts = np.bincount(own)[own]
    rounds = (ranks(own) - (start * counts).astype(np.int64)) % counts
    return images[np.argsort(rounds * len(turns) + turns[own])]


def deal(images: Indices, labels: Indices, hands: int) -> list[Indices]:
    """Disjoint parts that differ by at most one image, in size and in each class."""
    by_class = images[np.argsort(labels[images], kind="stable")]
    return [by_class[hand::hands] for hand in range(hands)]


def shares(total: int, capacities: Sequence[int]) -> list[int]:
    """`total` dealt one at a time, in order, to those that still have room."""
    room = np.array(capacities)
    taken = np.zeros_like(room)
    while left := total - taken.sum():
        unfilled = np.flatnonzero(taken < room)
        rounds = min(left // len(unfilled), (room - taken)[unfilled].min())
        if rounds:
            taken[unfilled] += rounds
        else:
            taken[unfilled[:left]] += 1
    return [int(share) for share in taken]


def held_out(count: int, holdout: float) -> int:
    """How many of `count` images validate: the nearest number that leaves neither side empty."""
    if not holdout or count < 2:
        return 0
    return min(count - 1, max(1, int(count * holdout + 0.5)))


def spread(position: int) -> float:
    """0, 1/2, 1/4, 3/4, 1/8, …: starting points that are far apart, however many are used."""
    return int(f"{position:b}"[::-1], 2) / (1 << position.bit_length())
