"""Reads a table from a CSV file as people save it, for `orch import csv` and `published:`.

The file is UTF-8, separated by commas, semicolons, tabs or `|`. Its header can be in any letter
case, and titles, empty rows, notes and a last row of totals are skipped. Numbers can have a decimal
point or comma, and separators between thousands, so `1,234` is an error unless others in the file
show what it means. An empty field, a dash, `NA`, `n/a` and `null` are missing, but `NaN` is not.
"""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

MOST_BYTES = 200 << 20
LINES_ABOVE_HEADER = 50
WANDB_COLUMNS = (
    *("Name", "State", "Notes", "User", "Tags", "Created", "Runtime", "Sweep", "Group", "ID"),
    *("Job Type", "Hostname", "Updated", "End Time", "Commit", "GitHub", "Description", "Agent"),
    *("GPU Count", "GPU Type"),
)
"""What W&B's export of runs says about each, beside its config and summary."""

_SEPARATORS = ",;\t|"
_MISSING = {"", "-", "--", "–", "—", "−", "n/a", "na", "n.a.", "#n/a", "null"}
_FOOTERS = {"total", "totals", "grand total", "sum", "mean", "average", "avg"}
_STATISTICS = _FOOTERS | {"median", "min", "max", "best", "all", "std", "stdev", "sd", "se", "sem"}
_NUMBER = re.compile(r"([-+]?)(\d[\d.,' ]*|[.,]\d+)(e[-+]?\d{1,4})? ?(%?)")
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)")
_GROUPED = r"[1-9]\d{0,2}(%s\d{3})+"


class TableError(ValueError):
    """Says what is wrong, in words that can follow the file's name and a colon."""


class Line(NamedTuple):
    number: int
    cells: dict[str, str]
    """By column, without those that are empty or say that a value is missing."""


@dataclass(frozen=True)
class Table:
    columns: list[str]
    lines: list[Line]
    separator: str

    def column(self, name: str) -> str | None:
        """The column of that name, whatever its case and spaces."""
        alike = (column for column in self.columns if folded(column) == folded(name))
        return name if name in self.columns else next(alike, None)

    @property
    def is_wandb_export(self) -> bool:
        present = {name for name in WANDB_COLUMNS if self.column(name)}
        return "Name" in present and not present.isdisjoint(("State", "Created", "Runtime"))

    def unfinished(self, line: Line) -> str | None:
        """The state of a W&B run that did not finish, such as "crashed"."""
        state = line.cells.get(self.column("State") or "", "finished").lower()
        return state if state != "finished" and self.is_wandb_export else None

    def sums_up_seeds(self, line: Line, seeds: str | None) -> bool:
        """Whether the line's seed is a word such as `mean` or `std`, or any word among numbers."""
        seed = line.cells.get(seeds or "", "0")
        if seeds is None or _readings(seed):
            return False
        return seed.lower() in _STATISTICS or seeds in self._numeric

    def has_lists(self, column: str, metrics: Iterable[str]) -> bool:
        """Whether a parameter's commas part items, as in 64,128, and are not within numbers."""
        texts = [line.cells[column] for line in self.lines if "," in line.cells.get(column, "")]
        if not texts or not all(map(_readings, texts)):
            return bool(texts)
        if set().union(*(self._decimal_marks[metric] for metric in metrics)) == {","}:
            return False
        return self.separator == "," and not any(text.endswith(",000") for text in texts)

    def holds_numbers(self, column: str) -> bool:
        """Whether at least half of its cells do."""
        return column in self._numeric

    def number(self, line: Line, column: str, text: str | None = None) -> float | None:
        """That cell, or `text` from it, as a number. None for other text. 5% is 0.05."""
        text = line.cells[column] if text is None else text
        if _NOT_FINITE.fullmatch(_plain(text)):
            return float(_plain(text))
        readings = _readings(text)
        if len(set(readings.values())) < 2:
            return next(iter(readings.values()), None)
        marks = self._decimal_marks[column] or set().union(*self._decimal_marks.values())
        # Without any sign of another convention, a point is a decimal point.
        if not marks and "," not in text:
            return readings["."]
        if len(marks) == 1 and (marks == {"."} or "," in text or self._decimal_marks[column]):
            return readings[min(marks)]
        either = " or ".join(f"{number:g}" for number in sorted(readings.values()))
        raise TableError(
            f'line {line.number}: "{text}" in the column {column} could mean {either}. '
            "Save the file with decimal points, and without separators between thousands"
        )

    @cached_property
    def _numeric(self) -> set[str]:
        lead: Counter[str] = Counter()
        for line in self.lines:
            for column, text in line.cells.items():
                lead[column] += 1 if _readings(text) or _NOT_FINITE.fullmatch(_plain(text)) else -1
        return {column for column, by in lead.items() if by >= 0}

    @cached_property
    def _decimal_marks(self) -> dict[str, set[str]]:
        """For each column, the marks that its unambiguous numbers use."""
        marks: dict[str, set[str]] = {column: set() for column in self.columns}
        for line in self.lines:
            for column, text in line.cells.items():
                for part in text.split("±") if "," in text or "." in text else ():
                    readings = _readings(part)
                    if len(readings) == 1:
                        marks[column].update(readings)
        return marks


def read_table(path: Path, expected: Collection[str]) -> Table:
    """The header is the line that has most of the `expected` names. Raises `TableError`."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise TableError(f"it is larger than {MOST_BYTES >> 20} MB")
        text = path.read_text(encoding="utf-8-sig")
        separator, header_line, header = _header(text, {folded(name) for name in expected})
        below = [row for row in _rows(text, separator) if row[0] > header_line]
    except OSError as error:
        raise TableError(error.strerror) from None
    except UnicodeDecodeError:
        raise TableError('it is not UTF-8 text. Save it as "CSV UTF-8"') from None
    except csv.Error as error:
        raise TableError(f"it is not CSV ({error})") from None
    # pandas writes its index without a name, and reads that back as "Unnamed: 0".
    columns = [name for name in header if name and not re.fullmatch(r"Unnamed: \d+", name)]
    if twice := [name for name, count in Counter(columns).items() if count > 1]:
        raise TableError(f'line {header_line}: there are two columns "{twice[0]}"')
    lines = list(_lines(below, header, set(columns)))
    if lines and _is_footer(lines[-1], lines[:-1]):
        lines.pop()
    return Table(columns, lines, separator)


def folded(name: str) -> str:
    """So that "Test Accuracy" is test_accuracy."""
    return re.sub(r"[\s_-]+", "", name.casefold())


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each row that is not empty."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells):
            yield reader.line_num, cells


def _header(text: str, expected: set[str]) -> tuple[str, int, list[str]]:
    """The separator, and the header's line number and names."""
    candidates = [
        (len(expected & set(map(folded, cells))), sum(map(bool, cells)), -number, separator, cells)
        for separator in _SEPARATORS
        for number, cells in islice(_rows(text, separator), LINES_ABOVE_HEADER)
    ]
    if not candidates:
        raise TableError("it is empty")
    *_, earliness, separator, cells = max(candidates, key=lambda candidate: candidate[:3])
    return separator, -earliness, cells


def _lines(
    rows: Iterable[tuple[int, list[str]]], header: list[str], columns: set[str]
) -> Iterator[Line]:
    width = max(index for index, name in enumerate(header, 1) if name)
    for number, cells in rows:
        is_remark = width > 1 and not any(cells[1:])
        if is_remark or cells[:width] == header[:width] or cells[0].startswith("# "):
            continue
        if len(cells) < width or any(cells[width:]):
            raise TableError(
                f"line {number} has {len(cells)} fields, and the header {width}. A value that "
                "holds the separator needs quotes, and one that is missing an empty field"
            )
        named = ((name, cell) for name, cell in zip(header, cells, strict=False) if name in columns)
        yield Line(number, {name: cell for name, cell in named if cell.lower() not in _MISSING})


def _is_footer(line: Line, others: list[Line]) -> bool:
    """A row of totals, unless its label is a value of that column, as in `pooling: mean`."""
    column, label = next(iter(line.cells.items()), ("", ""))
    if label.lower().rstrip(":") not in _FOOTERS or not others:
        return False
    texts = [other.cells[column] for other in others if column in other.cells]
    return label.lower().startswith(("total", "grand")) or all(map(_readings, texts))


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text)
    return re.sub(r"\s", " ", text.strip().lower()).replace("−", "-").replace("’", "'")


def _readings(text: str) -> dict[str, float]:
    """The number that the text spells with each decimal mark that it allows."""
    match = _NUMBER.fullmatch(_plain(text))
    if match is None:
        return {}
    sign, digits, exponent, percent = match.groups("")
    readings = {}
    for mark, other in (".,", ",."):
        whole, _, fraction = digits.strip().partition(mark)
        is_grouped = not exponent and re.fullmatch(_GROUPED % f"[{other}' ]", whole)
        if (is_grouped or re.fullmatch(r"\d*", whole)) and re.fullmatch(r"\d*", fraction):
            number = Decimal(sign + re.sub(r"\D", "", whole) + f".{fraction}0{exponent}")
            readings[mark] = float(number / 100 if percent else number)
    return readings
