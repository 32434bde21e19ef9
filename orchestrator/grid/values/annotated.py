"""Takes annotations apart: unions, containers, and the fields of records."""

from __future__ import annotations

import dataclasses
import functools
import sys
import types
import typing
from collections import abc
from typing import Annotated, Any, Union, get_args, get_origin

LISTS = (list, tuple, set, frozenset, abc.Sequence, abc.Iterable, abc.Collection, abc.Set)
DICTS = (dict, abc.Mapping, abc.MutableMapping)


class Argument:
    """The annotation of a command's parameter: like none, but quoted text keeps its spelling."""


def members(annotation: Any) -> tuple[Any, ...]:
    """The types that an annotation allows, with unions, aliases and constraints taken apart."""
    origin = get_origin(annotation)
    if origin is Union or origin is types.UnionType:
        return tuple(
            member
            for part in get_args(annotation)
            for member in ((part,) if get_origin(part) is Annotated else members(part))
        )
    if origin is Annotated:
        return members(get_args(annotation)[0])
    for attribute in ("__value__", "__supertype__"):
        if hasattr(annotation, attribute):
            return members(getattr(annotation, attribute))
    return (Any if annotation is object else annotation,)


def list_depth(annotation: Any) -> int:
    """How deeply the annotated type can nest lists."""
    depths = [0]
    for option in members(annotation):
        if get_origin(option) is Annotated:
            depths.append(list_depth(option))
        elif (get_origin(option) or option) in LISTS:
            depths.append(1 + max(map(list_depth, get_args(option)), default=0))
    return max(depths)


def leaves_numbers_open(annotation: Any) -> bool:
    """Whether only its spelling can tell if a number here is an int or a float."""
    options = members(annotation)
    if float in options:
        return False
    return any(
        option in (Any, Argument)
        or (
            (get_origin(option) or option) in (*LISTS, *DICTS)
            and any(map(leaves_numbers_open, get_args(option) or (Any,)))
        )
        for option in options
    )


def item_annotation(annotation: Any) -> Any:
    """The annotation of a dict's values, or None if this is no dict."""
    for option in members(annotation):
        if option is Any or (get_origin(option) or option) in DICTS or typing.is_typeddict(option):
            return (get_args(option) or (Any,))[-1]
    return None


def is_record(kind: Any) -> bool:
    """Whether this is a dataclass or a pydantic model."""
    return isinstance(kind, type) and (
        dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__")
    )


@functools.cache
def fields(record: Any) -> dict[str, tuple[Any, Any]]:
    """The annotation and the default, or `MISSING`, of each field of a record."""
    if not dataclasses.is_dataclass(record):
        return {
            name: (
                field.annotation,
                dataclasses.MISSING
                if field.is_required()
                else field.get_default(call_default_factory=True, validated_data={}),
            )
            for name, field in record.model_fields.items()
        }
    scope = getattr(sys.modules.get(record.__module__), "__dict__", {})
    return {
        field.name: (
            evaluated(field.type, scope),
            field.default_factory() if callable(field.default_factory) else field.default,
        )
        for field in dataclasses.fields(record)
        if field.init
    }


def field_values(instance: Any) -> dict[str, Any]:
    return {name: getattr(instance, name) for name in fields(instance.__class__)}


def evaluated(annotation: Any, scope: dict[str, Any]) -> Any:
    """An annotation that may be text. One that needs a `TYPE_CHECKING` import counts as none."""
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return typing.get_type_hints(holder, scope, include_extras=True)["value"]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Any
