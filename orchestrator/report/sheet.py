"""What a view shows for one state of its controls. All text here is plain, never markup."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.analysis.stats.intervals import Estimate

Plot = dict[str, Any]
"""Plotly's `data` and `layout`. Its labels are markup, so they pass through `canvas.literal`."""


@dataclass(frozen=True)
class Medium:
    """Where a figure is shown. Lengths are in CSS pixels, 96 to the inch."""

    width: int
    font: int
    panel_width: int
    """The least that a panel needs, to stand beside another."""
    scale: float = 1
    """Of panels' heights, lines and markers."""


Drawing = Callable[[Medium, str], Plot]
"""Lays a figure out for a medium, under a line that says what it holds fixed."""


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
    quoted: int = 0
    """How many of the last rows are published values."""
    across: tuple[str, int] | None = None
    """The axis whose values head the first columns of numbers, and how many there are."""


@dataclass(frozen=True)
class Finding:
    subject: str
    """The cells that it is about, such as "target = 15". Empty for the whole view."""
    claim: str
    """One sentence, without its full stop."""
    basis: str = ""
    """What it rests on, such as "n = 5"."""
    more: str = ""
    """Further sentences, which the report's opening leaves out."""
    axes: tuple[str, ...] = ()
    """The columns whose effect it describes."""
    weight: Literal["minor", "plain", "asked"] = "plain"
    """A minor one never opens the report, and one that the grid asked for does if it fits."""
    advice: str = ""
    """A sentence on what would settle it. The opening keeps only its first."""

    @property
    def sentence(self) -> str:
        subject, basis = self.subject and f"{self.subject}: ", self.basis and f" ({self.basis})"
        return f"{subject}{self.claim}{basis}."

    def __str__(self) -> str:
        return " ".join(filter(None, [self.sentence, self.more, self.advice]))


@dataclass(frozen=True)
class Verdict:
    """A conclusion in a word or two, to set beside the same one under another selection rule."""

    question: str
    answer: str
    detail: str = ""

    @property
    def decided(self) -> bool:
        return self.answer not in ("undecided", "not compared")


@dataclass(frozen=True)
class Fitted:
    """One number of a fitted law, or without a `value` the reason why there is no law."""

    subject: str
    quantity: str
    value: Estimate | None
    note: str = ""
    """Where its interval comes from, or that reason."""


@dataclass(frozen=True)
class Sheet:
    plot: Drawing | None = None
    caption: Sequence[str] = ()
    tables: Sequence[Table] = ()
    findings: Sequence[Finding] = ()
    verdicts: Sequence[Verdict] = ()
    fits: Sequence[Fitted] = ()
