"""Words for the terminal. Everything is printed as plain text, whatever a user's values hold."""

from __future__ import annotations

import contextlib
import json
import logging
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_STYLE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


def escape_controls(text: str) -> str:
    """Spells out control characters, which would otherwise command the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def shown_lines(output: str) -> list[str]:
    """A trial's output without colours, and with each progress bar as it was last drawn."""
    lines = _STYLE.sub("", output).removesuffix("\n").split("\n") if output else []
    return [escape_controls(line.rstrip("\r").rpartition("\r")[2]) for line in lines]


def show(text: str, *, flush: bool = False) -> None:
    """A command's answer, on standard output."""
    print(escape_controls(text), flush=flush)


def say(text: str) -> None:
    """Progress and warnings, on standard error, which a closed terminal may have taken away."""
    with contextlib.suppress(OSError):
        print(escape_controls(text), file=sys.stderr, flush=True)


class _SayOnce(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            say(f"warning: {message}")


@contextlib.contextmanager
def warnings_said() -> Iterator[None]:
    """Says each of the package's logged warnings once, however a workload sets up logging."""
    logger, handler = logging.getLogger("orchestrator"), _SayOnce()
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.propagate = True
        logger.removeHandler(handler)


def settings(encoded: Mapping[str, Any]) -> str:
    """`N=80 target=sketch`, from parameter columns and their JSON text."""
    pairs = ((name.removeprefix("param."), text) for name, text in encoded.items())
    return " ".join(f"{name}={_bare(str(text))}" for name, text in pairs if text is not None)


def _bare(text: str) -> str:
    return json.loads(text) if re.fullmatch(r'"[A-Za-z][\w.:/-]*"', text) else text


def columns(rows: Sequence[Sequence[str]], indent: str = "") -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)) for row in rows)
    return "\n".join(indent + line.rstrip() for line in lines)


CANCELLED_LINE = "Cancelled trials are skipped until `orch submit --rerun cancelled`."


def early_line(count: int) -> str:
    return (
        f"`stop_if` ended {count:,} of the trials that are done. "
        "`orch submit --rerun early` runs those again."
    )
