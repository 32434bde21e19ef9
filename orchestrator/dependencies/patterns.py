"""Sets of files that a pattern such as `data/**/*.jpg` names, and one digest for each set."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.dependencies.digests import set_digest

_MARKS = ({"store.json", "records"}, {"pyvenv.cfg"}, {"conda-meta"}, {"CACHEDIR.TAG"})
"""The names that mark a folder as a store, a Python installation or a cache."""

_WILDCARD = re.compile(r"(\*\*/|\*\*|\*|\?|\[[^/][^/\]]*\])")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Track:
    """The grid key `track`, for a grid in that folder."""

    def __init__(self, entries: Sequence[str], folder: Path) -> None:
        self.added = [entry for entry in entries if not entry.startswith("!")]
        left_out = (entry[1:] for entry in entries if entry.startswith("!"))
        self._left_out = [_expression(anchored(entry, folder)) for entry in left_out]

    def leaves_out(self, path: str) -> bool:
        """`path` is absolute."""
        return any(expression.fullmatch(path) for expression in self._left_out)

    def matching(self, pattern: str) -> list[str]:
        """The files that an `anchored` pattern names, or that lie in a folder that it names."""
        fixed = _fixed_start(pattern)
        if os.path.isfile(fixed):  # noqa: PTH113
            return [] if self.leaves_out(fixed) else [fixed]
        rest = pattern.split("/")[fixed.rstrip("/").count("/") + 1 :]
        expression = _expression(pattern)
        found = filter(expression.fullmatch, _walk(fixed, rest, set()))
        return sorted(path for path in found if not self.leaves_out(path))


def is_marked(folder: Path | str) -> bool:
    """Whether a folder is a store, a Python installation or a cache."""
    return any(all(os.path.lexists(f"{folder}/{name}") for name in mark) for mark in _MARKS)


def anchored(pattern: str, folder: Path | str) -> str:
    return os.path.normpath(Path(glob.escape(str(folder)), os.path.expanduser(pattern)))  # noqa: PTH111


def signature(pattern: str, files: Sequence[str]) -> str | None:
    """The digest of the files that match an `anchored` pattern. None if there are none."""
    return set_digest(_fixed_start(pattern), files) if files else None


def _fixed_start(pattern: str) -> str:
    """The path of its leading parts that hold no wildcard."""
    names = []
    for part in pattern.split("/"):
        name = re.sub(r"\[([*?[])\]", r"\1", part)
        if glob.escape(name) != part:
            break
        names.append(name)
    return "/".join(names) or "/"


@functools.lru_cache(maxsize=256)
def _expression(pattern: str) -> re.Pattern[str]:
    """It also matches all that lies below a match."""
    pieces = []
    for index, piece in enumerate(_WILDCARD.split(pattern)):
        if index % 2 == 0:
            pieces.append(re.escape(piece))
        elif piece in _WILDCARDS:
            pieces.append(_WILDCARDS[piece])
        else:
            members = re.escape(piece[1:-1]).replace("\\-", "-")
            pieces.append(f"[{re.sub('^!', '^', members)}]")
    return re.compile("".join(pieces) + "(?:/.*)?", re.DOTALL)


def _walk(folder: str, rest: Sequence[str], followed: set[str]) -> Iterator[str]:
    """`rest` are the pattern's remaining parts, which spare the folders that cannot match."""
    entries = []
    with contextlib.suppress(OSError), os.scandir(folder) as found:
        entries = list(found)
    names = {entry.name for entry in entries}
    if any(mark <= names for mark in _MARKS):
        return
    wanted = None if not rest or "**" in rest[0] else _expression(rest[0])
    for entry in sorted(entries, key=lambda entry: entry.name):
        if entry.name.startswith((".", "__pycache__")):
            continue
        if wanted is not None and not wanted.fullmatch(entry.name):
            continue
        if entry.is_symlink() and not os.path.exists(entry):  # noqa: PTH110
            continue
        if entry.is_file():
            yield entry.path
        elif entry.is_dir() and _is_first_visit(entry, followed):
            yield from _walk(entry.path, rest[1:] if wanted else (), followed)


def _is_first_visit(entry: os.DirEntry[str], followed: set[str]) -> bool:
    if not entry.is_symlink():
        return True
    target = os.path.realpath(entry.path)
    is_new = target not in followed
    followed.add(target)
    return is_new
