"""How a key of the grid file is declared: once, for its check, its JSON Schema and its table."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_type_hints

Schema = dict[str, Any]


class Form(NamedTuple):
    """How a value is written, where no annotation can say it."""

    schema: Schema
    read: Callable[[Any], Any] | None = None
    """Takes the value's node, and raises `ValueError`. Without it, the node is the value."""


class Key(NamedTuple):
    form: Any
    """An annotation, a `Form`, or a dataclass whose fields are keys."""
    about: str
    """Markdown."""
    default: Any = None
    shown: str | None = None
    """What the reference gives as the default, if not the value itself."""
    least: float | None = None
    above: float | None = None
    required: bool = False
    field: str = ""
    """The field of a dataclass that takes its value."""


Keys = Mapping[str, Key]


def key(default: Any, about: str, form: Any = None, *, name: str = "", **rules: Any) -> Any:
    """A dataclass's field that is a key. Its name and annotation serve unless others are given."""
    declared = Key(form, about, default, **rules)
    metadata = {"key": declared, "name": name}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@functools.cache
def keys_of(record: Any) -> Keys:
    annotations = get_type_hints(record)
    return {
        field.metadata["name"] or field.name: declared._replace(
            form=declared.form or annotations[field.name], field=field.name
        )
        for field in dataclasses.fields(record)
        if "key" in field.metadata
        for declared in [field.metadata["key"]]
    }
