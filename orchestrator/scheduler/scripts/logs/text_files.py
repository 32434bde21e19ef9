"""CSV, JSON Lines and JSON files, which may grow or be written anew while they are read."""

from __future__ import annotations

import csv
import json
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.scheduler.scripts.logs.rows import STEP_FIELDS, Row, Unreadable, row_of, value_of

_LINE_ENDS = (b"\n", b"\r")
_DELIMITERS = ",\t;"
_DECIMAL_COMMA = re.compile(r"^(\s*-?\d+),(\d+(?:[eE][-+]?\d+)?\s*)$")


class _LineFile:
    """Reads each line once, unless the file's first or latest lines show that it was rewritten."""

    def __init__(self, path: Path, step_field: str | None, name: str | None = None) -> None:
        self._path = path
        self._step_field = step_field
        self._name = name or path.name
        self._begin()

    def read(self, final: bool) -> Iterator[Row | Unreadable]:
        for line in self._new_lines(final):
            self._number += 1
            try:
                fields = self._fields(line.decode("utf-8-sig", "replace"))
                if fields is not None:
                    yield row_of(fields, self._step_field)
            except (ValueError, csv.Error) as error:
                if line.endswith(_LINE_ENDS) or self._number == 1:
                    yield Unreadable(f"line {self._number} of {self._name}: {error}")

    def skip(self) -> None:
        # A torn last line goes too, or it would spoil the first line of the next writer.
        deque(self.read(final=True), maxlen=0)

    def _begin(self) -> None:
        self._offset = self._number = 0
        self._first = self._latest = b""

    def _new_lines(self, final: bool) -> list[bytes]:
        with self._path.open("rb") as file:
            first = file.read(len(self._first))
            file.seek(self._offset - len(self._latest))
            if (first, file.read(len(self._latest))) != (self._first, self._latest):
                self._begin()
                file.seek(0)
            lines = file.read().splitlines(keepends=True)
        if lines and not lines[-1].endswith(_LINE_ENDS) and not final:
            lines.pop()
        if lines:
            self._offset += sum(map(len, lines))
            self._first, self._latest = self._first or lines[0], lines[-1]
        return lines

    def _fields(self, line: str) -> dict[str, Any] | None:
        raise NotImplementedError


class JsonLines(_LineFile):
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
    """One that was not written for us."""

    def _fields(self, line: str) -> dict[str, Any] | None:
        if self._number == 1 and line.strip()[:2] in ("{", "[", "[{"):
            raise ValueError("this is one JSON value, so its source is `json`, not `jsonl`")
        fields = super()._fields(line)
        return fields and _with_numbers(fields)


class Csv(_LineFile):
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
            self._header = names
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
        is_fuller = len(new) > len(old) or bool(new & {*STEP_FIELDS, self._step_field})
        return bool(new & old) or (is_fuller and not self._has_rows)


class JsonFile:
    """One final object, a list of rows, or a Hugging Face Trainer's state with its history."""

    def __init__(self, path: Path, step_field: str | None) -> None:
        self._path = path
        self._step_field = step_field

    def read(self, final: bool) -> Iterator[Row | Unreadable]:
        try:
            content = _with_numbers(json.loads(self._path.read_bytes()))
            match content:
                case {"log_history": list(rows)} | list(rows) if all(type(r) is dict for r in rows):
                    yield from [row_of(fields, self._step_field) for fields in rows]
                case dict():
                    yield (
                        row_of(content, self._step_field)
                        if self._step_field
                        else Row(None, content)
                    )
                case _:
                    raise ValueError('expected an object, such as {"loss": 0.5}')
        except ValueError as error:
            if final:
                # mmcv, Detectron2 and Ray Tune give such files the suffix .json.
                hint = ". For an object on each line, use `jsonl`" * ("Extra data" in str(error))
                yield Unreadable(f"{self._path.name}: {error}{hint}")

    def skip(self) -> None:
        pass


def _with_numbers(value: Any) -> Any:
    """Some logs, such as fairseq's, write their numbers in quotes."""
    if isinstance(value, dict):
        return {name: _with_numbers(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_numbers, value))
    return value_of(value) if isinstance(value, str) else value
