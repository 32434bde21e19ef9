"""Files that are being written in a folder, and clearing away those of writers that died."""

from __future__ import annotations

import contextlib
import hashlib
import os
import socket
import time
import uuid
from pathlib import Path

import psutil

DRAFTS = "drafts"
ABANDONED_SECONDS = 900
"""Another machine's draft counts as abandoned when it has not grown for this long."""


def new_draft(folder: Path) -> Path:
    """A free name in the folder of drafts, which says whose it is."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in abandoned_drafts(folder):
        with contextlib.suppress(OSError):
            (folder / name).unlink()
    return folder / f"{process_table()}-{os.getpid()}-{uuid.uuid4().hex}"


def abandoned_drafts(folder: Path) -> list[str]:
    abandoned = []
    for draft in folder.glob("*"):
        # Its writer may be moving it into place.
        with contextlib.suppress(OSError):
            match draft.name.split("-"):
                case [table, pid, _] if table == process_table() and not is_alive(int(pid)):
                    abandoned.append(draft.name)
                case _ if time.time() - draft.stat().st_mtime > ABANDONED_SECONDS:
                    abandoned.append(draft.name)
    return abandoned


def process_table() -> str:
    """The same for processes that can see each other. Containers may share a host's name."""
    namespace = Path("/proc/self/ns/pid")
    place = (socket.gethostname(), namespace.stat().st_ino if namespace.exists() else 0)
    return hashlib.blake2b(repr(place).encode(), digest_size=6).hexdigest()


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
