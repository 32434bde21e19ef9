"""The JSON values that cells hold."""

from __future__ import annotations

import enum
import numbers
import unicodedata
from collections import abc
from pathlib import PurePath
from typing import Any

from orchestrator.grid.values.annotated import field_values, is_record

LARGEST_EXACT = 2**53
"""Up to here a float holds every whole number."""


def plain(value: Any, floats: bool = False) -> Any:
    """The canonical JSON value. Ids are hashes of it, so it must never change.

    A whole float becomes an int, unless `floats` is set.
    """
    if isinstance(value, enum.Enum):
        return plain(value.value if isinstance(value.value, str) else value.name)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str | PurePath):
        text = value.as_posix() if isinstance(value, PurePath) else str(value)
        return unicodedata.normalize("NFC", text)
    if isinstance(value, int | numbers.Integral):
        return int(value)
    if isinstance(value, float | numbers.Real):
        real = float(value) + 0.0  # Turns -0.0 into 0.0.
        return (
            int(real) if not floats and real.is_integer() and abs(real) <= LARGEST_EXACT else real
        )
    if isinstance(value, list | tuple | range):
        return [plain(item, floats) for item in value]
    if isinstance(value, abc.Set):
        items = (plain(item, floats) for item in value)
        return sorted(items, key=lambda item: (type(item).__name__, repr(item)))
    if isinstance(value, abc.Mapping):
        return {str(plain(key)): plain(item, floats) for key, item in value.items()}
    if is_record(type(value)):
        return plain(field_values(value))
    if type(value).__module__ in ("datetime", "decimal", "uuid"):
        return str(value)
    raise ValueError(f"a {type(value).__name__} cannot be stored; use numbers, text or lists")


def scalars(value: Any) -> abc.Iterator[Any]:
    """The numbers and texts in a stored value."""
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from scalars(item)
    else:
        yield value
