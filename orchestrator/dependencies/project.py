"""A project's files as they are now, set against what a result read."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.dependencies.digests import BY_TIMES, DOCSTRINGS, file_digest, suffix_of
from orchestrator.dependencies.patterns import Track, anchored, signature
from orchestrator.dependencies.record import ABSENT, UNSTEADY, Dependencies, Read

_NOWHERE = Path("/", *"_" * 32)
"""Stands for the folder of a grid that is not on this machine. Nothing is read from it."""


class Change(NamedTuple):
    path: str
    """From the grid's folder."""
    what: str
    """Completes a sentence that begins with the path."""

    def __str__(self) -> str:
        return f"{self.path} {self.what}".encode(errors="backslashreplace").decode()


class Project:
    """Looks at each file once, so make a new one to see later edits."""

    def __init__(self, folder: Path | None, entry: Path | None, track: Sequence[str]) -> None:
        """`folder` is the grid's, and `entry` the file of its function or script.

        Without a folder, no file is looked at.
        """
        self.folder = folder
        self.entry = entry if folder and entry and file_digest(str(entry)) else None
        self.track = Track(track, folder or _NOWHERE)
        self._digest = functools.cache(self._digest_now)
        self._newest: dict[str, str] = {}

    def learn_from(self, records: Iterable[Dependencies]) -> None:
        """Takes a file that cannot be seen to be as the last of these records has it."""
        for record in records:
            for path, read in record.files.items():
                if read.digest != UNSTEADY:
                    self._newest[path] = read.digest

    def changes(self, record: Dependencies) -> list[Change]:
        changes: dict[str, str] = {}
        for path, read in sorted(self.counted(record).items()):
            what = self._change(record, path, read)
            if what and path.endswith(DOCSTRINGS):
                what = "has another docstring, which the code may read"
            if what:
                changes.setdefault(path.removesuffix(DOCSTRINGS), what)
        found = list(map(Change._make, changes.items()))
        # A tracked file is in the record twice: by its name, and within its pattern.
        named = {self._absolute(path) for path, _ in found if not record.files[path].is_pattern}
        found = [change for change in found if not self._covers(record, change.path, named)]
        untracked = (entry for entry in self.track.added if entry not in record.files)
        return sorted([*found, *(Change(entry, "was not tracked then") for entry in untracked)])

    def counted(self, record: Dependencies) -> dict[str, Read]:
        """Its files, without those that `track` leaves out."""
        return {
            path: read
            for path, read in record.files.items()
            if not self.track.leaves_out(self._absolute(path.removesuffix(DOCSTRINGS)))
        }

    def updated(self, record: Dependencies, added: Iterable[Path] = ()) -> Dependencies:
        """The record of a trial that read the same files now, and the `added` ones too."""
        assert self.folder is not None
        files = {}
        for path, read in self.counted(record).items():
            place = self.place(record, path)
            if place is not None:
                digest = self._digest(place, read.is_pattern) or ABSENT
                source = read.source if digest == read.digest else None
                key = path if read.is_pattern else os.path.relpath(place, self.folder)
                files[key] = Read(digest, source, read.is_pattern)
            elif not self._is_gone(path, read) and read.digest != UNSTEADY:
                files[path] = read._replace(digest=self._newest.get(path, read.digest))
        for entry in self.track.added:
            if entry not in files:
                digest = self._digest(anchored(entry, self.folder), True) or ABSENT
                files[entry] = Read(digest, is_pattern=True)
        for file in added:
            path = os.path.relpath(file, self.folder)
            if path not in files and not self.track.leaves_out(str(file)):
                files[path] = Read(self._digest(str(file), False) or ABSENT)
        own = self.entry and os.path.relpath(self.entry, self.folder)
        return Dependencies(files, record.declared, own if own in files else None, str(self.folder))

    def place(self, record: Dependencies, path: str) -> str | None:
        """Where one of its files or patterns is now. None if this machine cannot see it."""
        if path == record.entry and self.entry is not None:
            return str(self.entry)
        is_pattern = record.files[path].is_pattern
        for folder in self._folders(record, path):
            place = anchored(path, folder) if is_pattern else os.path.normpath(folder / path)
            if self._digest(place, is_pattern) is not None:
                return place
        return None

    def _folders(self, record: Dependencies, path: str) -> Iterator[Path]:
        if self.folder is None:
            return
        yield self.folder
        if record.files[path].digest == ABSENT:
            return
        if self.entry is not None and record.entry is not None:
            # The grid or the code has moved, and the file has stayed with the code.
            then = Path(os.path.normpath(_NOWHERE / record.entry)).parent
            yield Path(os.path.normpath(self.entry.parent / os.path.relpath(_NOWHERE, then)))
        if record.folder is not None and path.startswith("../"):
            yield Path(record.folder)

    def _change(self, record: Dependencies, path: str, read: Read) -> str | None:
        if read.digest == UNSTEADY:
            # Only the records that come from an earlier release's archives have no folder.
            return "changed while the trial ran" if record.folder else "was saved in two versions"
        place = self.place(record, path)
        if place is not None:
            if self._digest(place, read.is_pattern) == read.digest:
                return None
            if read.through is not None:
                return f"changed since {read.through} was made from it, so delete that file"
            if read.digest.startswith(BY_TIMES):
                return "changed, or was copied without its times (it is too large to compare)"
            return "is new" if read.digest == ABSENT else "changed"
        if self._is_gone(path, read):
            return "is gone"
        if read.digest in (ABSENT, self._newest.get(path, read.digest)):
            return None
        return "differs from what a later result read"

    def _is_gone(self, path: str, read: Read) -> bool:
        """Saved source goes wherever its project goes, whereas data may be on another machine."""
        is_source = read.source is not None and suffix_of(path) != ".json"
        return is_source and self.entry is not None and Path(self._absolute(path)).parent.is_dir()

    def _covers(self, record: Dependencies, path: str, files: set[str]) -> bool:
        if not record.files[path].is_pattern:
            return False
        within = Track([f"!{path}"], self.folder or _NOWHERE)
        return any(map(within.leaves_out, files))

    def _absolute(self, path: str) -> str:
        return os.path.normpath(f"{self.folder or _NOWHERE}/{path}")

    def _digest_now(self, place: str, is_pattern: bool) -> str | None:
        return signature(place, self.track.matching(place)) if is_pattern else file_digest(place)
