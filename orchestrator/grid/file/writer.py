"""Writes Python values as the text of a grid file or of a flag."""

from __future__ import annotations

import json
import math
from collections.abc import KeysView, Mapping, ValuesView
from typing import Any

from orchestrator.description import FROM_PYTHON
from orchestrator.errors import InputError
from orchestrator.grid.values.canonical import plain


def grid_text(keys: Mapping[str, Any]) -> str:
    lines = (f"{_key(key)}: {flow(value, key)}\n" for key, value in keys.items())
    return FROM_PYTHON + "".join(lines)


def flow(value: Any, name: str) -> str:
    """One line of YAML. `name` is for the message."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if isinstance(value, Mapping):
        pairs = (f"{_key(key)}: {flow(item, f'{name}.{key}')}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple | range | ValuesView | KeysView):
        return f"[{', '.join(flow(item, name) for item in value)}]"
    try:
        stored = plain(value, floats=True)
    except ValueError:
        what = getattr(value, "__name__", f"a {type(value).__name__}")
        raise InputError(
            f"{name}: {what} cannot stand in a grid, which holds numbers, text and lists. "
            "Give it a name there, and look that up in the function."
        ) from None
    if isinstance(stored, float) and not math.isfinite(stored):
        return str(stored).replace("inf", ".inf").replace("nan", ".nan")
    return json.dumps(stored, ensure_ascii=False)


def _key(key: Any) -> str:
    text = str(plain(key))
    return text if text.replace(".", "_").isidentifier() else json.dumps(text, ensure_ascii=False)
