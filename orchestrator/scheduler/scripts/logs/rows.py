"""From a log's fields to a step and its metrics."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

_ABSENT = ("", "na", "n/a", "none", "null")
STEP_FIELDS = ("step", "epoch", "Step", "Epoch", "STEP", "EPOCH")
_REPR = re.compile(
    r"(?:tensor|tf\.Tensor|[aA]rray|np\.\w+)\((?:\[([^\s,]+)\]|([^\s,\[)]+))(?:[,)].*)?"
)
"""One number as a script writes it without `.item()`: `tensor(0.5, device='cuda:0')`."""
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


class Row(NamedTuple):
    step: int | None
    metrics: dict[str, Any]


class Unreadable(NamedTuple):
    """Stands for a line that holds no row."""

    why: str


class Reader(Protocol):
    """Follows one file."""

    def read(self, final: bool) -> Iterator[Row | Unreadable]:
        """`final`: the script has ended well, so a last line needs no newline."""

    def skip(self) -> None:
        """Passes over what an earlier process wrote."""


def row_of(fields: Mapping[str, Any], step_field: str | None) -> Row:
    """Raises `ValueError` for a step that is no whole number. An epoch may be anything."""
    metrics = {name: value for name, value in fields.items() if value is not None}
    name = step_field or next((name for name in STEP_FIELDS if name in metrics), "")
    if name not in metrics:
        return Row(None, metrics)
    step = metrics.pop(name) if name == "step" else metrics[name]
    if isinstance(step, str) and _THOUSANDS.fullmatch(step):
        step = int(step.replace(",", ""))
    is_number = isinstance(step, int | float) and abs(step) < 2**63
    # What is logged at epoch 2.5 belongs to the epoch that ends at 3.
    if is_number and (step == int(step) or name.lower() == "epoch"):
        return Row(math.ceil(step), metrics)
    if name in ("step", step_field):
        raise ValueError(f"{name} must be a whole number, not {step!r}")
    return Row(None, metrics)


def value_of(text: str) -> float | str | None:
    """A number if the text spells one, NaN included, and None where it says that there is none."""
    text = text.strip()
    number = scalar[1] or scalar[2] if (scalar := _REPR.fullmatch(text)) else text
    try:
        return float(number.removesuffix("%").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None if text.lower() in _ABSENT else text
