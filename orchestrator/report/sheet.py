"""What a view shows for one state of its controls. All text here is plain, never markup."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

Plot = dict[str, Any]
"""Plotly's `data` and `layout`. Its labels are markup, so they pass through `canvas.literal`."""


@dataclass(frozen=True)
class Entry:
    """A table's cell with a second, smaller line."""

    text: str
    detail: str = ""
    strong: bool = False
    spread: str = ""
    """What follows ±."""
    marked: bool = False
    """Its group lost seeds, or has another flaw that the caption names."""


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | Entry]]
    folded: bool = False
    labels: int = 1
    """How many of the columns say what a row is. The rest hold numbers."""


@dataclass(frozen=True)
class Finding:
    subject: str
    """The cells that it is about, such as "target = 15". Empty for the whole view."""
    claim: str
    evidence: str = ""
    minor: bool = False
    """It opens the report only as its view's first."""

    def __str__(self) -> str:
        lead = f"{self.subject}: " if self.subject else ""
        return f"{lead}{self.claim} {self.evidence}".strip()


@dataclass(frozen=True)
class Verdict:
    """A conclusion in a word or two, to set beside the same one under another selection rule."""

    question: str
    answer: str
    detail: str = ""

    @property
    def decided(self) -> bool:
        return self.answer != "undecided"


@dataclass(frozen=True)
class Sheet:
    plot: Plot | None = None
    caption: Sequence[str] = ()
    tables: Sequence[Table] = ()
    findings: Sequence[Finding] = ()
    verdicts: Sequence[Verdict] = ()
