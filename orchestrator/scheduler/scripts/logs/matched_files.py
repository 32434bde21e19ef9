"""The files that one source's glob matches, as they come, grow and are replaced."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from orchestrator.dependencies.digests import Version
from orchestrator.grid.file.keys.metric_sources import Source
from orchestrator.metric_log.rows import Row
from orchestrator.scheduler.scripts.logs.event_files import EventFile, rows_of_events
from orchestrator.scheduler.scripts.logs.text_files import Content, Csv, JsonFile, JsonLog, TextFile

_READERS: dict[str, type[TextFile | EventFile]] = {
    "csv": Csv,
    "jsonl": JsonLog,
    "json": JsonFile,
    "tensorboard": EventFile,
}

AppendsTo = Callable[[Path, int], bool | None]
"""Whether the script kept the bytes that a file had. None if it was not seen to write it."""


class MatchedFiles:
    """The readers of the files that are there now. A deleted file takes its rows with it."""

    def __init__(
        self,
        source: Source,
        pattern: str,
        folder: Path,
        inherited: Mapping[str, Content],
        appends_to: AppendsTo | None = None,
    ) -> None:
        """`folder` is the trial's. `inherited` is what files held before the attempt."""
        self.source = source
        self.pattern = pattern
        self.readers: dict[Path, TextFile | EventFile] = {}
        """Oldest first."""
        self._folder = folder
        self._inherited = dict(inherited)
        self._appends_to = appends_to
        self._passed_over: dict[Path, Version] = {}
        self._versions: dict[Path, Version] = {}
        self._reader_class = _READERS[source.kind]

    def pass_over(self, carried_on: Collection[Path]) -> dict[str, Content]:
        """Makes what the files hold now `inherited`, except in `carried_on`, and returns that."""
        for path, version in self._found().items():
            with contextlib.suppress(FileNotFoundError):
                if path not in carried_on:
                    self._inherited[str(path)] = self._reader_class.content(path)
                    self._passed_over[path] = version
        return self._inherited

    def read(self, final: bool, *, only_in_folder: bool = False) -> bool:
        """Returns whether any file may have changed."""
        versions = {
            path: version
            for path, version in self._found().items()
            if version != self._passed_over.get(path)
            and (not only_in_folder or self._is_in_folder(path))
        }
        readers = {}
        for path, version in versions.items():
            reader = self.readers.get(path)
            with contextlib.suppress(FileNotFoundError):
                if reader is None or final or version != self._versions.get(path):
                    inherited = (
                        None if self._is_anew(path, version) else self._inherited.get(str(path))
                    )
                    if reader is None or reader.inherited != inherited:
                        reader = self._reader_class(path, self.source.step, inherited)
                    reader.read(final)
                readers[path] = reader
        changed = final or versions != self._versions
        self.readers, self._versions = readers, versions
        return changed

    def logs(self, *, only_elsewhere: bool = False) -> dict[str, list[Row]]:
        """The files' rows, by a name for each log. All event files make one log."""
        logs, events = {}, []
        for path, reader in self.readers.items():
            if only_elsewhere and self._is_in_folder(path):
                continue
            if isinstance(reader, EventFile):
                events.append(reader)
            else:
                logs[f"{self.source.kind}:{path}"] = reader.rows
        return {self.pattern: rows_of_events(events)} if events else logs

    def without_steps(self) -> list[Path]:
        """The files in which rows count themselves, and so go on counting if more are appended."""
        return [
            path
            for path, reader in self.readers.items()
            if reader.rows and all(row.step is None for row in reader.rows)
        ]

    def undecided(self) -> list[Path]:
        """The files outside the folder whose first rows may be this trial's or an earlier one's."""
        return [
            path
            for path, reader in self.readers.items()
            if isinstance(reader, TextFile) and reader.goes_on_from_inherited()
            if self._appends_to and not self._is_in_folder(path) and self._appends(path) is None
        ]

    def problems(self) -> list[str]:
        return [why for reader in self.readers.values() for why in reader.problems]

    def _is_in_folder(self, path: Path) -> bool:
        """A file behind a link to one of `inputs` is not, and may hold other trials' rows."""
        return path.resolve().is_relative_to(self._folder.resolve())

    def _is_anew(self, path: Path, now: Version) -> bool:
        """Whether the script wrote all of the file, even if it starts as it did before."""
        if path not in self._passed_over:
            return False
        appends = self._appends(path)
        if appends is None or self._reader_class is JsonFile:
            return now.size == self._passed_over[path].size
        return not appends

    def _appends(self, path: Path) -> bool | None:
        return self._appends_to(path, self._passed_over[path].size) if self._appends_to else None

    def _found(self) -> dict[Path, Version]:
        """Oldest first."""
        paths = _matches(self.pattern)
        if self.source.kind == "tensorboard":
            paths |= _matches(f"{self.pattern}/**/*tfevents*")
            paths = {path for path in paths if "tfevents" in path.name}
        found = {path: Version.of(str(path))._replace(changed=0) for path in paths}
        # Where times are equal, the length puts version_10 after version_9.
        in_order = sorted(paths, key=lambda path: (found[path].modified, len(str(path)), path))
        return {path: found[path] for path in in_order if found[path].size >= 0}


def _matches(pattern: str) -> set[Path]:
    """Unlike the module `glob`, pathlib does not follow a link to a dataset below `**`."""
    # It takes `**` only as a whole folder.
    pattern = re.sub(r"\*\*+(?!/)", "**/*", pattern)
    whole = Path(re.sub(r"(?<!/)\*\*+", "*", pattern))
    # From as deep as possible, since the folders above may not be listed.
    top = next(path for path in [whole, *whole.parents] if not re.search(r"[*?[]", str(path)))
    return {top} if top == whole else set(top.glob(str(whole.relative_to(top))))
