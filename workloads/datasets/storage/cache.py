"""Files that are built once, by one process, and are whole or absent."""

import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock


def folder() -> Path:
    if chosen := os.environ.get("ORCH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "orch"


def entry(name: str, build: Callable[[Path], None]) -> Path:
    """The cached file of that name. If there is none, `build` writes it to the path it gets."""
    file = folder() / name
    if file.exists():
        return file
    lock = FileLock(f"{file}.lock")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except OSError as error:
        raise OSError(
            f"cannot write to the image cache {folder()}: {error.strerror}. "
            "Set ORCH_CACHE to a folder that you can write to"
        ) from error
    # One name for every attempt, so that the next build overwrites what a killed one left.
    unfinished = Path(f"{file}.part")
    try:
        if not file.exists():
            build(unfinished)
            with unfinished.open("r+b") as stream:
                os.fsync(stream.fileno())
            unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)
        lock.release()
    return file
