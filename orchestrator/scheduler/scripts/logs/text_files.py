"""CSV, JSON Lines and JSON files, which may grow or be written anew while they are read."""

from __future__ import annotations

import csv
import json
import re
import zlib
from pathlib import Path
from typing import Any

from orchestrator.metric_log.rows import Row, is_counter
from orchestrator.scheduler.scripts.logs.fields import RowReader, value_of

Content = tuple[int, int]
"""A file's size and checksum."""

_LINE_ENDS = (b"\n", b"\r")
_DELIMITERS = ",\t;"
_DECIMAL_COMMA = re.compile(r"^(\s*-?\d+),(\d+(?:[eE][-+]?\d+)?\s*)$")


class TextFile(RowReader):
    """Its rows are those of the file as it is now, except what was there before the attempt."""

    def __init__(
        self, path: Path, step_field: str | None, inherited: Content | None = None, name: str = ""
    ) -> None:
        super().__init__(step_field)
        self.inherited = inherited
        """What earlier processes wrote, for as long as the file starts with it."""
        self.inherited_rows: list[Row] = []
        self._path = path
        self._name = name or path.name

    @staticmethod
    def content(path: Path) -> Content:
        return _content(path.read_bytes())

    def read(self, final: bool) -> None:
        """`final`: the script has ended well, so the file is whole."""
        raise NotImplementedError

    def goes_on_from_inherited(self) -> bool:
        """Whether its rows could as well be the rest of a longer run with the same first rows."""
        old, new = (
            next((row.step for row in rows if row.step is not None), None)
            for rows in (self.inherited_rows, self.rows)
        )
        return bool(self.inherited_rows and self.rows) and (old is None or new is None or new > old)

    def _inherited_part(self, data: bytes) -> bytes:
        start = data[: self.inherited[0]] if self.inherited else b""
        return start if _content(start) == self.inherited else b""


class _LineFile(TextFile):
    """Parses each line once, unless the file was written anew."""

    _parsed = b""
    _size = 0
    _inherited_size = -1

    def read(self, final: bool) -> None:
        data = self._path.read_bytes()
        inherited = self._inherited_part(data)
        if len(inherited) != self._inherited_size or not data.startswith(self._parsed):
            self._begin()
            # For the header. A torn last line goes too, or it would spoil the next writer's.
            self._parse(inherited, final=True)
            self.inherited_rows, self.rows, self.problems = self.rows, [], []
        self._size, self._inherited_size = len(data), len(inherited)
        self._parse(data, final)

    def has_grown(self) -> bool:
        """Whether it is worth reading, for a file that is as a rule only appended to."""
        return self._path.stat().st_size != self._size

    def _begin(self) -> None:
        self.rows, self.problems = [], []
        self._parsed, self._number = b"", 0

    def _parse(self, data: bytes, final: bool) -> None:
        end = len(data) if final else max(map(data.rfind, _LINE_ENDS)) + 1
        start = len(self._parsed)
        self._parsed = data[: max(start, end)]
        for line in data[start:end].splitlines(keepends=True):
            self._number += 1
            try:
                fields = self._fields(line.decode("utf-8-sig", "replace"))
                if fields is not None:
                    self._add(fields)
            except (ValueError, csv.Error) as error:
                if line.endswith(_LINE_ENDS) or self._number == 1:
                    self.leave_out(f"line {self._number} of {self._name}: {error}")

    def _add(self, fields: dict[str, Any]) -> None:
        self.rows.append(self.row_of(fields))

    def _fields(self, line: str) -> dict[str, Any] | None:
        raise NotImplementedError


class JsonLines(_LineFile):
    """One object on each line, as in the file `ORCH_METRICS`."""

    def _fields(self, line: str) -> dict[str, Any] | None:
        if not line.strip():
            return None
        try:
            fields = json.loads(line)
        except ValueError:
            fields = None
        if not isinstance(fields, dict):
            raise ValueError(
                f"found {line.strip()[:80]!r}; write one JSON object a line, "
                'such as {"loss": 0.5}'
            )
        return fields


class JsonLog(JsonLines):
    """JSON Lines that were not written for orch, and may have numbers in quotes."""

    def _fields(self, line: str) -> dict[str, Any] | None:
        if self._number == 1 and line.strip()[:2] in ("{", "[", "[{"):
            raise ValueError("this is one JSON value, so its source is `json`, not `jsonl`")
        fields = super()._fields(line)
        return fields and _with_numbers(fields)


class Csv(_LineFile):
    """Rows under a header, which may come again."""

    def _begin(self) -> None:
        super()._begin()
        self._header: list[str] = []
        self._delimiter = ","
        self._unclosed = ""
        self._has_rows = False

    def _fields(self, line: str) -> dict[str, Any] | None:
        line, self._unclosed = self._unclosed + line, ""
        if not line.strip(_DELIMITERS + " \r\n") or (line.startswith("#") and not self._header):
            return None
        if not self._header or not (self._has_rows or self._delimiter in line):
            self._delimiter = max(_DELIMITERS, key=line.count)
        [cells] = csv.reader([line], delimiter=self._delimiter, skipinitialspace=True)
        if line.count('"') % 2 and cells[-1].endswith(("\n", "\r")):
            self._unclosed = line
            return None
        if self._delimiter == ";":
            cells = [_DECIMAL_COMMA.sub(r"\1.\2", cell) for cell in cells]
        names, values = [cell.strip() for cell in cells], list(map(value_of, cells))
        if not any(isinstance(value, float) for value in values) and self._is_header(names):
            # As in pandas, a second `loss` is `loss.1`.
            before = (names[:index].count(name) for index, name in enumerate(names))
            self._header = [
                f"{n}.{i}" if n and i else n for n, i in zip(names, before, strict=True)
            ]
            return None
        if not self._header:
            raise ValueError("expected a header that names the columns")
        if len(cells) < len(self._header) or any(names[len(self._header) :]):
            raise ValueError(f"it has {len(cells)} fields, and the header {len(self._header)}")
        self._has_rows = True
        return {name: value for name, value in zip(self._header, values, strict=False) if name}

    def _is_header(self, names: list[str]) -> bool:
        """A script that resumes often writes its header again, and some put a title above it."""
        new, old = set(filter(None, names)), set(filter(None, self._header))
        is_fuller = len(new) > len(old) or self.step_field in new or any(map(is_counter, new))
        return bool(new & old) or (is_fuller and not self._has_rows)


class JsonFile(TextFile):
    """One final object, a list of rows, or a Hugging Face Trainer's state with its history."""

    def read(self, final: bool) -> None:
        data = self._path.read_bytes()
        self.problems = []
        if _content(data) == self.inherited:
            self.rows = []
            return
        try:
            self.rows = self._rows(_with_numbers(json.loads(data)))
        except ValueError as error:
            # Until the end it may be half written, and then its earlier rows stand.
            if final:
                why = f"{self._name}: {error}"
                if "Extra data" in why:
                    # mmcv, Detectron2 and Ray Tune give such files the suffix .json.
                    why += ". For an object on each line, use `jsonl`"
                self.rows, self.problems = [], [why]

    def _rows(self, content: Any) -> list[Row]:
        match content:
            case {"log_history": list(rows)} | list(rows) if all(type(r) is dict for r in rows):
                return list(map(self.row_of, rows))
            case dict() if self.step_field:
                return [self.row_of(content)]
            case dict():
                return [Row(None, self.values_of(content), is_summary=True)]
        raise ValueError('expected an object, such as {"loss": 0.5}')


def _content(data: bytes) -> Content:
    return len(data), zlib.crc32(data)


def _with_numbers(value: Any) -> Any:
    """Some logs, such as fairseq's, write their numbers in quotes."""
    if isinstance(value, dict):
        return {name: _with_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    return value_of(value) if isinstance(value, str) else value
