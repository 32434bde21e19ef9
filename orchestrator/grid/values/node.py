"""A YAML value that remembers where it stood and how it was spelled."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from orchestrator.grid.mistakes import Place

# The lengths keep a number within what `int` agrees to read.
_WHOLE = re.compile(r"[-+]?[0-9](_?[0-9]){0,300}")
_RADIX = re.compile(r"0x[0-9a-fA-F]{1,200}|0o[0-7]{1,200}")
_DECIMAL = re.compile(r"[-+]?([0-9](_?[0-9])*(\.([0-9](_?[0-9])*)?)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_INFINITE = re.compile(r"[-+]?\.inf|\.nan", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Node:
    value: Any
    """A scalar, a list of nodes, or a dict from text to nodes."""
    place: Place
    text: str | None = None
    """A scalar as it was written, so that a parameter that takes text gets `010` and not ten."""
    quoted: bool = False

    def plain(self) -> Any:
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return self.value

    def items(self) -> list[Node]:
        """A list's items. A single value stands for a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def depth(self) -> int:
        """How deeply lists are nested here."""
        if not isinstance(self.value, list):
            return 0
        return 1 + max((item.depth() for item in self.value), default=0)


def number(text: str) -> int | float | None:
    """The number that the text spells in YAML 1.2, where `_` may also part the digits."""
    # Word processors and papers write a minus as U+2212.
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if _WHOLE.fullmatch(text):
        return int(text)
    if _RADIX.fullmatch(text):
        return int(text, 0)
    if _DECIMAL.fullmatch(text):
        return float(text)
    if _INFINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return None
