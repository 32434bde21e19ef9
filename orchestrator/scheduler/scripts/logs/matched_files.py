"""The files that one source's glob matches, as they come, grow and are replaced."""

from __future__ import annotations

import contextlib
import re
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
        paths = _matches(self.pattern)
        if self.source.kind == "tensorboard":
            paths |= _matches(f"{self.pattern}/**/*tfevents*")
            paths = {path for path in paths if "tfevents" in path.name}
        found = []
        # By length first, which puts version_10 after version_9 where their times are equal.
        for path in sorted(paths, key=lambda path: (len(str(path)), path)):
            with contextlib.suppress(FileNotFoundError):
                if S_ISREG((stat := path.stat()).st_mode):
                    found.append((path, _Version(stat.st_mtime_ns, stat.st_size)))
        return sorted(found, key=lambda file: file[1].modified)


def _matches(pattern: str) -> set[Path]:
    """Unlike the module `glob`, pathlib does not follow a link to a dataset below `**`."""
    # It takes `**` only as a whole folder.
    pattern = re.sub(r"\*\*+(?!/)", "**/*", pattern)
    whole = Path(re.sub(r"(?<!/)\*\*+", "*", pattern))
    # From as deep as possible, since the folders above may not be listed.
    top = next(path for path in [whole, *whole.parents] if not re.search(r"[*?[]", str(path)))
    return {top} if top == whole else set(top.glob(str(whole.relative_to(top))))
