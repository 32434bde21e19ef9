"""What one result depends on."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

ABSENT = "absent"
"""The digest of a file that the trial looked for and did not find."""
UNSTEADY = "unsteady"
"""The digest of a file that changed while the trial used it. No file ever has this one."""


class Read(NamedTuple):
    """A file as a trial read it, or all the files that match a pattern."""

    digest: str
    """Equal for files that differ only in comments or layout."""
    source: str | None = None
    """The key of its text in the store, if that was saved."""
    is_pattern: bool = False
    through: str | None = None
    """The file that the trial read in its place, which an earlier trial had made from it."""


@dataclass(frozen=True)
class Dependencies:
    files: Mapping[str, Read] = field(default_factory=dict)
    """By their paths from the grid's folder, so that a project can be moved or copied."""
    declared: str = ""
    """The fingerprint of a built-in workload's revisions. Empty for any other workload."""
    entry: str | None = None
    """Which of the files holds the workload's function or script."""
    folder: str | None = None
    """Where the grid was. It finds the files outside a project that has moved since."""

    @functools.cached_property
    def id(self) -> str:
        """What a result has in its column `code`."""
        if not self.files:
            return self.declared
        digests = sorted(
            (path, read.digest, read.through or "") for path, read in self.files.items()
        )
        content = ascii((digests, self.declared, self.entry)).encode()
        return hashlib.blake2b(content, digest_size=8).hexdigest()

    def joined(self, earlier: Dependencies) -> Dependencies:
        """For a result that also stands on earlier work, such as a checkpoint or a kept model."""
        files = dict(self.files)
        for path, read in earlier.files.items():
            if files.setdefault(path, read).digest != read.digest:
                files[path] = Read(UNSTEADY, is_pattern=read.is_pattern)
        return replace(self, files=files)

    def as_row(self) -> dict[str, Any]:
        files = [
            (_storable(path), *read._replace(through=read.through and _storable(read.through)))
            for path, read in sorted(self.files.items())
        ]
        return {
            "files": files,
            "declared": self.declared,
            "entry": self.entry,
            "folder": self.folder,
        }

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> Dependencies:
        files = {_restored(path): Read(*read) for path, *read in row["files"]}
        return cls(files, row["declared"], row["entry"], row["folder"])


def _storable(path: str) -> str:
    """A table holds only UTF-8, and a file's name can be any bytes but a null."""
    is_text = path == path.encode(errors="replace").decode()
    return path if is_text else "\0" + os.fsencode(path).hex()


def _restored(path: str) -> str:
    return os.fsdecode(bytes.fromhex(path[1:])) if path.startswith("\0") else path
