"""The text of the tuned grid: the old one with winners in place of its search."""

from __future__ import annotations

import io
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events

from orchestrator.commands.tune.candidates import Combination
from orchestrator.errors import InputError
from orchestrator.grid.cells.ids import is_within
from orchestrator.grid.file import document
from orchestrator.grid.file.reader import apply_sets
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.mistakes import Mistakes
from orchestrator.grid.values.node import Node

Values = dict[str, Node]

_CASE_KEYS = ("label", "params", "axes", "search")


def tuned_keys(
    grid: Grid, combinations: Sequence[Combination], draws: Mapping[int, int], folder: Path
) -> dict[str, Any]:
    """The top-level keys of a grid in `folder`. `draws` has the winner of each kept combination."""
    root = document.parse(grid.text, grid.path.name, Mistakes())
    old = apply_sets(root, grid.sets, Mistakes())[0].value
    by_case: dict[tuple[int, int], list[Values]] = {}
    for number, draw in sorted(draws.items()):
        combination = combinations[number]
        values = _with_draw(combination, grid.seeds[0], draw)
        by_case.setdefault((id(combination.case), draw), []).append(values)
    labels = {id(each.case): each.case.label for each in combinations}
    first, *others = (values for rows in by_case.values() for values in rows)
    shared = {
        name: node
        for name, node in first.items()
        if all(
            values.get(name) == node and not _overlaps(name, values) for values in [first, *others]
        )
    }
    cases = [
        _case(labels[case], {name: nodes for name, nodes in block.items() if name not in shared})
        for (case, _), rows in by_case.items()
        for block in _products(rows)
    ]
    # Entries that name no seed have done their work: what they dropped has no case.
    exclude = [n for n in grid.exclude if "seed" in n.value and "draw" not in n.value]
    axes = cases.pop().get("axes") if len(cases) == 1 and cases[0].keys() <= {"axes"} else None
    tuned = {"params": shared, "axes": axes, "cases": cases, "exclude": exclude}
    keys = {key: old[key] for key in ("description", "workload", "command") if key in old}
    keys |= {key: value for key, value in tuned.items() if value}
    keys |= {key: old[key] for key in old if key not in (*keys, *tuned, "search")}
    return keys if folder == grid.path.parent else keys | _moved_workload(grid, folder)


def as_yaml(header: Sequence[str], keys: Mapping[str, Any]) -> str:
    start = [events.StreamStartEvent(), events.DocumentStartEvent()]
    end = [events.DocumentEndEvent(), events.StreamEndEvent()]
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.emit([*start, *_events(keys), *end], text)
    comments = (f"# {line}".rstrip() for lines in header for line in lines.splitlines())
    return "\n".join([*comments, text.getvalue()])


def _with_draw(combination: Combination, seed: int, draw: int) -> Values:
    spaces = combination.case.spaces if draw else {}
    kept = {n: node for n, node in combination.values.items() if not is_within(n, [*spaces])}
    return kept | {name: space.draw(seed, draw, name) for name, space in spaces.items()}


def _overlaps(name: str, values: Values) -> bool:
    """As `optim` and `optim.lr` do. Then their order counts, and neither may be an axis."""
    return any(
        other != name and (is_within(other, [name]) or is_within(name, [other])) for other in values
    )


def _products(rows: list[Values]) -> Iterator[dict[str, list[Node]]]:
    """Covers the rows exactly with blocks that each hold every combination of their values."""
    block = {name: list({repr(row[name]): row[name] for row in rows}.values()) for name in rows[0]}
    size = math.prod(map(len, block.values()))
    axes = [name for name, nodes in block.items() if len(nodes) > 1]
    if not axes or (size == len(rows) and not any(_overlaps(name, rows[0]) for name in axes)):
        yield block
        return
    for node in block[axes[0]]:
        yield from _products([row for row in rows if repr(row[axes[0]]) == repr(node)])


def _case(label: str | None, block: Mapping[str, list[Node]]) -> dict[str, Any]:
    fixed: dict[str, Any] = {name: nodes[0] for name, nodes in block.items() if len(nodes) == 1}
    axes = {name: nodes for name, nodes in block.items() if len(nodes) > 1}
    if not fixed.keys().isdisjoint(_CASE_KEYS):
        fixed = {"params": fixed}
    return ({"label": label} if label else {}) | fixed | ({"axes": axes} if axes else {})


def _moved_workload(grid: Grid, folder: Path) -> dict[str, str]:
    if grid.workload is None or grid.execution.inputs or grid.start_folder != grid.path.parent:
        why = "`inputs` and `workdir` start from the" if grid.workload else "a command runs in its"
        raise InputError(f"{why} grid's folder, so give -o a file in {grid.path.parent}")
    file, _, function = grid.workload.rpartition(":")
    if not file.endswith(".py"):
        return {}
    moved = os.path.relpath(grid.path.parent / Path(file).expanduser(), folder)
    return {"workload": f"{moved}:{function}"}


def _events(item: Any, depth: int = 0) -> Iterator[Any]:
    """A scalar keeps its spelling and its quotes, which decide what a text parameter gets."""
    node = item if isinstance(item, Node) else None
    value = node.value if node else item
    if isinstance(value, Mapping):
        yield events.MappingStartEvent(None, None, True, flow_style=depth > 2)
        for key, inner in value.items():
            yield events.ScalarEvent(None, None, (True, True, True), key)
            yield from _events(inner, depth + 1)
        yield events.MappingEndEvent()
    elif isinstance(value, list):
        of_scalars = not any(isinstance(getattr(v, "value", v), Mapping) for v in value)
        yield events.SequenceStartEvent(None, None, True, flow_style=of_scalars)
        for inner in value:
            yield from _events(inner, depth + 1)
        yield events.SequenceEndEvent()
    else:
        if node and node.text:
            text, quoted = node.text, node.quoted
        else:
            quoted = isinstance(value, str)
            text = value if quoted else json.dumps(value)
        yield events.ScalarEvent(
            None, None, (True, True, True), text, style='"' if quoted else None
        )
