"""The store inside a bundle, read where it lies: nothing is unpacked, so no path can lead out."""

from __future__ import annotations

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NoReturn, cast

from orchestrator.errors import InputError
from orchestrator.store.files import Entry, Files, inside, open_files
from orchestrator.store.opening import MARKER, checked_store

BUNDLED = "bundled-results"
"""Not `results`, so that a submit in the unpacked bundle runs everything anew."""
LARGEST_TABLE = 2 << 30
"""A zip can hold a file a thousand times its own size, and tables are read whole."""


@contextlib.contextmanager
def opened_source(place: str) -> Iterator[Files]:
    """A store, a bundle, or the folder of an unpacked one."""
    path = Path(place).expanduser()
    if path.is_file():
        try:
            with zipfile.ZipFile(path) as archive:
                yield _existing(BundleFiles(archive, str(path)))
        except (zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
            raise InputError(f"{path} is not a bundle, or is damaged: {error}") from error
    else:
        yield _existing(open_files(path / BUNDLED if (path / BUNDLED).is_dir() else place))


def _existing(files: Files) -> Files:
    if checked_store(files).read(MARKER) is None:
        raise InputError(f"{files.url} is neither a store nor a bundle: it has no {MARKER}")
    return files


class BundleFiles:
    def __init__(self, archive: zipfile.ZipFile, url: str) -> None:
        self.url = url
        self._archive = archive
        self._members = {
            member.filename.removeprefix(f"{BUNDLED}/"): member
            for member in archive.infolist()
            if inside(member.filename).startswith(f"{BUNDLED}/") and not member.is_dir()
        }
        if any(member.flag_bits & 1 for member in self._members.values()):
            raise InputError(f"{url} is encrypted; unpack it, and merge the folder")

    def read(self, name: str) -> bytes | None:
        if name not in self._members:
            return None
        if self._members[name].file_size > LARGEST_TABLE:
            raise InputError(f"{name} in {self.url} is over 2 GiB, which no table of orch's is")
        return self._archive.read(self._members[name])

    def open(self, name: str) -> BinaryIO:
        return cast(BinaryIO, self._archive.open(self._members[name]))

    def names(self, folder: str) -> list[str]:
        return sorted(name for name in self.walk(folder) if "/" not in name)

    def walk(self, folder: str) -> dict[str, Entry]:
        return {
            name.removeprefix(f"{folder}/"): Entry(member.file_size, 0)
            for name, member in self._members.items()
            if name.startswith(f"{folder}/")
        }

    def write(self, name: str, content: bytes | BinaryIO, *, durable: bool = True) -> NoReturn:
        raise PermissionError(f"{self.url} is a bundle, which is never changed")

    def delete(self, name: str) -> NoReturn:
        self.write(name, b"")

    def delete_folder(self, folder: str) -> NoReturn:
        self.write(folder, b"")
