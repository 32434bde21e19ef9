"""Downloads that go on where they stopped, and archives that unpack only into their folder."""

import gzip
import html
import http.client
import lzma
import re
import shutil
import tarfile
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path, PurePosixPath

Progress = Callable[[str, int, int | None], None]
"""Takes what is being done, how much of it is done, and the total where that is known."""

TIMEOUT_SECONDS = 60

_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body)", re.IGNORECASE)
_TITLE = re.compile(r"<title>([^<]{1,200})<", re.IGNORECASE)


class Unavailable(ConnectionError):
    """The server answered, but not with the file."""


def download(url: str, file: Path, progress: Progress) -> None:
    """`file` appears only when it is whole. After a failure, the next call resumes."""
    if file.exists():
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    unfinished, version = Path(f"{file}.part"), Path(f"{file}.version")
    try:
        with _request(url, unfinished, version) as response:
            resumed = response.status == HTTPStatus.PARTIAL_CONTENT
            done = unfinished.stat().st_size if resumed else 0
            total = None if response.length is None else done + response.length
            if not resumed:
                # Before the part that an earlier call received is overwritten.
                _refuse_page(response.peek(), f"what {url} sent")
            with unfinished.open("ab" if resumed else "wb") as stream:
                version.write_text(_version(response))
                while block := response.read1(1 << 20):
                    done += stream.write(block)
                    progress(f"Downloading {file.name}", done, total)
        if total is not None and done < total:
            raise ConnectionError(f"the connection closed after {done:,} of {total:,} bytes")
    except (OSError, http.client.HTTPException) as error:
        kind = Unavailable if isinstance(error, urllib.error.HTTPError) else ConnectionError
        raise kind(
            f"cannot download {url}: {error}. Run the command again to resume, "
            "or name a copy with --from FILE_OR_URL"
        ) from error
    unfinished.replace(file)


def _request(url: str, unfinished: Path, version: Path) -> http.client.HTTPResponse:
    headers = {}
    if unfinished.exists() and version.exists():
        headers["Range"] = f"bytes={unfinished.stat().st_size}-"
        # A server whose file has changed since then sends all of the new one.
        if known := version.read_text():
            headers["If-Range"] = known
    try:
        request = urllib.request.Request(url, headers=headers)
        response: http.client.HTTPResponse = urllib.request.urlopen(
            request, timeout=TIMEOUT_SECONDS
        )
    except urllib.error.HTTPError as error:
        if not headers or error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        unfinished.unlink()
        return _request(url, unfinished, version)
    return response


def _version(response: http.client.HTTPResponse) -> str:
    tag = response.headers.get("ETag", "")
    # HTTP forbids a weak tag in If-Range.
    return tag if tag.startswith('"') else response.headers.get("Last-Modified", "")


def unpack(file: Path, folder: Path, progress: Progress) -> None:
    """Extracts a zip or tar archive into `folder`, and copies any other file there.

    `ValueError` blames the file, and `OSError` the disk.
    """
    with file.open("rb") as stream:
        _refuse_page(stream.read(1 << 13), file.name)
    folder.mkdir(parents=True)
    task = f"Unpacking {file.name}"
    try:
        if zipfile.is_zipfile(file):
            _unzip(file, folder, lambda done, total: progress(task, done, total))
        elif tarfile.is_tarfile(file):
            _untar(file, folder, lambda done, total: progress(task, done, total))
        elif re.search(r"\.(zip|tgz|tar(\.\w+)?)$", file.name, re.IGNORECASE):
            raise ValueError("it is cut short, or is not an archive")
        else:
            shutil.copyfile(file, folder / file.name)
    except (
        EOFError,
        ValueError,
        RuntimeError,  # An encrypted zip, or a compression that Python lacks.
        gzip.BadGzipFile,
        lzma.LZMAError,
        tarfile.TarError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"cannot unpack {file.name}: {error}") from error


def _refuse_page(start: bytes, what: str) -> None:
    if _PAGE.match(start):
        title = _TITLE.search(start.decode(errors="replace"))
        named = f" ({html.unescape(title[1]).strip()!r})" if title else ""
        raise ValueError(
            f"{what} is a web page{named}, not an archive or a file of the dataset. The site may "
            "want a login or limit downloads: fetch the file in a browser, and name it with --from"
        )


def _unzip(file: Path, folder: Path, progress: Callable[[int, int], None]) -> None:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        _check_room(sum(member.file_size for member in members), shutil.disk_usage(folder).free)
        for done, member in enumerate(members, 1):
            _check_name(member.filename)
            archive.extract(member, folder)
            progress(done, len(members))


def _untar(file: Path, folder: Path, progress: Callable[[int, int], None]) -> None:
    free, needed, total = shutil.disk_usage(folder).free, 0, file.stat().st_size
    with file.open("rb") as stream, tarfile.open(fileobj=stream) as archive:
        for member in archive:
            _check_name(member.name)
            if not (member.isfile() or member.isdir()):
                raise ValueError(f'"{member.name}" is neither a file nor a folder')
            needed += member.size
            _check_room(needed, free)
            archive.extract(member, folder, filter="data")
            progress(stream.tell(), total)
        # `tarfile` takes a cut between two members for the end, and checks no gzip checksum.
        if not archive.fileobj.read(-1):
            raise ValueError("it is cut short")


def _check_name(name: str) -> None:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f'"{name}" would land outside the data folder')


def _check_room(needed: int, free: int) -> None:
    if needed > free:
        raise OSError(
            f"unpacking needs at least {needed:,} bytes, and the disk has {free:,} free. "
            "Make room and run the command again; what was downloaded is kept"
        )
