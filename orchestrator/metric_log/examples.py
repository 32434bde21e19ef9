"""A metric that is a mean over test examples."""

from __future__ import annotations

import functools
import hashlib
import numbers
import random
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

TEST_PARTS = 20
"""Into which a test set is divided."""


class Examples(float):
    """The mean of one number for each test example, such as 1 where a prediction is correct.

    Give the examples in the same order in every trial, or name each with a whole number or a text
    in `ids`. Intervals then allow for the test set as well as the seeds. It is a float, and
    `1 - accuracy` and `100 * accuracy` are `Examples` too.
    """

    parts: tuple[float, ...]
    """The mean over each part of the test set. An example's part depends on its id alone, or
    without ids on its position and the count of examples."""

    def __new__(cls, values: Iterable[Any], ids: Iterable[int | str] | None = None) -> Examples:
        scores = _scores(values)
        mean = sum(scores) / len(scores)
        if ids is not None:
            return restored(mean, _parts_by_id(scores, ids, mean))
        parts = ([scores[index] for index in part] for part in _partition(len(scores)))
        return restored(mean, [sum(part) / len(part) for part in parts])

    def __reduce__(self) -> tuple[Any, ...]:
        return restored, (float(self), self.parts)

    def __rsub__(self, other: float) -> float:
        return self._with_constant(float.__rsub__, other)

    def __mul__(self, other: float) -> float:
        return self._with_constant(float.__mul__, other)

    __rmul__ = __mul__

    def _with_constant(self, operation: Callable[[float, float], float], other: float) -> float:
        if type(other) not in (int, float):
            return operation(self, other)
        return restored(operation(self, other), [operation(part, other) for part in self.parts])


def restored(mean: float, parts: Iterable[float]) -> Examples:
    examples = float.__new__(Examples, mean)
    examples.parts = tuple(parts)
    return examples


def _scores(values: Any) -> list[float]:
    """Takes a list, or an array or tensor of one dimension."""
    listed = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(listed, str | Mapping | Set) or not isinstance(listed, Iterable):
        raise TypeError(
            "Examples takes one number for each test example, in a fixed order, "
            f"and not a single {type(listed).__name__}"
        )
    scores = []
    for index, value in enumerate(listed):
        if type(value) is not float and getattr(value, "shape", None) == ():
            value = value.item()
        if type(value) is not float and not isinstance(value, numbers.Real):
            raise TypeError(
                f"Examples takes one number for each test example, but example {index} is "
                f"{'None' if value is None else 'a ' + type(value).__name__}"
            )
        scores.append(float(value))
    if not scores:
        raise TypeError("Examples takes one number for each test example, but got none")
    return scores


def _parts_by_id(scores: list[float], ids: Any, mean: float) -> list[float]:
    """These parts differ in size, so each one's distance from the mean is weighted by its size."""
    names = ids.tolist() if hasattr(ids, "tolist") else list(ids)
    if len(names) != len(scores):
        raise TypeError(f"Examples got {len(scores)} examples, but {len(names)} ids")
    parts = [mean] * TEST_PARTS
    for name, score in zip(names, scores, strict=True):
        if not isinstance(name, numbers.Integral | str):
            raise TypeError(f"Examples takes whole numbers or texts as ids, and not {name!r}")
        # Stored parts depend on this hash.
        digest = hashlib.blake2b(str(name).encode(), digest_size=8).digest()
        parts[int.from_bytes(digest, "big") % TEST_PARTS] += (
            (score - mean) * TEST_PARTS / len(scores)
        )
    return parts


@functools.lru_cache(maxsize=8)
def _partition(count: int) -> list[list[int]]:
    """Shuffled, since a test set may be sorted by class or length. Stored parts depend on it."""
    # Of the generator's methods, only `random` is promised to stay the same in every Python.
    # A common seed such as 0 may have made the examples too, and would sort them by difficulty.
    draw = random.Random("parts of a test set").random
    order = sorted(range(count), key=lambda _: draw())
    return [order[start::TEST_PARTS] for start in range(min(count, TEST_PARTS))]
