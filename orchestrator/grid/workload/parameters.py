"""A workload's signature as flat, dotted parameters."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any

from orchestrator.grid.mistakes import about, unknown
from orchestrator.grid.values.annotated import (
    evaluated,
    field_values,
    fields,
    is_record,
    item_annotation,
    members,
)
from orchestrator.grid.values.canonical import plain
from orchestrator.grid.values.conversion import build, storable
from orchestrator.grid.values.node import Node
from orchestrator.trial import ParameterError

RESERVED = ("seed", "trial")


@dataclass(frozen=True)
class Parameters:
    annotations: dict[str, Any]
    """For each parameter of the function itself."""
    leaves: dict[str, Any]
    """Each dotted name that is known beforehand, with its default or `MISSING`."""
    rest: Any = None
    """The annotation of `**kwargs`, where there is one."""
    nested: bool = True
    """False for a command, to which a dot is a character like any other."""

    def top(self, name: str) -> str:
        """The parameter of the function that a dotted name reaches into."""
        return name.partition(".")[0] if self.nested else name

    def annotation(self, name: str) -> Any:
        """Raises `ValueError` for a name that the workload does not take."""
        head = self.top(name)
        annotation = self.annotations.get(head, self.rest)
        choices = list(self.leaves)
        for part in name[len(head) :].split(".")[1:]:
            if record := _record_in(annotation):
                choices = [f"{head}.{known}" for known in fields(record)]
                annotation = fields(record).get(part, (None,))[0]
            elif annotation is not None:
                annotation = item_annotation(annotation)
            head += f".{part}"
        if annotation is None:
            raise ValueError(unknown("parameter", name, choices))
        # `steps=100` wants 1e3 as an int, and `lr=1` may well take 0.5.
        return int | Any if annotation is Any and type(self.leaves.get(name)) is int else annotation

    def split(self, name: str, given: Any) -> Iterator[tuple[str, Any]]:
        """Takes a mapping or a record apart into dotted names. `given` may be a node."""
        value = given.value if isinstance(given, Node) else given
        if is_record(type(value)):
            value = field_values(value)
        if isinstance(value, Mapping) and value and (self.nested or name not in self.leaves):
            dots_reach = not self.nested or _record_in(self.annotation(name))
            if all(isinstance(key, str) and (dots_reach or "." not in key) for key in value):
                for key, item in value.items():
                    yield from self.split(f"{name}.{key}", item)
                return
        yield name, given

    def stored(self, name: str, value: Any) -> dict[str, Any]:
        """The flat JSON values for a Python value. A default that JSON cannot hold is left out."""
        values = {}
        for leaf, item in self.split(name, value):
            try:
                values[leaf] = storable(item, self.annotation(leaf))
            except ValueError as error:
                default = self.leaves.get(leaf, MISSING)
                if item is None and default is None:
                    values[leaf] = None
                elif _is_storable(item) or not (
                    type(item) is type(default) or is_record(type(value))
                ):
                    raise ParameterError(leaf, about(leaf, error)) from None
        return values

    def stored_defaults(self) -> dict[str, Any]:
        """The defaults that JSON can hold. The others stay out of a cell."""
        known = ((name, value) for name, value in self.leaves.items() if _is_storable(value))
        return {name: storable(value, self.annotation(name)) for name, value in known}

    def typed(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """New annotated values, by the function's own names, for flat stored values."""
        values: dict[str, Any] = {}
        reached = {self.top(name) for name in params if "." in name and self.nested}
        for top in reached:
            defaults = {
                name: copy.deepcopy(default)
                for name, default in self.leaves.items()
                if name.startswith(f"{top}.") and default is not MISSING
            }
            params = defaults | dict(params)
        # Shorter names first, so that `optim.lr` refines `optim` and not the reverse.
        for name in sorted(params, key=len) if reached else params:
            *path, last = name.split(".") if self.nested else [name]
            into = values
            for part in path:
                into[part] = dict(into[part]) if isinstance(into.get(part), dict) else {}
                into = into[part]
            into[last] = params[name]
        for name, value in values.items():
            try:
                values[name] = build(value, self.annotations.get(name, self.rest) or Any)
            except ValueError as error:
                raise ParameterError(name, about(name, error)) from None
        return values


def parameters_of(function: Callable[..., Any], inputs: Collection[str] = ()) -> Parameters:
    """Raises `ValueError` if a grid could not call the function. `inputs` get earlier results."""
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    annotations: dict[str, Any] = {}
    leaves: dict[str, Any] = {}
    rest = None
    for name, parameter in inspect.signature(function).parameters.items():
        if name in (*RESERVED, *inputs) or parameter.kind is parameter.VAR_POSITIONAL:
            continue
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise ValueError(f'its parameter "{name}" is positional-only; remove the /')
        written = parameter.annotation
        annotation = Any if written is parameter.empty else evaluated(written, scope)
        if parameter.kind is parameter.VAR_KEYWORD:
            rest = annotation
            continue
        default = MISSING if parameter.default is parameter.empty else parameter.default
        annotations[name] = _widened(annotation, default)
        leaves |= _leaves(name, annotations[name], default)
    return Parameters(annotations, leaves, rest)


def _widened(annotation: Any, default: Any) -> Any:
    """Lets the default stand in for a missing annotation, or add to one that it does not fit."""
    if annotation is Any:
        if default is MISSING or default is None or type(default) in (int, list, dict):
            return Any
        kind = Path if isinstance(default, Path) else type(default)
        if not _is_storable(default):
            return Any
        return kind | Any if kind in (float, bool, tuple) else kind | None
    if _is_storable(default):
        try:
            build(default, annotation)
        except ValueError:
            return annotation | type(default)
    return annotation


def _leaves(name: str, annotation: Any, default: Any) -> dict[str, Any]:
    record = _record_in(annotation)
    leaves: dict[str, Any] = {}
    if record and (default is MISSING or isinstance(default, record)):
        for key, (inner, own) in fields(record).items():
            value = own if default is MISSING else getattr(default, key)
            leaves |= _leaves(f"{name}.{key}", inner, value)
    elif isinstance(default, dict) and all(type(key) is str and "." not in key for key in default):
        for key, value in default.items():
            leaves |= _leaves(f"{name}.{key}", item_annotation(annotation), value)
    return leaves or {name: default}


def _record_in(annotation: Any) -> Any:
    return next(filter(is_record, members(annotation)), None)


def _is_storable(value: Any) -> bool:
    try:
        plain(value)
    except ValueError:
        return False
    return True
