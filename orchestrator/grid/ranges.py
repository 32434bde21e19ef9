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

    def __post_init__(self) -> None:
        if not all(end.is_finite() for end in (self.start, self.stop, self.step)):
            raise ValueError("a range needs finite numbers")
        if self.geometric and (self.start * self.stop <= 0 or self.step <= 0):
            raise ValueError("with times, from and to need one sign, and none of the three is 0")
        if self.step == int(self.geometric) or self._steps() < 0:
            key = "times" if self.geometric else "step"
            raise ValueError(f"{key} {self.step} never leads from {self.start} to {self.stop}")

    def _steps(self) -> Decimal:
        if self.geometric:
            return (self.stop / self.start).ln() / self.step.ln()
        return (self.stop - self.start) / self.step

    @property
    def size(self) -> int:
        return int(self._steps() + _SLACK) + 1

    def __iter__(self) -> Iterator[int | float]:
        for index in range(self.size):
            if self.geometric:
                value = self.start * self.step**index
            else:
                value = self.start + self.step * index
            # Rounding turns 9.999999999999998, made by an irrational ratio, into 10.
            yield int(value) if value == int(value) else float(f"{float(value):.15g}")
