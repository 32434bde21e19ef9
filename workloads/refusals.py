"""Reports all of a cell's mistakes at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from orchestrator.trial import ParameterError

Limits = Mapping[str, tuple[float, float]]
"""The lowest and the highest value of some parameters. Infinity itself is never allowed."""


def beyond(limits: Limits, params: Mapping[str, Any]) -> Iterator[ParameterError]:
    """An error for each parameter that is given and lies outside its limits."""
    for name, (low, high) in limits.items():
        value = params.get(name)
        if value is None or (low <= value <= high and abs(value) != math.inf):
            continue
        if high < math.inf:
            allowed = f"from {low:,} to {high:,}"
        else:
            allowed = f"at least {low:,}" if value < low else "a finite number"
        yield ParameterError(name, f"{name} must be {allowed}, not {value}")


def refusals(*checks: Callable[[], object]) -> list[ParameterError]:
    """What each of some independent checks raises."""
    found: list[ParameterError] = []
    for check in checks:
        try:
            check()
        except* ParameterError as group:
            found += (error for error in group.exceptions if isinstance(error, ParameterError))
    return found


def refuse(errors: Iterable[ParameterError]) -> None:
    """Raises the first error about each parameter, if there are any: several as a group."""
    first: dict[str, ParameterError] = {}
    for error in errors:
        first.setdefault(error.name, error)
    if found := list(first.values()):
        raise ExceptionGroup("the cell has mistakes", found) if found[1:] else found[0] from None
