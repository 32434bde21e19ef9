"""A store's files, in a folder or on S3. Actors import this, so it loads no dataframe library."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

from orchestrator.errors import InputError

T = TypeVar("T")

LONGEST_NAME = 120
_READ_TRIES = 100


class Files(Protocol):
    """Files named like `records/a.parquet`. A reader sees a file whole or not at all."""

    url: str

    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    def write(self, name: str, content: bytes, *, durable: bool = True) -> None: ...

    def delete(self, name: str) -> None: ...

    def names(self, folder: str) -> list[str]:
        """The files directly in a folder, sorted, without the folder's name."""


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
            return (self.root / name).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes, *, durable: bool = True) -> None:
        target = self.root / name
        # In a folder of its own, so that no glob over the records meets half a file.
        draft = self.root / "drafts" / uuid.uuid4().hex
        draft.parent.mkdir(parents=True, exist_ok=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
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
        (self.root / name).unlink(missing_ok=True)

    def names(self, folder: str) -> list[str]:
        try:
            with os.scandir(self.root / folder) as entries:
                return sorted(e.name for e in entries if e.is_file() and e.name[0] != ".")
        except FileNotFoundError:
            return []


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
        path = f"{self._prefix}/{name}"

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

    def write(self, name: str, content: bytes, *, durable: bool = True) -> None:
        # An ETag depends on the content alone, so it hides a file that changed and changed back.
        # This tells each write apart, in one of the few headers that pyarrow passes on.
        mark = {"Content-Type": f"application/octet-stream; write={uuid.uuid4().hex}"}
        path = f"{self._prefix}/{name}"
        with self._s3.open_output_stream(path, compression=None, metadata=mark) as file:
            file.write(content)

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._s3.delete_file(f"{self._prefix}/{name}")

    def names(self, folder: str) -> list[str]:
        from pyarrow import fs

        selector = fs.FileSelector(f"{self._prefix}/{folder}", allow_not_found=True)
        return sorted(info.base_name for info in self._s3.get_file_info(selector) if info.is_file)


class PatientFiles:
    """Tries each call again for a while, so that a run outlasts an outage of an object store."""

    def __init__(self, files: Files, seconds: float) -> None:
        self.url = files.url
        self._files = files
        self._seconds = seconds

    def read(self, name: str) -> bytes | None:
        return self._persist(lambda: self._files.read(name))

    def write(self, name: str, content: bytes, *, durable: bool = True) -> None:
        self._persist(lambda: self._files.write(name, content, durable=durable))

    def delete(self, name: str) -> None:
        self._persist(lambda: self._files.delete(name))

    def names(self, folder: str) -> list[str]:
        return self._persist(lambda: self._files.names(folder))

    def _persist(self, call: Callable[[], T]) -> T:
        deadline = time.monotonic() + self._seconds
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                return call()
            time.sleep(1)
        return call()
