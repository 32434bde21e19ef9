"""Builds a value of the annotated type from what a grid says, or from what a cell holds."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import numbers
import re
from collections import abc
from typing import Annotated, Any, Literal, get_args, get_origin

from orchestrator.grid.mistakes import UnknownChoiceError, about, shown, unknown
from orchestrator.grid.values.annotated import (
    DICTS,
    LISTS,
    Argument,
    fields,
    is_record,
    leaves_numbers_open,
    list_depth,
    members,
)
from orchestrator.grid.values.canonical import LARGEST_EXACT, plain
from orchestrator.grid.values.node import Node, number

TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_BOOLEANS = TRUTH | {"1": True, "0": False}
# As a number, each of 007, 3.10, 2024_01 and a very long fraction would lose some of its digits.
_NAME_LIKE = re.compile(r"^[-+]?0\d|\.\d+0$|_(?!\d{3}(?!\d))|\.0*[1-9]\d{17}")


def build(given: Any, annotation: Any) -> Any:
    """A new value of the annotated type, from a node or a plain value. Raises `ValueError`."""
    value = given.value if isinstance(given, Node) else given
    if annotation is type(value) and annotation in (int, float, str, bool):
        return value
    if get_origin(annotation) is Annotated:
        return _validated(build(given, get_args(annotation)[0]), annotation)
    options = members(annotation)
    if len(options) > 1:
        return _one_of(given, value, options)
    kind = get_origin(options[0]) or options[0]
    if kind is Any or kind is Argument:
        return _unannotated(given, value, kind)
    if (choices := _choices(options[0])) is not None:
        return _chosen(value, choices)
    if kind in LISTS and value is not None and not isinstance(value, dict):
        return _sequence(given, value, kind, get_args(options[0]))
    if kind in DICTS and isinstance(value, abc.Mapping):
        keys, items = get_args(options[0]) or (Argument, Any)
        return {build(key, keys): build(item, items) for key, item in value.items()}
    if is_record(kind):
        return _record(value, kind)
    if kind in _NOUNS or kind in LISTS or kind in DICTS:
        return _scalar(given, value, kind)
    return _validated(given.plain() if isinstance(given, Node) else given, options[0])


def storable(given: Any, annotation: Any) -> Any:
    """What a cell holds for a value. 1.0 stays a float where no annotation would restore it."""
    return plain(build(given, annotation), leaves_numbers_open(annotation))


_NOUNS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    type(None): "null",
}


def _scalar(given: Any, value: Any, kind: Any) -> Any:
    if kind is type(None) and (value is None or value == "None"):
        return None
    if kind is str and isinstance(value, str | int | float):
        return getattr(given, "text", None) or str(value)
    if kind is bool and str(value).lower() in _BOOLEANS:
        return _BOOLEANS[str(value).lower()]
    if kind in (int, float) and not isinstance(value, bool):
        amount = _amount(value) if isinstance(value, str) else value
        if isinstance(amount, numbers.Real) and (kind is float or float(amount).is_integer()):
            return kind(amount)
    raise _expected([kind], given)


def _amount(text: str) -> int | float | None:
    infinite = re.fullmatch(r"[-+]?inf(inity)?", text, re.IGNORECASE)
    return float(text) if infinite else number(text)


def _expected(options: abc.Iterable[Any], given: Any) -> ValueError:
    def noun(option: Any) -> str:
        kind = get_origin(option) or option
        if kind is Annotated:
            return noun(get_args(option)[0])
        if kind in LISTS:
            return "a list"
        if kind in DICTS or is_record(kind):
            return "a mapping"
        if (choices := _choices(option)) is not None:
            return " or ".join(shown(plain(choice)) for choice in choices)
        return _NOUNS.get(kind) or f"a {getattr(kind, '__name__', kind)}"

    found = given.plain() if isinstance(given, Node) else given
    return ValueError(f"expected {' or '.join(map(noun, options))}, not {shown(found)}")


def _unannotated(given: Any, value: Any, kind: Any) -> Any:
    if isinstance(value, list):
        return [build(item, kind) for item in value]
    if isinstance(value, dict):
        return {key: build(item, kind) for key, item in value.items()}
    if kind is Any and value == "None" and isinstance(given, Node) and not given.quoted:
        return None
    amount = number(value) if isinstance(given, Node) and isinstance(value, str) else None
    if amount is not None:
        intact = str(amount) == value or (kind is Any and not _NAME_LIKE.search(value))
        return amount if intact else value
    return value


def _choices(annotation: Any) -> tuple[Any, ...] | None:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return tuple(annotation) if isinstance(annotation, enum.EnumMeta) else None


def _chosen(value: Any, choices: tuple[Any, ...]) -> Any:
    def spellings(choice: Any) -> list[str]:
        names = (choice.name, choice.value) if isinstance(choice, enum.Enum) else (choice,)
        return [str(name).casefold() for name in names]

    if not isinstance(value, list | dict):
        stored = plain(value)
        for choice in choices:
            if plain(choice) == stored and type(plain(choice)) is type(stored):
                return choice
        amount = number(stored) if isinstance(stored, str) else None
        word = str(stored if amount is None else plain(amount)).casefold()
        alike = [choice for choice in choices if word in spellings(choice)]
        if len(alike) == 1:
            return alike[0]
        raise UnknownChoiceError(stored, map(plain, choices))
    raise ValueError(f"expected one of {', '.join(str(plain(choice)) for choice in choices)}")


def _one_of(given: Any, value: Any, options: tuple[Any, ...]) -> Any:
    if value is None and type(None) in options:
        return None
    if value == "None" and type(None) in options and isinstance(given, Node) and not given.quoted:
        return None
    others = [option for option in options if option is not type(None)]
    if len(others) == 1:
        return build(given, others[0])
    # Text that a hook or a cell holds is settled. Quoted text is, if a number would lose digits.
    if str in others and isinstance(value, str):
        named = not isinstance(given, Node) or _NAME_LIKE.search(value) or value.endswith(".0")
        others = [option for option in others if not (named and option in (int, float))]
    # As an int, 1e30 would gain digits that nobody wrote.
    if isinstance(value, float) and abs(value) > LARGEST_EXACT:
        others = [option for option in others if option is not int]

    def rank(option: Any) -> int:
        """Numbers come before text so that "15" is 15; wrapping in a list comes late."""
        if _choices(option) is not None:
            return 0
        if option in (int, float):
            return 1 if option is int else 2
        if option is Any:
            return 7 if isinstance(value, list) or bool in others else 4
        if option is type(value):
            return 3
        return 6 if option is str else 5 if list_depth(option) else 4

    errors = []
    for option in sorted(others, key=rank):
        try:
            built = build(given, option)
        except ValueError as error:
            errors.append((option, error))
        else:
            # Beside text, a number is a name, and 15 reads better than 15.0.
            return plain(built) if option is float and str in others else built
    for option, failure in errors:
        if isinstance(value, list) and list_depth(option):
            raise failure
        if isinstance(value, str) and isinstance(failure, UnknownChoiceError):
            raise failure
    raise _expected(others, given)


def _sequence(given: Any, value: Any, kind: Any, arguments: tuple[Any, ...]) -> Any:
    items = list(value) if isinstance(value, list | tuple | range | abc.Set) else [given]
    if kind is tuple and arguments and arguments[-1] is not Ellipsis:
        if len(items) != len(arguments):
            raise ValueError(f"expected a list of {len(arguments)} values, not of {len(items)}")
        return tuple(map(build, items, arguments))
    built = [build(item, arguments[0] if arguments else Any) for item in items]
    return kind(built) if kind in (tuple, set, frozenset) else built


def _record(value: Any, record: Any) -> Any:
    if isinstance(value, record):
        return value
    if not isinstance(value, abc.Mapping):
        raise _expected([record], value)
    known = fields(record)
    values = {}
    for name, item in value.items():
        if name not in known:
            raise ValueError(unknown("field", name, known))
        try:
            values[name] = build(item, known[name][0])
        except ValueError as error:
            raise ValueError(about(name, error)) from None
    try:
        if dataclasses.is_dataclass(record):
            return record(**values)  # type: ignore[operator]
        return record.model_validate(values, by_name=True)
    except (ValueError, TypeError, AssertionError) as error:
        raise ValueError(_reason(error)) from None


def _validated(value: Any, annotation: Any) -> Any:
    """Leaves other types and constraints to pydantic. What it cannot check passes as it is."""
    with contextlib.suppress(TypeError):
        if (adapter := _adapter(annotation)) is not None:
            try:
                return adapter.validate_python(value)
            except ValueError as error:
                raise ValueError(f"{shown(value)}: {_reason(error)}") from None
    return value


@functools.cache
def _adapter(annotation: Any) -> Any:
    # Imported here because most workers never need it.
    import pydantic

    try:
        adapter = pydantic.TypeAdapter(annotation)
        adapter.json_schema()
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation):
        return None
    return adapter


def _reason(error: Exception) -> str:
    if not hasattr(error, "errors"):
        return str(error)
    return "; ".join(": ".join([*map(str, part["loc"]), part["msg"]]) for part in error.errors())
