"""Metrics in what a script prints."""

from __future__ import annotations

import contextlib
import os
import re
import selectors
import subprocess
import threading
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.metric_log.rows import Row
from orchestrator.scheduler.scripts.logs.fields import RowReader, value_of
from orchestrator.threads import in_background

LONGEST_LINE = 1 << 16
_PIPE_BYTES = 1 << 20
"""The most that a pipe can hold."""
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")
_LINE_END = re.compile(rb"(\r\n|\r|\n)")
_TQDM_BAR = re.compile(r".*?\[(\d+:)+\d\d[<,].*?(/s|s/\w+)([^\[\]]|\[[^\]]*\])*\] *")


class Pattern(NamedTuple):
    expression: re.Pattern[str]
    step_field: str | None


class _Line(NamedTuple):
    matches: list[tuple[Pattern, dict[str, str | None]]]
    bar: int | None
    """Which progress bar it is a drawing of."""


class PrintedLines(RowReader):
    """A printed line gives a row. A progress bar withdraws what it draws over at the same step."""

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        super().__init__(None)
        self.patterns = patterns
        self.matched: set[Pattern] = set()
        self._lines: deque[_Line] = deque()
        self._unfinished = b""
        self._after_return = False
        self._bar = 0
        self._step: int | None = None
        """The one that was printed last."""
        self._drawn: dict[frozenset[str], tuple[object, int]] = {}
        """For the metrics of a bar: the step or bar of their latest row, and its position."""

    def hear(self, chunk: bytes) -> None:
        """Is given the script's output, from another thread. An empty chunk ends it."""
        data = self._unfinished + (chunk or b"\n")
        # A carriage return at the end may be the first half of a line end.
        held = b"\r" if data.endswith(b"\r") else b""
        *parts, rest = _LINE_END.split(data.removesuffix(held))
        self._unfinished = rest[-LONGEST_LINE:] + held
        for line, end in zip(parts[::2], parts[1::2], strict=True):
            text = _TERMINAL_CODES.sub("", line.decode(errors="replace"))
            is_drawing = self._after_return or end == b"\r"
            bar = _TQDM_BAR.match(text) if self._after_return else None
            if bar is not None:
                # What is printed while a bar is shown follows it on the same line.
                self._match(bar[0], self._bar)
                self._match(text[bar.end() :], None)
            else:
                self._match(text, self._bar if is_drawing else None)
            self._after_return = end == b"\r"
            if not self._after_return or text.isspace():
                self._bar += 1

    def read(self) -> bool:
        """Returns whether there was anything new."""
        count = len(self._lines)
        for _ in range(count):
            line = self._lines.popleft()
            for row in self._rows_in(line):
                self._add(row, line.bar)
        return count > 0

    def _match(self, text: str, bar: int | None) -> None:
        matches = [
            (pattern, match.groupdict())
            for pattern in self.patterns
            for match in pattern.expression.finditer(text)
        ]
        if text and matches:
            self._lines.append(_Line(matches, bar))

    def _rows_in(self, line: _Line) -> list[Row]:
        """One row, unless the line gives a metric or a step twice."""
        rows: list[Row] = []
        for pattern, groups in line.matches:
            self.matched.add(pattern)
            try:
                fields = {name: _value(text) for name, text in groups.items()}
                row = self.row_of(fields, pattern.step_field)
            except ValueError as error:
                self.leave_out(f"in the output, {error}")
                continue
            if rows and _can_join(rows[-1], row):
                rows[-1] = _joined(rows[-1], row)
            else:
                rows.append(row)
        return rows

    def _add(self, row: Row, bar: int | None) -> None:
        if row.step is not None:
            self._step = row.step
        if bar is not None:
            moment = ("bar", bar) if self._step is None else self._step
            names = frozenset(row.values)
            # Later drawings often show more metrics than the first.
            for shown, (its_moment, position) in list(self._drawn.items()):
                if its_moment == moment and shown <= names:
                    del self._drawn[shown]
                    self.rows[position], self._drawn[names] = row, (moment, position)
                    return
            self._drawn[names] = moment, len(self.rows)
        self.rows.append(row)


def _can_join(one: Row, other: Row) -> bool:
    same_step = None in (one.step, other.step) or one.step == other.step
    return same_step and set(one.metrics()).isdisjoint(other.metrics())


def _joined(one: Row, other: Row) -> Row:
    stepped = other if one.step is None else one
    return stepped._replace(values={**one.values, **other.values})


def _value(text: str | None) -> float | str | None:
    r"""`\S+` also catches what stands around a number, as in tqdm's `loss=0.5]`."""
    whole = value_of(text or "")
    number = value_of(whole.lstrip("([").rstrip(",;:.)]}|")) if isinstance(whole, str) else None
    return number if isinstance(number, float) else whole


def overheard(
    process: subprocess.Popen[bytes], printed: PrintedLines
) -> contextlib.AbstractContextManager[None]:
    """Passes what a process prints into its pipe on to our own output, and to `printed`.

    Both of its streams share that pipe, since two pipes would lose the order of their lines.
    """
    if process.stdout is None:
        return contextlib.nullcontext()
    pipe = process.stdout.fileno()

    def listen(ended: threading.Event) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            last = False
            # A process that the script left behind can hold the pipe open for ever.
            while not last:
                last = ended.is_set()
                if not selector.select(0.05):
                    continue
                chunk = os.read(pipe, _PIPE_BYTES)
                if not chunk:
                    break
                with contextlib.suppress(OSError), open(1, "wb", closefd=False) as stream:
                    stream.write(chunk)
                printed.hear(chunk)
        printed.hear(b"")

    return in_background(listen)
