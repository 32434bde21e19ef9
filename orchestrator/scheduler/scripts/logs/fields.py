"""Turns the fields of one line of a log into a row."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from orchestrator.metric_log.rows import EPOCH, STEP, Row, Value, counter_among
from orchestrator.trial import flattened

MOST_PROBLEMS = 5
_ABSENT = ("", "na", "n/a", "none", "null")
_REPR = re.compile(
    r"(?:tensor|tf\.Tensor|[aA]rray|np\.\w+)\((?:\[([^\s,]+)\]|([^\s,\[)]+))(?:[,)].*)?"
)
"""One number as a script writes it without `.item()`: `tensor(0.5, device='cuda:0')`."""
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?%?")


class RowReader:
    """The rows that one file or stream has given so far."""

    def __init__(self, step_field: str | None) -> None:
        """`step_field` is the field that the user named as the step."""
        self.step_field = step_field
        self.rows: list[Row] = []
        self.problems: list[str] = []
        """Why something was left out, for the first few times."""

    def leave_out(self, why: str) -> None:
        if len(self.problems) < MOST_PROBLEMS and why not in self.problems:
            self.problems.append(why)

    def row_of(self, fields: Mapping[str, Any], step_field: str | None = None) -> Row:
        """Raises `ValueError` for a step that is no whole number. An epoch may be anything."""
        values = self.values_of(fields)
        named = step_field or self.step_field
        counter = named or counter_among(values)
        if counter is None or counter not in values:
            return Row(None, values)
        count = values.pop(counter) if counter == STEP else values[counter]
        if isinstance(count, float) and abs(count) < 2**63:
            if counter.lower() == EPOCH:
                # What is logged at epoch 2.5 belongs to the epoch that ends at 3.
                return Row(math.ceil(count), values, counter=EPOCH)
            if count.is_integer():
                return Row(int(count), values, counter=counter)
        if counter in (STEP, named):
            raise ValueError(f"{counter} must be a whole number, not {count!r}")
        return Row(None, values)

    def values_of(self, fields: Mapping[str, Any]) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for name, value in fields.items():
            if type(value) is float:
                # Always the same NaN, so that rows which hold it can be equal.
                values[name] = value if value == value else math.nan
                continue
            try:
                values |= flattened({name: value})
            except TypeError as error:
                self.leave_out(str(error))
        return values


def value_of(text: str) -> float | str | None:
    """A number if the text spells one, NaN included, and None where it says that there is none."""
    text = text.strip()
    number = scalar[1] or scalar[2] if (scalar := _REPR.fullmatch(text)) else text
    if _THOUSANDS.fullmatch(number):
        number = number.replace(",", "")
    try:
        return float(number.removesuffix("%").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None if text.lower() in _ABSENT else text
