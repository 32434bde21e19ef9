"""What a trial's folder holds at this moment, and which of its files are half written."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from pathlib import Path

import psutil

_LOGS = (".csv", ".tsv", ".jsonl", ".log", ".txt", ".out", ".err", ".wandb")


def holds_something(folder: Path) -> bool:
    # Many scripts begin by deleting their output folder.
    with contextlib.suppress(FileNotFoundError):
        return any(folder.iterdir())
    return False


def is_log(path: Path) -> bool:
    """A log stays open for hours, and any start of it is of use. A checkpoint counts only whole."""
    return path.suffix in _LOGS or "tfevents" in path.name


def being_written(folder: Path, processes: Iterable[psutil.Process]) -> set[Path]:
    """The files, logs apart, that one of the processes has open for writing."""
    found: set[Path] = set()
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            # Only Linux tells the mode.
            found |= {Path(f.path) for f in process.open_files() if getattr(f, "mode", "w") != "r"}
    return {path for path in found if path.is_relative_to(folder) and not is_log(path)}
