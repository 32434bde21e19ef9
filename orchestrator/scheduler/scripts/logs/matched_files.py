"""The files that one source's glob matches, as they come, grow and are replaced."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from orchestrator.grid.file.keys.metric_sources import Source
from orchestrator.metric_log.rows import Row
from orchestrator.scheduler.scripts.logs.event_files import EventFile, rows_of_events
from orchestrator.scheduler.scripts.logs.text_files import Content, Csv, JsonFile, JsonLog, TextFile

_TEXT_READERS: dict[str, type[TextFile]] = {"csv": Csv, "jsonl": JsonLog, "json": JsonFile}


class _Version(NamedTuple):
    modified: int
    size: int


class MatchedFiles:
    """The readers of the files that are there now. A deleted file takes its rows with it."""

    def __init__(
        self, source: Source, pattern: str, folder: Path, inherited: Mapping[str, Content]
    ) -> None:
        """`folder` is the trial's. `inherited` is what files held before the attempt."""
        self.source = source
        self.pattern = pattern
        self.readers: dict[Path, TextFile | EventFile] = {}
        """Oldest first."""
        self._folder = folder
        self._inherited = dict(inherited)
        self._versions: dict[Path, _Version] = {}

    def pass_over(self, carried_on: Collection[Path]) -> dict[str, Content]:
        """Makes what the files hold now `inherited`, except in `carried_on`, and returns that."""
        reader = self._reader_class()
        for path, version in self._found():
            with contextlib.suppress(FileNotFoundError):
                if path not in carried_on:
                    self._inherited[str(path)] = reader.content(path)
                    self._versions[path] = version
        return self._inherited

    def read(self, final: bool, *, only_in_folder: bool = False) -> bool:
        """Returns whether any file may have changed."""
        readers, changed = {}, False
        for path, version in self._found():
            if only_in_folder and not self._is_in_folder(path):
                continue
            before, reader = self._versions.get(path), self.readers.get(path)
            if version == before and (reader is None or not final):
                if reader is not None:
                    readers[path] = reader
                continue
            size, _ = self._inherited.get(str(path), (-1, 0))
            if (
                before
                and before != version
                and (version.size < before.size or version.size == size)
            ):
                # It was written anew, though perhaps with the same content.
                self._inherited.pop(str(path), None)
                reader = None
            with contextlib.suppress(FileNotFoundError):
                inherited = self._inherited.get(str(path))
                reader = reader or self._reader_class()(path, self.source.step, inherited)
                reader.read(final)
                readers[path], self._versions[path], changed = reader, version, True
        for path in self.readers.keys() - readers.keys():
            self._inherited.pop(str(path), None)
            del self._versions[path]
            changed = True
        self.readers = readers
        return changed

    def logs(self, *, only_elsewhere: bool = False) -> dict[str, list[Row]]:
        """The files' rows, by a name for each log. All event files make one log."""
        logs, events = {}, []
        for path, reader in self.readers.items():
            in_folder = self._is_in_folder(path)
            if in_folder and only_elsewhere:
                continue
            if isinstance(reader, EventFile):
                events.append(reader)
            else:
                # What a file in the folder inherited is in the log already, as an earlier attempt.
                rows = reader.rows if in_folder else reader.whole_curve()
                logs[f"{self.source.kind}:{path}"] = rows
        return {self.pattern: rows_of_events(events)} if events else logs

    def without_steps(self) -> list[Path]:
        """The files in which rows count themselves, and so go on counting if more are appended."""
        return [
            path
            for path, reader in self.readers.items()
            if reader.rows and all(row.step is None for row in reader.rows)
        ]

    def problems(self) -> list[str]:
        return [why for reader in self.readers.values() for why in reader.problems]

    def _is_in_folder(self, path: Path) -> bool:
        """A file behind a link to one of `inputs` is not, and may hold other trials' rows."""
        return path.resolve().is_relative_to(self._folder.resolve())

    def _reader_class(self) -> type[TextFile | EventFile]:
        return EventFile if self.source.kind == "tensorboard" else _TEXT_READERS[self.source.kind]

    def _found(self) -> list[tuple[Path, _Version]]:
        """Oldest first."""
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
