"""Gathers what is wrong with a grid, so that one message reports all of it."""

from __future__ import annotations

import difflib
import json
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import InputError

MOST_MISTAKES = 50
MOST_CHOICES = 60
LONGEST_VALUE = 80


class Place(NamedTuple):
    """A line of a file, or a flag."""

    source: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


class Mistake(NamedTuple):
    place: Place
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class Mistakes:
    def __init__(self, found: Iterable[Mistake] = ()) -> None:
        self.found = dict.fromkeys(found)

    def add(self, place: Place, message: str) -> None:
        self.found[Mistake(place, message)] = None
        if len(self.found) > MOST_MISTAKES:
            raise InputError(f"{self.error()}\n... and perhaps more")

    @contextmanager
    def at(self, place: Place, subject: str = "") -> Iterator[None]:
        """Notes a `ValueError` of the block as a mistake, and goes on after the block."""
        try:
            yield
        except ValueError as error:
            self.add(place, about(subject, error))

    def error(self) -> InputError:
        return InputError("\n".join(map(str, sorted(self.found, key=lambda found: found.place))))

    def raise_any(self) -> None:
        if self.found:
            raise self.error()


class UnknownChoiceError(ValueError):
    """A value is none of those allowed. Whoever knows the parameter's name words the message."""

    def __init__(self, value: object, choices: Iterable[object]) -> None:
        self.value = value
        self.choices = list(choices)
        super().__init__(unknown("value", value, self.choices))


def about(subject: str, error: ValueError) -> str:
    if subject and isinstance(error, UnknownChoiceError):
        return unknown(subject, error.value, error.choices)
    return f"{subject}: {error}" if subject else str(error)


def shown(value: object) -> str:
    """A user's value for a message: quoted, short, and without control characters."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= LONGEST_VALUE else text[:LONGEST_VALUE] + "..."


def nearest(word: object, choices: Iterable[object]) -> str | None:
    folded = {str(choice).casefold(): str(choice) for choice in choices}
    close = difflib.get_close_matches(str(word)[:LONGEST_VALUE].casefold(), folded, n=1)
    return folded[close[0]] if close else None


def did_you_mean(word: object, choices: Iterable[object], otherwise: str = ".") -> str:
    """Ends a sentence about an unknown word, with the closest choice where one is close."""
    close = nearest(word, choices)
    return f"; did you mean {shown(close)}?" if close else otherwise


def listed(choices: Iterable[object]) -> str:
    texts = [c if isinstance(c, str) and c.isprintable() else shown(c) for c in choices]
    more = f" and {len(texts) - MOST_CHOICES:,} more" if len(texts) > MOST_CHOICES else ""
    return (", ".join(texts[:MOST_CHOICES]) or "none") + more


def unknown(kind: str, word: object, choices: Iterable[object]) -> str:
    choices = list(choices)
    return f"unknown {kind} {shown(word)}{did_you_mean(word, choices)} Choices: {listed(choices)}"


def users_traceback(error: BaseException) -> str:
    """An exception with the frames of the user's code, and without ours or importlib's."""
    ours = str(Path(__file__).parents[1])
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if not frame.filename.startswith((ours, "<frozen")) and "importlib" not in frame.filename
    ]
    return "".join(report.format()).rstrip()
