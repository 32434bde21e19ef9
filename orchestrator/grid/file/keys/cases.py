"""Reads `params`, `axes`, `search` and `cases` into cases that each stand alone."""

from __future__ import annotations

import json
import math
import re
from dataclasses import asdict, replace
from decimal import Decimal
from typing import Any, NamedTuple

from orchestrator.errors import InputError
from orchestrator.grid.file.declaration import CASE, DRAWS, LIMITS, RANGE
from orchestrator.grid.file.section import Section, entries, read
from orchestrator.grid.file.spec import Case, Setting
from orchestrator.grid.file.wandb_sweeps import is_parameter, parameter_message
from orchestrator.grid.mistakes import Mistakes, Place, shown, unknown
from orchestrator.grid.values.conversion import build
from orchestrator.grid.values.node import Node, number
from orchestrator.grid.values.ranges import Range
from orchestrator.grid.values.search_spaces import KINDS, Space

MOST_CELLS = 5_000_000


class _Level(NamedTuple):
    """What the top of the file, or one case, says."""

    params: dict[str, Setting]
    axes: dict[str, Setting]
    spaces: dict[str, Space]
    draws: int | None


def read_cases(top: Section, flags: dict[str, Node], place: Place) -> tuple[Case, ...]:
    """`flags` are the parameters that `--set` gave, which replace those of the file."""
    mistakes = top.mistakes
    outer = _level(top.nodes, entries(top.nodes.get("params"), "params", mistakes), mistakes)
    if "cases" in top.nodes and not top.items("cases"):
        mistakes.add(top.nodes["cases"].place, "cases is empty; add one, or remove the key")
    cases = []
    for node in top.items("cases") or [Node({}, place)]:
        own = entries(node, "a case", mistakes)
        keys = {key: own.pop(key) for key in CASE if key in own}
        inner = _level(keys, own | entries(keys.get("params"), "params", mistakes), mistakes)
        _refuse_both(inner.params | inner.axes, outer.axes, "a case and the outer axes", mistakes)
        settings = outer.params | outer.axes | inner.params | inner.axes
        spaces = outer.spaces | inner.spaces
        _refuse_both(outer.axes | inner.axes, spaces, "axes and search", mistakes)
        label = Section(Node(keys, node.place), "", CASE, mistakes)["label"]
        draws = inner.draws or outer.draws or DRAWS.default
        limits, given = _limits(top, keys, node.place), tuple(key for key in LIMITS if key in keys)
        case = Case(settings, node.place, label, spaces, draws, limits, given)
        cases.append(_overridden(case, flags, mistakes))
    return tuple(cases)


def _limits(top: Section, keys: dict[str, Node], place: Place) -> str | None:
    """A case's `resources` and `timeout` win over the file's, and a flag's over both."""
    if LIMITS.keys().isdisjoint(keys):
        return None

    def merged(outer: dict[str, Node], own: dict[str, Node]) -> dict[str, Node]:
        flagged = {name: node for name, node in outer.items() if node.place.source.startswith("--")}
        return outer | own | flagged

    levels = (top.nodes, keys)
    resources = merged(
        *(entries(each.get("resources"), "resources", top.mistakes) for each in levels)
    )
    nodes = merged(*({"timeout": each["timeout"]} if "timeout" in each else {} for each in levels))
    nodes["resources"] = Node(resources, place)
    section = Section(Node(nodes, place), "", LIMITS, top.mistakes)
    return json.dumps({"resources": asdict(section["resources"]), "timeout": section["timeout"]})


def size(setting: Setting) -> int:
    return setting.values.size if isinstance(setting.values, Range) else len(setting.values)


def check_size(cases: tuple[Case, ...], seeds: int, source: str) -> None:
    cells = seeds * sum(case.draws * math.prod(map(size, case.settings.values())) for case in cases)
    if cells > MOST_CELLS:
        count = f"{cells:,}" if cells < 10**15 else f"about 1e{int(math.log10(cells))}"
        raise InputError(
            f"{source}: the grid has {count} cells, and the limit is {MOST_CELLS:,}; "
            "use fewer values or seeds, or split the grid"
        )


def _level(keys: dict[str, Node], fixed: dict[str, Node], mistakes: Mistakes) -> _Level:
    params, axes, spaces, draws = {}, {}, {}, None
    for name, node in fixed.items():
        params[name] = Setting((), node.place)
        with mistakes.at(node.place, name):
            if _is_range(node):
                raise ValueError("a range gives several values; move it under axes")
            params[name] = Setting((_bracketed(name, node, words=False),), node.place)
    for name, node in entries(keys.get("axes"), "axes", mistakes).items():
        axes[name] = _axis(name, node, mistakes)
    for name, node in entries(keys.get("search"), "search", mistakes).items():
        with mistakes.at(node.place, f"search.{name}"):
            if name == "draws":
                draws = read(DRAWS, node)
            else:
                spaces[name] = _space(name, node)
    _refuse_both(params, axes, "params and axes", mistakes)
    return _Level(params, axes, spaces, draws)


def _refuse_both(
    first: dict[str, Setting],
    second: dict[str, Setting] | dict[str, Space],
    both: str,
    mistakes: Mistakes,
) -> None:
    for name in first.keys() & second.keys():
        earlier, later = sorted([first[name].place, second[name].place])
        mistakes.add(later, f"{shown(name)} is in both {both} (also at {earlier}); keep one")


def _axis(name: str, node: Node, mistakes: Mistakes) -> Setting:
    """A setting without values stands for one whose mistake has been noted."""
    with mistakes.at(node.place, name):
        if _is_range(node):
            return Setting(_range(name, node, mistakes), node.place)
        _bracketed(name, node, words=True)
        if node.value == [] or node.text == "":
            raise ValueError("the axis is empty; give it values, or remove it")
        if any(item.text == "" and not item.quoted for item in node.items()):
            raise ValueError("the axis has an empty item; remove it, or write null")
        for item in node.items():
            _check_commas(item)
        return Setting(tuple(node.items()), node.place, bare=not isinstance(node.value, list))
    return Setting((), node.place)


def _bracketed(name: str, node: Node, *, words: bool) -> Node:
    """Refuses what looks like a list without its brackets."""
    if node.text == "" and not node.quoted and number(name) is not None:
        raise ValueError(
            "YAML read this value as a key; put brackets around the list that it is in"
        )
    if isinstance(node.value, str) and not node.quoted:
        parts = [part for part in re.split(r"[,;\s]+", node.value) if part]
        numeric = all(number(part) is not None for part in parts)
        if len(parts) > 1 and (numeric or (words and "," in node.value)):
            raise ValueError(
                f"{shown(node.value)} has no brackets; write [{', '.join(parts)}] for a list, "
                + ("a number as 1000 or 0.5, " if numeric else "")
                + "or quote it if it is text"
            )
    return node


def _check_commas(item: Node) -> None:
    parts = item.value.split() if isinstance(item.value, str) and not item.quoted else []
    if len(parts) > 1 and all(number(part) is not None for part in parts):
        raise ValueError(
            f"{shown(item.value)} is one value; write {', '.join(parts)} for several, "
            "or quote it if it is text"
        )


def _is_range(node: Node) -> bool:
    return isinstance(node.value, dict) and not {"from", "to"}.isdisjoint(node.value)


def _range(name: str, node: Node, mistakes: Mistakes) -> Range | tuple[()]:
    section = Section(node, name, RANGE, mistakes)
    given = {key: section[key] for key in section.nodes}
    if None in given.values() or len(given) < len(node.value):
        if any(entry.value is None for entry in node.value.values()):
            raise ValueError("a range needs a number for each of its keys")
        return ()
    if not {"from", "to"} <= given.keys() or {"step", "times"} <= given.keys():
        raise ValueError("write a range as {from, to, step} or {from, to, times}")
    step = given.get("times", given.get("step", 1))
    if len(given) == 2 and float in map(type, given.values()):
        raise ValueError("a range with decimals needs `step` or `times`")
    start, stop, step = (Decimal(repr(value)) for value in (given["from"], given["to"], step))
    floats = any(isinstance(build(entry, Any), float) for entry in node.value.values())
    return Range(start, stop, step, geometric="times" in given, floats=floats)


def _space(name: str, node: Node) -> Space:
    if is_parameter(node.plain()):
        raise ValueError(parameter_message(name, node.plain(), searching=True))
    if not isinstance(node.value, dict) or len(node.value) != 1:
        raise ValueError(f"expected one of {', '.join(KINDS)}, as in {{loguniform: [1e-5, 1e-2]}}")
    [(kind, arguments)] = node.value.items()
    if kind not in KINDS:
        raise ValueError(unknown("distribution", kind, KINDS))
    if kind == "choice":
        if not arguments.value and not arguments.text:
            raise ValueError("choice needs at least one value")
        return Space(kind, tuple(arguments.items()), node.place)
    low, high = build(arguments, tuple[int, int] if kind.endswith("int") else tuple[float, float])
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"{kind} needs a lower bound and then a higher one")
    if kind.startswith("log") and low <= 0:
        raise ValueError(f"{kind} needs bounds above 0")
    return Space(kind, (Node(low, node.place), Node(high, node.place)), node.place)


def _overridden(case: Case, flags: dict[str, Node], mistakes: Mistakes) -> Case:
    settings, spaces = dict(case.settings), dict(case.spaces)
    for name, node in flags.items():
        for replaced in [key for key in (*settings, *spaces) if key.startswith(f"{name}.")]:
            settings.pop(replaced, None)
            spaces.pop(replaced, None)
        spaces.pop(name, None)
        old = settings[name].values if name in settings else ()
        depth = max((item.depth() for item in old), default=0) if isinstance(old, tuple) else 0
        if isinstance(node.value, list):
            settings[name] = Setting((node,), node.place, node, replaced_depth=depth)
        else:
            settings[name] = replace(_axis(name, node, mistakes), flag=node)
    return replace(case, settings=settings, spaces=spaces, draws=case.draws if spaces else 1)
