"""Reads the keys of one mapping of the grid, noting each mistake and going on."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, TypeVar

from orchestrator.grid.mistakes import Mistakes, shown, unknown
from orchestrator.grid.values.conversion import build
from orchestrator.grid.values.node import Node

T = TypeVar("T")


def entries(node: Node | None, name: str, mistakes: Mistakes) -> dict[str, Node]:
    """A mapping's entries. An absent or empty key has none."""
    if node is None or node.value is None:
        return {}
    if isinstance(node.value, dict):
        return dict(node.value)
    mistakes.add(node.place, f'{name}: expected "key: value" pairs, not {shown(node.plain())}')
    return {}


class Section:
    def __init__(
        self, node: Node | None, name: str, keys: Collection[str], mistakes: Mistakes
    ) -> None:
        self.prefix = f"{name}." if name else ""
        self.mistakes = mistakes
        self.nodes = {}
        for key, entry in entries(node, name, mistakes).items():
            if key not in keys:
                mistakes.add(entry.place, unknown(f"{name} key".strip(), key, keys))
            elif entry.value is not None:
                self.nodes[key] = entry

    def read(self, key: str, reader: Callable[[Node], T], default: T) -> T:
        if key in self.nodes:
            with self.mistakes.at(self.nodes[key].place, self.prefix + key):
                return reader(self.nodes[key])
        return default

    def get(self, key: str, annotation: Any, default: Any = None) -> Any:
        return self.read(key, lambda node: build(node, annotation), default)

    def items(self, key: str) -> list[Node]:
        return self.nodes[key].items() if key in self.nodes else []


def at_least(least: int) -> Callable[[Node], int]:
    def read(node: Node) -> int:
        value: int = build(node, int)
        if value < least:
            raise ValueError(f"must be at least {least}, not {value}")
        return value

    return read


def positive(node: Node) -> float:
    value: float = build(node, float)
    if not 0 < value < float("inf"):
        raise ValueError(f"must be a number above 0, not {node.text}")
    return value
