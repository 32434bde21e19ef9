"""The grid key `command`: a script's arguments, with placeholders for parameters."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from orchestrator.grid.mistakes import shown

# `${name}` is left alone: it is Hydra's own interpolation.
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w.-]*\})\}|(?<!\$)\{([^\W\d][\w./-]*)\}")
_SPREAD = re.compile(r"(?<![${])\{(--|\*)(\w[\w./-]*)\}")
# Narrower than Python's, so that Hydra's `{depth:3}` and `{mode:fast}` pass.
_FORMATTED = re.compile(
    r"(?<!\$)\{([^\W\d][\w.-]*)(?:![rs]|:[<>^+#,\d.]*[defgsEG%]|:0\d+|:[<>^]\d+|:,)\}"
)
_SHELL = re.compile(r"\|\|?|&&?|;|[12&]?>>?|2>&1|<")
# argparse takes -1 and -0.5 for numbers, but -1e-05 for an option.
_LIKE_AN_OPTION = re.compile(r"-(?!\d*\.?\d+$).")
_HYDRA_WORD = re.compile(r"(?!(?:true|false|null|inf|nan)$)[a-z_/][\w./-]*", re.ASCII | re.I)


def split(command: str | Sequence[str]) -> tuple[str, ...]:
    """Raises `ValueError` for a line that would need a shell, or formats a placeholder."""
    if not isinstance(command, str):
        arguments = list(command)
    else:
        # YAML has already folded the line that a backslash was meant to continue.
        arguments = shlex.split(re.sub(r"\s\\\s", " ", command))
        if operator := next(filter(_SHELL.fullmatch, arguments), None):
            raise ValueError(f"{shown(operator)} needs a shell, and none runs; put it in a script")
    if not arguments:
        raise ValueError("it is empty; write a command such as `python train.py {args}`")
    if re.match(r"\w+=", arguments[0]):
        raise ValueError(f"no shell runs it, so set a variable with: env {arguments[0]} ...")
    if match := next(filter(None, map(_FORMATTED.search, arguments)), None):
        raise ValueError(
            f"{match[0]}: format specs are not supported; write {{{match[1]}}}, "
            "and quote a value to keep its spelling"
        )
    for argument in arguments:
        match = _SPREAD.search(argument)
        if match and match[0] != argument:
            raise ValueError(f"{match[0]} gives whole arguments, so put spaces around it")
    return tuple(arguments)


def placeholders(template: Sequence[str], parameters: Collection[str] = ()) -> list[str]:
    """The names in braces. One with a slash counts only if the grid has that parameter."""
    names: list[str] = []
    for argument in template:
        if spread := _SPREAD.fullmatch(argument):
            names.append(spread[2])
        found = (match[2] for match in _PLACEHOLDER.finditer(argument) if match[2])
        names += (name for name in found if "/" not in name or name in parameters)
    return list(dict.fromkeys(names))


def fill(text: str, values: Mapping[str, Any], escape: Callable[[str], str] = str) -> str:
    """Replaces each `{name}` that has a value."""

    def replacement(match: re.Match[str]) -> str:
        return escape(_text(values[match[2]])) if match[2] in values else match[1] or match[0]

    return _PLACEHOLDER.sub(replacement, text)


def arguments_for(argument: str, values: Mapping[str, Any]) -> list[str]:
    """What one word of a template becomes."""
    spread = _SPREAD.fullmatch(argument)
    if spread is None:
        return [fill(argument, values)]
    value = values[spread[2]]
    return option(spread[2], value) if spread[1] == "--" else _items(value)


def option(name: str, value: Any) -> list[str]:
    """`--name VALUE`, as argparse reads it."""
    if value is None or isinstance(value, bool):
        return [f"--{name}"] if value else []
    if not isinstance(value, list) and _LIKE_AN_OPTION.match(_text(value)):
        return [f"--{name}={_text(value)}"]
    return [f"--{name}", *_items(value)]


def override(name: str, value: Any) -> list[str]:
    """`name=value`, as Hydra reads it."""
    return [f"{name}={_hydra(value)}"]


def _items(value: Any) -> list[str]:
    return [] if value is None else list(map(_text, value if isinstance(value, list) else [value]))


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _hydra(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_hydra, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_hydra(item)}" for key, item in value.items()) + "}"
    if not isinstance(value, str):
        return repr(value) if isinstance(value, float) else _text(value)
    if _HYDRA_WORD.fullmatch(value):
        return value
    # Within quotes, a backslash is special only before a quote, the closing one included.
    return "'" + re.sub(r"(\\+)(?='|\Z)", r"\1\1", value).replace("'", r"\'") + "'"
