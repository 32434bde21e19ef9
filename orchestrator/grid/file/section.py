"""Reads the keys of one mapping of the grid, noting each mistake and going on."""

from __future__ import annotations

import math
from typing import Any

from orchestrator.grid.mistakes import Mistakes, shown, unknown
from orchestrator.grid.values.annotated import is_record
from orchestrator.grid.values.conversion import build
from orchestrator.grid.values.node import Node
from orchestrator.keys import Form, Key, Keys, keys_of


def entries(node: Node | None, name: str, mistakes: Mistakes) -> dict[str, Node]:
    """A mapping's entries. An absent or empty key has none."""
    if node is None or node.value is None:
        return {}
    if isinstance(node.value, dict):
        return dict(node.value)
    mistakes.add(node.place, f'{name}: expected "key: value" pairs, not {shown(node.plain())}')
    return {}


class Section:
    def __init__(self, node: Node | None, name: str, keys: Keys, mistakes: Mistakes) -> None:
        self.prefix = f"{name}." if name else ""
        self.keys = keys
        self.mistakes = mistakes
        self.nodes = {}
        for key, entry in entries(node, name, mistakes).items():
            if key not in keys:
                mistakes.add(entry.place, unknown(f"{name} key".strip(), key, keys))
            elif entry.value is not None:
                self.nodes[key] = entry

    def __getitem__(self, name: str) -> Any:
        """The key's value, or its default if it is absent or wrong."""
        key, node = self.keys[name], self.nodes.get(name)
        if node is not None:
            if is_record(key.form):
                inner = Section(node, self.prefix + name, keys_of(key.form), self.mistakes)
                return inner.record(key.form)
            with self.mistakes.at(node.place, self.prefix + name):
                return read(key, node)
        return key.default

    def record(self, kind: Any) -> Any:
        """A dataclass whose fields are keys of this mapping."""
        return kind(**{key.field: self[name] for name, key in keys_of(kind).items()})

    def items(self, key: str) -> list[Node]:
        return self.nodes[key].items() if key in self.nodes else []


def read(key: Key, node: Node) -> Any:
    """Raises `ValueError`."""
    if isinstance(key.form, Form):
        return key.form.read(node) if key.form.read else node
    value = build(node, key.form)
    if value is not None and key.least is not None and value < key.least:
        raise ValueError(f"must be at least {key.least}, not {node.text}")
    if value is not None and key.above is not None and not key.above < value < math.inf:
        raise ValueError(f"must be a number above {key.above}, not {node.text}")
    return value
