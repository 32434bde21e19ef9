"""The values of grid keys that have a spelling of their own, such as times and sizes."""

from __future__ import annotations

import re
from os.path import normpath
from pathlib import PurePath
from typing import Literal

from orchestrator.grid.file.keys import command_template
from orchestrator.grid.file.schema import either, mapping, one_or_many
from orchestrator.grid.file.section import read
from orchestrator.grid.mistakes import shown
from orchestrator.grid.values.conversion import build
from orchestrator.grid.values.node import Node, number
from orchestrator.keys import Form, Key
from orchestrator.trial import Rule

LARGEST_SEED = 2**32 - 1
"""What numpy's global generator takes."""

_UNITS = {"d|days?": 86400, "h|hrs?|hours?": 3600, "m|mins?|minutes?": 60, "s|secs?|seconds?": 1}
_AMOUNT = r"(\d+(?:\.\d+)?) ?"
_DURATION = re.compile(" ?".join(f"(?:{_AMOUNT}(?:{names}))?" for names in _UNITS), re.IGNORECASE)
_MEMORY = re.compile(rf"{_AMOUNT}([kmgt])(i?)b?", re.IGNORECASE)


def _gpu(node: Node) -> float | Literal["auto"] | None:
    share: float | Literal["auto"] = build(node, float | Literal["auto"])
    if share != "auto" and not (0 <= share <= 1 or (share > 1 and share.is_integer())):
        raise ValueError(f"expected auto, a share from 0 to 1 or a whole number, not {node.text}")
    return share


def _timeout(node: Node) -> float | None:
    return None if str(node.value).lower() == "none" else _seconds(node)


def spelled_seconds(text: str) -> float | None:
    """The seconds in a time with units, such as 1h30m. None for any other text."""
    match = _DURATION.fullmatch(text)
    if not text or not match:
        return None
    amounts = zip(match.groups("0"), _UNITS.values(), strict=True)
    return sum(float(amount) * unit for amount, unit in amounts)


def _seconds(node: Node) -> float:
    text = node.text or ""
    seconds = number(text)
    if seconds is None:
        seconds = spelled_seconds(text)
    if seconds is None or not 0 < seconds < float("inf"):
        raise ValueError(f"expected a time such as 90s, 10m or 1h30m, not {shown(node.plain())}")
    return float(seconds)


def _bytes(node: Node) -> int:
    if match := _MEMORY.fullmatch(node.text or ""):
        amount, prefix, binary = match.groups()
        return int(float(amount) * (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1))
    # Nobody means 16 bytes by `memory: 16`.
    if type(node.value) is int and (node.value == 0 or node.value >= 10**6):
        return node.value
    raise ValueError(f"expected a size with its unit, such as 4GB, not {shown(node.plain())}")


def _command(node: Node) -> tuple[str, ...]:
    return command_template.split(build(node, list[str] if isinstance(node.value, list) else str))


def _seeds(node: Node) -> range | tuple[int, ...]:
    if not isinstance(node.value, list):
        if isinstance(node.value, str) and "," in node.value:
            raise ValueError(f"a list needs brackets: [{node.value}]")
        return range(read(Key(int, "A count.", least=1), node))
    seeds = sorted({read(Key(int, "A seed.", least=0), item) for item in node.value})
    if not seeds or seeds[-1] > LARGEST_SEED:
        raise ValueError(f"expected one or more seeds from 0 to {LARGEST_SEED}")
    return tuple(seeds)


def _select(node: Node) -> tuple[str | Rule, tuple[str, ...]]:
    """The rule, and the axes that it chooses among."""
    if isinstance(node.value, str):
        return node.value, ()
    entries = dict(node.value) if isinstance(node.value, dict) else {}
    over = (
        tuple(build(item, str) for item in entries.pop("over").items()) if "over" in entries else ()
    )
    if list(entries) == ["rule"]:
        return build(entries["rule"], str), over
    if list(entries) in (["max"], ["min"]):
        [(best, metric)] = entries.items()
        return Rule(build(metric, str), best), over
    raise ValueError(
        "expected a rule, {max: METRIC}, {min: METRIC} or {min: METRIC, over: [AXIS]}, "
        f"not {shown(node.plain())}"
    )


def _inputs(node: Node) -> tuple[str, ...]:
    paths = sorted({PurePath(normpath(build(item, str))) for item in node.items()})
    for path in paths:
        if path.is_absolute() or path.name in ("", ".."):
            raise ValueError(
                f"expected a relative path such as `data` or `../data`, not {shown(str(path))}"
            )
    return tuple(map(str, paths))


def _track(node: Node) -> tuple[str, ...]:
    patterns = []
    for item in node.items():
        text = build(item, str).strip()
        sign, path = ("!", text[1:].strip()) if text.startswith("!") else ("", text)
        if not path:
            raise ValueError('expected a pattern such as data/*.parquet or "!notes.yaml"')
        if re.search(r"[\\{“”]|, ", path):
            raise ValueError(
                f"{shown(text)} is not one pattern. Give each as an item of a list, with / between "
                "folders, * or ? for what varies, and straight quotes"
            )
        patterns.append(sign + normpath(path))
    return tuple(dict.fromkeys(patterns))


def _isolation(node: Node) -> bool:
    return bool(build(node, Literal["reuse", "fresh"]) == "fresh")


_SEED_LIST = {"type": "array", "items": {"type": "integer", "minimum": 0}, "minItems": 1}
_OVER = Key(Form(one_or_many(str)), "Axes among whose values the rule chooses for each seed.")
_CHOOSERS = {"max": "A metric.", "min": "A metric.", "rule": "A selection rule's name."}
_BEST = (
    mapping({name: Key(str, about, required=True), "over": _OVER})
    for name, about in _CHOOSERS.items()
)

COMMAND = Form(one_or_many(str), _command)
GPU = Form(either({"type": "number", "minimum": 0}, Literal["auto"]), _gpu)
INPUTS = Form(one_or_many(str), _inputs)
ISOLATION = Form({"enum": ["reuse", "fresh"]}, _isolation)
LABEL = Form(either(str, float), lambda node: build(node, str))
RULE = Form(either(str, *_BEST), _select)
SEEDS = Form(either({"type": "integer", "minimum": 1}, _SEED_LIST), _seeds)
TRACK = Form(one_or_many(str), _track)
SIZE = Form(either(str, int), _bytes)
TIME = Form(either(str, float), _seconds)
TIME_OR_NONE = Form(TIME.schema, _timeout)
