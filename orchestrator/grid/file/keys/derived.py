"""The grid key `derived`: metrics that are worked out from others when the store is read."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter

from orchestrator.description import Derived
from orchestrator.grid.file.section import entries
from orchestrator.grid.mistakes import Mistakes, Place
from orchestrator.grid.values.conversion import build
from orchestrator.grid.values.formulas import parse_formula
from orchestrator.grid.values.node import Node


def read_derived(node: Node | None, mistakes: Mistakes) -> tuple[Derived, ...]:
    """In an order in which each comes after those that it reads."""
    found: dict[str, Derived] = {}
    reads: dict[str, tuple[str, ...]] = {}
    for name, entry in entries(node, "derived", mistakes).items():
        with mistakes.at(entry.place, f"derived.{name}"):
            text = build(entry, str)
            if text.count("(") != text.count(")"):
                raise ValueError(
                    "a bracket is not closed. Within {...}, put quotes around an expression "
                    "that holds a comma"
                )
            reads[name] = parse_formula(text).names
            found[name] = Derived(name, text, *entry.place)
    try:
        return tuple(found[n] for n in TopologicalSorter(reads).static_order() if n in found)
    except CycleError as error:
        circle = error.args[1][::-1]
        message = f"derived: this is a circle: {' needs '.join(circle)}. Give the result a new name"
        mistakes.add(place_of(found[circle[0]]), message)
        return ()


def refuse_taken_names(
    derived: Sequence[Derived], params: Collection[str], mistakes: Mistakes
) -> None:
    for each in derived:
        if each.name in (*params, "step", "seed"):
            message = f"derived.{each.name}: the grid has a column of that name; choose another"
            mistakes.add(place_of(each), message)


def place_of(derived: Derived) -> Place:
    return Place(derived.source, derived.line)
