"""A store's files, in a folder or on S3. Actors import this, so it loads no dataframe library."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import io
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeVar
from urllib.parse import quote

from orchestrator.errors import InputError
from orchestrator.store.drafts import DRAFTS, new_draft

T = TypeVar("T")

LONGEST_NAME = 120
_READ_TRIES = 100
_PIECE_BYTES = 32 << 20
_CHECKSUMS = "AWS_REQUEST_CHECKSUM_CALCULATION"
_REFUSED_CHECKSUM = re.compile(
    "checksum|trailer|chunked|SHA256|ContentLength|NotImplemented|SIGNATURE_DOES_NOT_MATCH",
    re.IGNORECASE,
)


class Entry(NamedTuple):
    size: int
    modified: float
    """Seconds since 1970."""


class Files(Protocol):
    """Files named like `records/a.parquet`. A reader sees a file whole or not at all."""

    url: str

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    def open(self, name: str) -> BinaryIO:
        """For a file that is too large to hold. Raises `FileNotFoundError`."""

    def write(self, name: str, content: bytes | BinaryIO, *, durable: bool = True) -> None:
        """An open file is copied from its start."""

    def delete(self, name: str) -> None: ...

    def delete_folder(self, folder: str) -> None: ...

    def names(self, folder: str) -> list[str]:
        """The files directly in a folder, sorted, without the folder's name."""

    def walk(self, folder: str) -> dict[str, Entry]:
        """The files at any depth, without the folder's name. Symbolic links are left out."""


def inside(name: str) -> str:
    """Names can come from a store that somebody else wrote."""
    if name.startswith("/") or ".." in name.split("/") or "\0" in name:
        raise InputError(f"the path {name!r} leads out of the store, so it was not followed")
    return name


def _copy(content: bytes | BinaryIO, file: BinaryIO) -> None:
    source = io.BytesIO(content) if isinstance(content, bytes) else content
    source.seek(0)
    while piece := source.read(_PIECE_BYTES):
        file.write(piece)
        # pyarrow uploads in the background, and would queue the whole file for a slow server.
        file.flush()


def _again_if_stale(read: Callable[[], T]) -> T:
    """NFS answers ESTALE to a reader of a file that another machine has just replaced."""
    for _ in range(_READ_TRIES):
        try:
            return read()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return read()


def file_name(name: str) -> str:
    """A grid's or workload's name as part of a file's. It never holds `@`, the separator."""
    quoted = quote(name, safe="").replace(".", "%2E")
    if len(quoted) <= LONGEST_NAME:
        return quoted
    digest = hashlib.blake2b(name.encode(), digest_size=10).hexdigest()
    return f"{quoted[: LONGEST_NAME // 2]}+{digest}"


def open_files(store: str | Path) -> Files:
    scheme, separator, rest = str(store).partition("://")
    if not separator:
        return FolderFiles(Path(store))
    if scheme != "s3":
        raise InputError(f'cannot use the store "{store}": give a folder or s3://BUCKET/PREFIX')
    return S3Files(rest.strip("/"))


class FolderFiles:
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.url = str(self.root)
        if self.root.is_file():
            raise InputError(f"the store {root} is a file; give a folder with --store")

    def read(self, name: str) -> bytes | None:
        try:
            return _again_if_stale(self._path(name).read_bytes)
        except FileNotFoundError:
            return None

    def open(self, name: str) -> BinaryIO:
        return _again_if_stale(lambda: self._path(name).open("rb"))

    def write(self, name: str, content: bytes | BinaryIO, *, durable: bool = True) -> None:
        target = self._path(name)
        # In a folder of its own, so that no glob over the records meets half a file.
        draft = new_draft(self.root / DRAFTS)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                _copy(content, file)
                if durable:
                    os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        if durable:
            folder = os.open(target.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def delete(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def delete_folder(self, folder: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(self._path(folder))

    def names(self, folder: str) -> list[str]:
        try:
            with os.scandir(self._path(folder)) as entries:
                return sorted(e.name for e in entries if e.is_file() and e.name[0] != ".")
        except FileNotFoundError:
            return []

    def walk(self, folder: str) -> dict[str, Entry]:
        found, pending = {}, [""]
        while pending:
            below = pending.pop()
            with (
                contextlib.suppress(FileNotFoundError, NotADirectoryError),
                os.scandir(self._path(folder) / below) as entries,
            ):
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(f"{below}{entry.name}/")
                    elif entry.is_file(follow_symlinks=False):
                        with contextlib.suppress(FileNotFoundError):
                            stat = _again_if_stale(entry.stat)
                            found[below + entry.name] = Entry(stat.st_size, stat.st_mtime)
        return found

    def _path(self, name: str) -> Path:
        return self.root / inside(name)


class S3Files:
    """Credentials come from the AWS SDK's usual places. One put is atomic and durable."""

    def __init__(self, prefix: str) -> None:
        from pyarrow import fs

        self.url = f"s3://{prefix}"
        self._prefix = prefix
        self._s3 = fs.S3FileSystem(
            endpoint_override=os.environ.get("AWS_ENDPOINT_URL"),
            region=os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
            allow_delayed_open=True,
            connect_timeout=5,
            request_timeout=30,
        )

    def read(self, name: str) -> bytes | None:
        # One request asks for the size and another for that many bytes. A file that is replaced
        # between the two comes cut short or padded, so a read counts only if the file is the same
        # after it.
        path = self._path(name)

        def is_current(file: Any) -> bool:
            return bool(file.metadata() == self._s3.open_input_file(path).metadata())

        with contextlib.suppress(FileNotFoundError):
            for _ in range(_READ_TRIES):
                with self._s3.open_input_file(path) as file:
                    try:
                        content = bytes(file.read())
                    except OSError:
                        if is_current(file):
                            raise
                    else:
                        if is_current(file):
                            return content
            raise OSError(f"s3://{path} changed during each of {_READ_TRIES} reads")
        return None

    def open(self, name: str) -> BinaryIO:
        file: BinaryIO = self._s3.open_input_file(self._path(name))
        return file

    def write(self, name: str, content: bytes | BinaryIO, *, durable: bool = True) -> None:
        try:
            self._put(name, content)
        except OSError as error:
            if _CHECKSUMS in os.environ or not _REFUSED_CHECKSUM.search(str(error)):
                raise
            raise OSError(
                f"{error}\nSome S3 servers refuse the checksums that are sent by default. "
                f"Set {_CHECKSUMS}=when_required, on each node too."
            ) from error

    def _put(self, name: str, content: bytes | BinaryIO) -> None:
        # An ETag depends on the content alone, so it hides a file that changed and changed back.
        # This tells each write apart, in one of the few headers that pyarrow passes on.
        mark = {"Content-Type": f"application/octet-stream; write={uuid.uuid4().hex}"}
        with self._s3.open_output_stream(self._path(name), compression=None, metadata=mark) as file:
            try:
                _copy(content, file)
            except BaseException:
                if not isinstance(content, bytes):
                    # Closing puts the half that was copied, and pyarrow offers no way to abort.
                    file.close()
                    self.delete(name)
                raise

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._s3.delete_file(self._path(name))

    def delete_folder(self, folder: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._s3.delete_dir(self._path(folder))

    def names(self, folder: str) -> list[str]:
        from pyarrow import fs

        selector = fs.FileSelector(self._path(folder), allow_not_found=True)
        return sorted(info.base_name for info in self._s3.get_file_info(selector) if info.is_file)

    def walk(self, folder: str) -> dict[str, Entry]:
        from pyarrow import fs

        top = self._path(folder)
        return {
            info.path[len(top) + 1 :]: Entry(info.size, info.mtime.timestamp())
            for info in self._s3.get_file_info(fs.FileSelector(top, True, recursive=True))
            if info.is_file
        }

    def _path(self, name: str) -> str:
        return f"{self._prefix}/{inside(name)}".rstrip("/")


def patiently(files: Files) -> Files:
    """An object store may keep failing for two minutes. A folder's errors come at once."""
    return files if isinstance(files, FolderFiles) else PatientFiles(files, 120)


class PatientFiles:
    """Tries each call again for a while, so that a run outlasts an outage of an object store."""

    def __init__(self, files: Files, seconds: float) -> None:
        self.url = files.url
        self._files = files
        self._seconds = seconds

    def read(self, name: str) -> bytes | None:
        return self._persist(lambda: self._files.read(name))

    def open(self, name: str) -> BinaryIO:
        return self._persist(lambda: self._files.open(name))

    def write(self, name: str, content: bytes | BinaryIO, *, durable: bool = True) -> None:
        self._persist(lambda: self._files.write(name, content, durable=durable))

    def delete(self, name: str) -> None:
        self._persist(lambda: self._files.delete(name))

    def delete_folder(self, folder: str) -> None:
        self._persist(lambda: self._files.delete_folder(folder))

    def names(self, folder: str) -> list[str]:
        return self._persist(lambda: self._files.names(folder))

    def walk(self, folder: str) -> dict[str, Entry]:
        return self._persist(lambda: self._files.walk(folder))

    def _persist(self, call: Callable[[], T]) -> T:
        deadline = time.monotonic() + self._seconds
        while time.monotonic() < deadline:
            try:
                return call()
            except FileNotFoundError:
                raise
            except OSError:
                time.sleep(1)
        return call()
