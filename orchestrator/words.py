"""Counts, times and flags, as both the terminal and the report write them."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s" if seconds >= 9.5 else f"{seconds:.2g} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.1f} min" if seconds < 600 else f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.1f} days"


def moment(seconds: float, *, exact: bool = True) -> str:
    """The local date and time, so many seconds after 1970. Unless `exact`, to the minute."""
    return time.strftime(
        "%Y-%m-%d %H:%M:%S" if exact else "%Y-%m-%d %H:%M", time.localtime(seconds)
    )


def size(count: int) -> str:
    """A number of bytes in words, such as "1.5 MB"."""
    power = min(4, int(math.log(max(1, count) / 0.9995, 1000)))
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def flag_words(sets: Sequence[str], wheres: Sequence[str]) -> list[str]:
    pairs = [("--set", value) for value in sets] + [("--where", value) for value in wheres]
    return [word for pair in pairs for word in pair]


def with_flags(name: str, sets: Sequence[str], wheres: Sequence[str]) -> str:
    return f"{name} {shlex.join(flag_words(sets, wheres))}".rstrip()
