"""Reports all of a cell's mistakes at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from orchestrator.trial import ParameterError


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
