"""The files that one source's glob matches, as they come, grow and are replaced."""

from __future__ import annotations

import contextlib
import glob
from collections.abc import Iterator
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from orchestrator.grid.file.metric_sources import Source
from orchestrator.scheduler.scripts.logs.event_files import EventFile
from orchestrator.scheduler.scripts.logs.rows import Reader, Row, Unreadable
from orchestrator.scheduler.scripts.logs.text_files import Csv, JsonFile, JsonLog

_TEXT_READERS = {"csv": Csv, "jsonl": JsonLog, "json": JsonFile}


class _Version(NamedTuple):
    modified: int
    size: int


class MatchedFiles:
    def __init__(self, source: Source, pattern: str) -> None:
        self.source = source
        self.pattern = pattern
        self.written: set[Path] = set()
        """The files that this trial wrote."""
        self._known: dict[Path, tuple[_Version, Reader]] = {}
        self._this_attempt: set[Path] = set()

    def left_behind(self, folder: Path) -> Iterator[Row]:
        """Passes over all that is there before an attempt. Gives what is in the trial's folder."""
        for path, version in self._found():
            with contextlib.suppress(FileNotFoundError):
                reader = self._reader(path)
                self._known[path] = version, reader
                if path.is_relative_to(folder):
                    self.written.add(path)
                    yield from (row for row in reader.read(False) if isinstance(row, Row))
                reader.skip()

    def read(self, final: bool) -> Iterator[tuple[Path, Row | Unreadable]]:
        for path, version in self._found():
            before, reader = self._known.get(path, (None, None))
            if version == before and not (final and path in self._this_attempt):
                continue
            with contextlib.suppress(FileNotFoundError):
                if reader is None or (before and version != before and version.size <= before.size):
                    reader = self._reader(path)
                self._known[path] = version, reader
                self.written.add(path)
                self._this_attempt.add(path)
                yield from ((path, row) for row in reader.read(final))

    def _reader(self, path: Path) -> Reader:
        if self.source.kind == "tensorboard":
            return EventFile(path)
        reader: Reader = _TEXT_READERS[self.source.kind](path, self.source.step)
        return reader

    def _found(self) -> list[tuple[Path, _Version]]:
        """Oldest first, so that the later of two values for one step counts."""
        names = glob.glob(self.pattern, recursive=True)  # noqa: PTH207
        if self.source.kind == "tensorboard":
            names += glob.glob(f"{self.pattern}/**/*tfevents*", recursive=True)  # noqa: PTH207
            names = [name for name in names if "tfevents" in Path(name).name]
        found = []
        # By length first, which puts version_10 after version_9 where their times are equal.
        for path in map(Path, sorted(set(names), key=lambda name: (len(name), name))):
            with contextlib.suppress(FileNotFoundError):
                if S_ISREG((stat := path.stat()).st_mode):
                    found.append((path, _Version(stat.st_mtime_ns, stat.st_size)))
        return sorted(found, key=lambda file: file[1].modified)
