"""Remembers what a file that a trial prepared was made from, for the trials that read it later.

The notes are in the user's cache, since they are about a machine's files and not about one store.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from orchestrator.dependencies.digests import TEXT_SUFFIXES, hashed, suffix_of
from orchestrator.dependencies.record import Read
from orchestrator.scheduler.observing.trial_files import CLOCK_TICK, Activity

MOST_OUTPUTS = 100
LARGEST_SETTINGS = 64 << 10
"""A larger JSON or YAML file is data."""
_LOGS = (".log", ".out", ".err")


def note_outputs(activity: Activity, files: Mapping[str, Read]) -> None:
    """`files` are what the attempt depends on, by absolute path.

    A file is made from the data and modules that were read before it was written. One that came
    before any data, as a download does, is made from nothing.
    """
    read_at = {path: events[0].at for path, events in activity.reads.items() if path in files}
    data = {path for path, read in files.items() if _is_data(path, read, activity)}
    inputs = data | {path for path in read_at if path.endswith(".py")}
    outputs = (path for path in activity.writes if not path.endswith(_LOGS))
    for output in islice(outputs, MOST_OUTPUTS if data else 0):
        with contextlib.suppress(OSError):
            status = Path(output).stat()
            written = status.st_mtime_ns + CLOCK_TICK
            before = {path for path in inputs if read_at.get(path, 0) <= written}
            if before & data:
                made_from = [(path, files[path].digest, files[path].is_pattern) for path in before]
                note = _note(output)
                note.parent.mkdir(parents=True, exist_ok=True)
                draft = note.with_suffix(f".{os.getpid()}")
                draft.write_text(json.dumps([status.st_size, status.st_mtime_ns, made_from]))
                draft.replace(note)


def with_origins(activity: Activity, files: Mapping[str, Read], folder: Path) -> dict[str, Read]:
    """Adds what the files that the attempt read were made from. `folder` is the grid's."""
    found = dict(files)
    for path, events in activity.reads.items():
        if path.endswith(".py") or path in activity.writes:
            continue
        with contextlib.suppress(OSError, ValueError):
            size, modified, made_from = json.loads(_note(path).read_bytes())
            if (size, modified) != (events[0].size, events[0].modified):
                continue
            for origin, digest, is_pattern in made_from:
                own = files.get(origin)
                # Or each edit of the training script would ask for the data to be prepared again.
                if own is None or (own.digest != digest and not origin.endswith(".py")):
                    found[origin] = Read(digest, None, is_pattern, os.path.relpath(path, folder))
    return found


def _is_data(path: str, read: Read, activity: Activity) -> bool:
    if read.is_pattern or read.through:
        return True
    size = activity.reads[path][0].size if path in activity.reads else -1
    is_text = suffix_of(path) in TEXT_SUFFIXES and size <= LARGEST_SETTINGS
    return size >= 0 and not is_text and not path.endswith(".py")


def _note(path: str) -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    cache = os.environ.get("ORCH_CACHE") or f"{caches}/orch"
    return Path(cache, "derived", f"{hashed(os.fsencode(path))}.json")
