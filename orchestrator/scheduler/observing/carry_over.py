"""What earlier trials read in a worker's process, which a later one may get from a cache."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import PurePath
from typing import Any

from orchestrator.dependencies.record import UNSTEADY, Read

Files = dict[str, Read]

_PARTS = re.compile(r"[^\W_]+")


class CarryOver:
    """All of it counts for a later trial, with one exception.

    A file belongs to a parameter's value if it is named after it, as `conf/small.yaml` is after
    `model: small`. It does not count for a trial that has another value and used that one's file,
    unless some code or configuration that does count mentions it.
    """

    def __init__(self, texts: Mapping[str, bytes]) -> None:
        """`texts` are the files' contents, by `Read.source`."""
        self._texts = texts
        self._common: Files = {}
        self._owned: defaultdict[str, dict[str, Files]] = defaultdict(dict)
        """By parameter, and then by the word of its value."""
        self._homes: dict[str, Files] = {}
        self._digests: dict[str, str] = {}
        """Of the files as the process has them, if it keeps them in a cache."""

    @property
    def depends_on_values(self) -> bool:
        return bool(self._owned)

    def add(self, files: Files, values: Mapping[str, Any], unopened: Collection[str] = ()) -> None:
        """The `unopened` among the files were named or tracked, and are so anew for each trial."""
        words = _words(values)
        for path, read in files.items():
            if path in unopened:
                self._digests.setdefault(path, read.digest)
                continue
            self._digests[path] = read.digest
            if path not in self._homes:
                owner = _owner(path, words)
                self._homes[path] = (
                    self._owned[owner].setdefault(words[owner], {}) if owner else self._common
                )
            self._homes[path][path] = read

    def outdated(self, files: Files, unopened: Collection[str]) -> Files:
        """Those of the unopened files that a cache may hold in an earlier version."""
        return {
            path: Read(UNSTEADY, is_pattern=read.is_pattern)
            for path, read in files.items()
            if path in unopened and self._digests.get(path, read.digest) != read.digest
        }

    def discard(self, paths: Collection[str]) -> None:
        for path in self._homes.keys() & paths:
            del self._homes.pop(path)[path]

    def counted(self, values: Mapping[str, Any], opened: Files) -> Files:
        """For a trial with these values, which itself `opened` those files."""
        files, words = dict(self._common), _words(values)
        others: defaultdict[str, Files] = defaultdict(dict)
        for name, by_word in self._owned.items():
            own = by_word.get(words.get(name, ""), {})
            # A module is run only once, so a later trial cannot be seen to use it.
            has_own = any(path in opened or path.endswith(".py") for path in own) or any(
                _owner(path, words) == name and path not in self._homes for path in opened
            )
            for word, theirs in by_word.items():
                (others[word] if has_own and word not in words.values() else files).update(theirs)
        unsearched = [*files.values(), *opened.values()]
        while others and unsearched:
            mentioned = _mentioned(self._texts.get(unsearched.pop().source or "", b""))
            for word in [word for word in others if mentioned.issuperset(_PARTS.findall(word))]:
                unsearched += others[word].values()
                files |= others.pop(word)
        return files


@functools.lru_cache(maxsize=1024)
def _mentioned(text: bytes) -> frozenset[str]:
    return frozenset(_PARTS.findall(text.decode(errors="replace")))


def _words(values: Mapping[str, Any]) -> dict[str, str]:
    """`small` for the values `small`, `conf/small.yaml` and `small.py:Model`."""
    words = {}
    for name, value in values.items():
        if type(value) is int:
            words[name] = str(value)
        elif isinstance(value, str) and PurePath(value.partition(":")[0]).stem:
            words[name] = PurePath(value.partition(":")[0]).stem
    return words


def _owner(path: str, words: Mapping[str, str]) -> str | None:
    """The parameter whose word stands last in the path."""
    ends = {
        name: found.end()
        for name, word in words.items()
        for found in re.finditer(rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])", path)
    }
    return max(ends, key=ends.__getitem__, default=None)
