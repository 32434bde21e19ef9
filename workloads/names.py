"""Names that a grid gives: built-in ones, near misses, and `file.py:Name` for a user's own."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from typing import Any

from orchestrator.trial import ParameterError, import_reference


def folded(name: str) -> str:
    """Built-in names ignore case. Those of files and folders do not."""
    return name if ":" in name else name.lower()


def load(parameter: str, reference: str) -> Any:
    """What `file.py:Name` or `module:Name` stands for."""
    try:
        return import_reference(reference)
    except (ImportError, AttributeError, SyntaxError) as error:
        message = f'cannot load {parameter} "{reference}": {error}'
        raise ParameterError(parameter, message) from error


def as_number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def unknown(parameter: str, what: str, given: str, choices: Sequence[str]) -> ParameterError:
    """The error for a name that is none of `choices`."""
    spelt = {choice.casefold(): choice for choice in choices}
    word, amount = given.casefold(), as_number(given)
    begun = [choice for choice in spelt if word and choice.startswith(word)]
    nearest = difflib.get_close_matches(word, begun or spelt, n=1, cutoff=0 if begun else 0.6)
    hint = f'; did you mean "{spelt[nearest[0]]}"?' if nearest else "."
    if amount is not None and (same := [c for c in choices if as_number(c) == amount]):
        hint = f'; did you mean "{same[0]}"? In quotes, a name keeps all its digits.'
    listed = ", ".join(choices[:20]) + (f" and {len(choices) - 20} more" if choices[20:] else "")
    return ParameterError(parameter, f'unknown {what} "{given}"{hint} Choices: {listed}')
