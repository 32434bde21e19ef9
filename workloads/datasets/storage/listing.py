"""Which entries of a folder count, and in what order."""

import os
import time
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

EXTENSIONS = frozenset(
    {"jpg", "jpeg", "jfif", "png", "bmp", "gif", "ppm", "pgm", "tif", "tiff", "webp"}
)
# Folders that macOS's archiver and Synology's indexer leave among images.
LITTER = frozenset({"__MACOSX", "@eaDir"})


class _Listing(NamedTuple):
    folders: Mapping[str, Path]
    images: tuple[str, ...]


def plain(name: str) -> str:
    """One spelling of an accented name: macOS writes "é" as two characters, and Linux as one."""
    return unicodedata.normalize("NFC", name)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name in LITTER


def stem(path: str) -> str:
    """A file's name without its extension. Ten times as fast as `Path.stem`."""
    return plain(path.rpartition(os.sep)[2].rpartition(".")[0])


def subfolders(folder: Path) -> Mapping[str, Path]:
    """By name, in order."""
    return _list(folder).folders


def image_files(folder: Path | None, above: tuple[Path, ...] = ()) -> tuple[str, ...]:
    """The images in a folder and below it, in an order that ignores their extensions."""
    if folder is None:
        return ()
    folders, images = _list(folder)
    for below in folders.values():
        chain = (*above, folder.resolve())
        if below.resolve() not in chain:  # A link can lead back up.
            images += image_files(below, chain)
    return images


def _list(folder: Path) -> _Listing:
    stat = folder.stat()
    # A folder's clock is coarse: one that changed a moment ago can change again at the same time.
    settled = time.time() - stat.st_ctime > 2
    return (_scan if settled else _scan.__wrapped__)(folder, (stat.st_ino, stat.st_ctime_ns))


@lru_cache(maxsize=4096)
def _scan(folder: Path, stamp: tuple[int, int]) -> _Listing:
    folders, images = {}, []
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            _, dot, extension = entry.name.rpartition(".")
            if entry.is_dir():
                folders[plain(entry.name)] = Path(entry.path)
            elif dot and extension.lower() in EXTENSIONS:
                images.append(entry.path)
    images.sort(key=lambda path: (stem(path), path.lower()))
    return _Listing(dict(sorted(folders.items())), tuple(images))
