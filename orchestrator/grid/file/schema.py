"""The JSON Schema of declared keys."""

from __future__ import annotations

import re
from typing import Any, Literal, get_args, get_origin

from orchestrator.grid.values.annotated import is_record, members
from orchestrator.keys import Form, Key, Keys, Schema, keys_of

_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", dict: "object"}


def schema_of(form: Any) -> Schema:
    """For whatever a `Key` takes as its form."""
    if isinstance(form, Form):
        return form.schema
    if is_record(form):
        return mapping(keys_of(form))
    first, *others = (option for option in members(form) if option is not type(None))
    if others:
        return either(first, *others)
    if get_origin(first) is Literal:
        return {"enum": list(get_args(first))}
    if get_origin(first) in (tuple, list):
        return one_or_many(get_args(first)[0])
    return {"type": _TYPES[get_origin(first) or first]}


def mapping(keys: Keys, others: Schema | bool = False) -> Schema:
    properties = {name: _described(key) for name, key in keys.items()}
    schema = {"type": "object", "properties": properties, "additionalProperties": others}
    required = [name for name, key in keys.items() if key.required]
    return schema | ({"required": required} if required else {})


def either(*forms: Any) -> Schema:
    """Each is a form or a schema."""
    return {"anyOf": [form if isinstance(form, dict) else schema_of(form) for form in forms]}


def one_or_many(form: Any) -> Schema:
    [item] = either(form)["anyOf"]
    return either(item, {"type": "array", "items": item})


def _described(key: Key) -> Schema:
    without_links = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", key.about)
    said = {"description": without_links, "minimum": key.least, "exclusiveMinimum": key.above}
    return {name: value for name, value in said.items() if value is not None} | schema_of(key.form)
