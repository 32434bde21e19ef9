"""What a store remembers about a workload: first defaults, and earlier releases' acceptances.

Notes are files that are only ever added, so that grids which share a store need no lock.
"""

from __future__ import annotations

import hashlib
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from orchestrator.store.files import LONGEST_NAME, Files, file_name
from orchestrator.store.opening import read_json, write_json

Defaults = Mapping[str, str | None]
"""Each parameter's encoded default when the store first saw it. None: it had none."""


def noted_defaults(files: Files, workload: str, version: str) -> Defaults:
    noted: dict[str, str | None] = {}
    for note in _read(files, "defaults", f"{workload} {version}"):
        noted = note | noted
    return noted


def noted_since(files: Files, workload: str, version: str) -> dict[str, int]:
    """When each parameter was first noted, in nanoseconds since 1970."""
    since: dict[str, int] = {}
    for name in _names(files, "defaults", f"{workload} {version}"):
        since = dict.fromkeys(read_json(files, name), int(name.rsplit("-", 2)[1])) | since
    return since


def copy_defaults(source: Files, target: Files, workload: str, version: str) -> None:
    """For a target that has noted none."""
    for name in _names(source, "defaults", f"{workload} {version}"):
        write_json(target, name, read_json(source, name))


def disputed_defaults(files: Files, workload: str, version: str) -> dict[str, list[str | None]]:
    """The parameters that were noted with more than one default."""
    return _disputes(_read(files, "defaults", f"{workload} {version}"))


def has_disputes(files: Files, workload: str) -> bool:
    """Whether any version of the workload may have `disputed_defaults`."""
    versions: defaultdict[str, list[str]] = defaultdict(list)
    for name in files.names("defaults"):
        # A long name is cut short.
        if name.startswith(file_name(f"{workload} ")[: LONGEST_NAME // 2]):
            versions[name.partition("@")[0]].append(f"defaults/{name}")
    noted_again = (names for names in versions.values() if len(names) > 1)
    return any(_disputes([read_json(files, name) for name in names]) for names in noted_again)


def _disputes(notes: Iterable[Defaults]) -> dict[str, list[str | None]]:
    values: defaultdict[str, dict[str | None, None]] = defaultdict(dict)
    for note in notes:
        for name, default in note.items():
            values[name][default] = None
    return {name: list(defaults) for name, defaults in values.items() if len(defaults) > 1}


def note_defaults(files: Files, workload: str, version: str, defaults: Defaults) -> bool:
    """False if another submit noted different ones first: ids made under these are then wrong."""
    if defaults.keys() - noted_defaults(files, workload, version).keys():
        _add(files, "defaults", f"{workload} {version}", dict(defaults))
    noted = noted_defaults(files, workload, version)
    return all(noted[name] == default for name, default in defaults.items())


class Stamp(NamedTuple):
    """A code and a data fingerprint, shortened to fit a file's name."""

    code: str
    data: str

    @classmethod
    def of(cls, code: str | None, data: str | None) -> Stamp:
        return cls(_short("code", code), _short("data", data))


def _short(kind: str, fingerprint: str | None) -> str:
    return hashlib.blake2b(f"{kind}{fingerprint or ''}".encode(), digest_size=6).hexdigest()


class Accepted:
    """Which fingerprints an earlier release counted as one, for the whole store."""

    def __init__(self, files: Files, workload: str) -> None:
        self._same_as: dict[str, str] = {}
        for note in _read(files, "accepted", workload):
            for old, new in note:
                if self._root(old) != self._root(new):
                    self._same_as[self._root(old)] = self._root(new)

    @property
    def is_empty(self) -> bool:
        return not self._same_as

    def canonical(self, stamp: Stamp) -> Stamp:
        return Stamp(self._root(stamp.code), self._root(stamp.data))

    def _root(self, fingerprint: str) -> str:
        while fingerprint in self._same_as:
            fingerprint = self._same_as[fingerprint]
        return fingerprint


def _names(files: Files, folder: str, subject: str) -> list[str]:
    prefix = f"{file_name(subject)}@"
    return [f"{folder}/{name}" for name in files.names(folder) if name.startswith(prefix)]


def _read(files: Files, folder: str, subject: str) -> list[Any]:
    return [read_json(files, name) for name in _names(files, folder, subject)]


def _add(files: Files, folder: str, subject: str, note: object) -> None:
    # Numbered before it is timed, so that a slow clock cannot put a note before those it has seen.
    count = len(_read(files, folder, subject))
    unique = f"{count:06}-{time.time_ns()}-{uuid.uuid4().hex[:8]}"
    write_json(files, f"{folder}/{file_name(subject)}@{unique}.json", note)
