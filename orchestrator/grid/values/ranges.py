"""An axis written as {from, to, step} or {from, to, times}."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

# A ratio such as 3.1622776601683795 must still reach the end that it was computed for.
_SLACK = Decimal("1e-9")


@dataclass(frozen=True)
class Range:
    """Decimal arithmetic, so that steps of 0.1 hit 0.3."""

    start: Decimal
    stop: Decimal
    step: Decimal
    geometric: bool = False
    floats: bool = False
    """One of the three was written as a float."""

    def __post_init__(self) -> None:
        if not all(end.is_finite() for end in (self.start, self.stop, self.step)):
            raise ValueError("a range needs finite numbers")
        if self.geometric and (self.start * self.stop <= 0 or self.step <= 0):
            raise ValueError(
                "`times` must be above 0, with `from` and `to` both above 0 or both below"
            )
        if self.step == (1 if self.geometric else 0) or self._steps() < 0:
            key = "times" if self.geometric else "step"
            raise ValueError(f"{key} {self.step} never leads from {self.start} to {self.stop}")

    def _steps(self) -> Decimal:
        if self.geometric:
            return (self.stop / self.start).ln() / self.step.ln()
        return (self.stop - self.start) / self.step

    @property
    def size(self) -> int:
        return int(self._steps() + _SLACK) + 1

    @property
    def falls_short(self) -> bool:
        return self._steps() - (self.size - 1) > _SLACK

    @property
    def last(self) -> int | float:
        return self.at(self.size - 1)

    def at(self, index: int) -> int | float:
        value = self.start * self.step**index if self.geometric else self.start + self.step * index
        # Rounding turns 9.999999999999998, made by an irrational ratio, into 10.
        return int(value) if value == int(value) else float(f"{float(value):.15g}")

    def __iter__(self) -> Iterator[int | float]:
        return map(self.at, range(self.size))
