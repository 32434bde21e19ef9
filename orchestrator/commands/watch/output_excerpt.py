"""The lines of a trial's output that the live page has room for."""

from __future__ import annotations

import re
from itertools import groupby

from orchestrator.terminal import shown_lines
from orchestrator.words import counted

OUTPUT_LINES = 20
LINE_LENGTH = 300
LINES_BEFORE_TRACEBACK = 5

_TRACEBACK = "Traceback (most recent call last)"
# torchrun puts a rank before each line.
_FRAME = re.compile(r'(\[rank\d+\]:)? +File "(?P<path>.*)", line \d+')
_SOURCE_LINE = re.compile(r"(\[rank\d+\]:)? {4}")
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python[\d.]+/|^<frozen ")


def last_lines(output: str) -> list[str]:
    return _shown(output.rstrip().split("\n")[-OUTPUT_LINES:])


def failure_lines(output: str) -> list[str]:
    """Its tracebacks without the frames of libraries, from the first cause to the last error."""
    before, found, rest = output.rstrip().partition(_TRACEBACK)
    if not found:
        return last_lines(output)
    lines = _without_library_frames((found + rest).split("\n"))
    if (hidden := len(lines) - 2 * OUTPUT_LINES) > 1:
        lines[OUTPUT_LINES:-OUTPUT_LINES] = [f"[… {counted(hidden, 'line')} …]"]
    return _shown([*before.splitlines()[-LINES_BEFORE_TRACEBACK:], *lines])


def _without_library_frames(lines: list[str]) -> list[str]:
    marked, in_library = [], False
    for line in lines:
        if frame := _FRAME.match(line):
            in_library = bool(_LIBRARY.search(frame["path"]))
        elif not _SOURCE_LINE.match(line):
            in_library = False
        marked.append((in_library, line))
    kept: list[str] = []
    for in_library, group in groupby(marked, key=lambda each: each[0]):
        stretch = [line for _, line in group]
        frames = counted(sum(bool(_FRAME.match(line)) for line in stretch), "frame")
        kept += [f"  [… {frames} in libraries …]"] if in_library else stretch
    return kept


def _shown(lines: list[str]) -> list[str]:
    return [line[:LINE_LENGTH] for line in shown_lines("\n".join(lines))]
