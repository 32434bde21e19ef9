"""What orch has found out about the user's files, kept for later processes in the user's cache.

It is there and not in a store, since it is about a machine's files, whichever store uses them.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import time
import uuid
from pathlib import Path
from typing import Any

DAY = 24 * 3600
UNUSED_DAYS = 30
"""An entry goes once its file is gone and nothing has used it for this long.

It cannot go at once, since the file may be on another machine that shares the cache.
"""


def recall(path: str, subject: str) -> Any:
    """What was remembered of a file or folder under that subject, or None."""
    entry = _entry(path, subject)
    value = None
    with contextlib.suppress(OSError, ValueError):
        _, value = json.loads(entry.read_bytes())
        os.utime(entry)
    return value


def remember(path: str, subject: str, value: Any) -> None:
    entry = _entry(path, subject)
    with contextlib.suppress(OSError):
        entry.parent.mkdir(parents=True, exist_ok=True)
        draft = entry.with_name(uuid.uuid4().hex)
        draft.write_text(json.dumps([path, value]))
        draft.replace(entry)
        _prune_daily(entry.parent)


def _prune_daily(folder: Path) -> None:
    mark = folder / "pruned"
    if mark.exists() and _days_unused(mark) < 1:
        return
    mark.touch()
    for entry in folder.iterdir():
        with contextlib.suppress(OSError, ValueError):
            if _days_unused(entry) > UNUSED_DAYS:
                path, _ = json.loads(entry.read_bytes())
                if not Path(path).exists():
                    entry.unlink()


def _days_unused(entry: Path) -> float:
    return (time.time() - entry.stat().st_mtime) / DAY


def _entry(path: str, subject: str) -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    name = hashlib.blake2b(ascii((path, subject)).encode(), digest_size=12).hexdigest()
    return Path(os.environ.get("ORCH_CACHE") or f"{caches}/orch", "files", name)
