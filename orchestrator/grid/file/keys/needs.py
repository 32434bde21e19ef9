"""The grid key `needs`: the earlier stages that a grid's trials go on from."""

from __future__ import annotations

import keyword

from orchestrator.grid.file.section import Section, entries
from orchestrator.grid.file.spec import NeededGrid
from orchestrator.grid.file.writer import flow
from orchestrator.grid.mistakes import Mistakes, shown
from orchestrator.grid.values.node import Node
from orchestrator.keys import Key

NEED = {
    "grid": Key(str, "The earlier grid's file, or its name in the store.", required=True),
    "where": Key(dict, "The values of its cells to go on from, as in `{width: 256}`."),
}
_RESERVED = ("seed", "trial", "case", "draw", "dir", "here", "port", "args", "overrides")


def read_needs(node: Node | None, mistakes: Mistakes) -> tuple[NeededGrid, ...]:
    if node is not None and not isinstance(node.value, dict):
        mistakes.add(node.place, "needs: give the earlier grid a name, as in {base: pretrain.yaml}")
        return ()
    needs = []
    for name, entry in entries(node, "needs", mistakes).items():
        is_word = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
        if not is_word or name in _RESERVED:
            message = f"{shown(name)} cannot name an input; give a plain word such as base"
            mistakes.add(entry.place, f"needs: {message}")
            continue
        long_form = entry if isinstance(entry.value, dict) else Node({"grid": entry}, entry.place)
        section = Section(long_form, f"needs.{name}", NEED, mistakes)
        if "grid" not in section.nodes:
            mistakes.add(entry.place, f"needs.{name}: name the earlier grid, as in pretrain.yaml")
        conditions = entries(section.nodes.get("where"), f"needs.{name}.where", mistakes)
        wheres = tuple(f"{key}={_spelled(key, value)}" for key, value in conditions.items())
        if section["grid"] is not None:
            needs.append(NeededGrid(name, section["grid"], wheres, entry.place))
    return tuple(needs)


def _spelled(name: str, node: Node) -> str:
    """As `--where` would take it. A bare word keeps its spelling, as 1.10 has to."""
    return node.text if node.text and not node.quoted else flow(node.plain(), name)
