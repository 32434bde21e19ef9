"""Remembers what a file that a trial prepared was made from, for the trials that read it later."""

from __future__ import annotations

import functools
import os
import time
from collections.abc import Callable, Mapping
from itertools import islice
from pathlib import Path

from orchestrator.dependencies.digests import TEXT_SUFFIXES, Version, suffix_of
from orchestrator.dependencies.file_cache import recall, remember
from orchestrator.dependencies.record import Read
from orchestrator.scheduler.observing.activity import CLOCK_TICK, Activity
from orchestrator.scheduler.observing.hook.access_log import READ
from orchestrator.scheduler.observing.hook.events import Event

MOST_OUTPUTS = 100
LARGEST_SETTINGS = 64 << 10
"""A larger JSON or YAML file is data."""
PATIENCE_SECONDS = 20
"""For so long after another trial wrote a file, its reader waits to hear what it was made from."""
_NEVER_PREPARED = (".log", ".out", ".err", ".py")
_SUBJECT = "made from"


def note_outputs(activity: Activity, dependencies: Callable[[], Mapping[str, Read]]) -> None:
    """`dependencies` gives those of the attempt, by absolute path.

    A file is made from the data and modules that were read before it was written. One that came
    before any data, as a download does, is made from nothing.
    """
    outputs = (path for path in activity.writes if not path.endswith(_NEVER_PREPARED))
    versions = {path: Version.of(path) for path in islice(outputs, MOST_OUTPUTS)}
    new = {path: now for path, now in versions.items() if now != activity.writes[path]}
    if not new:
        return
    activity.writes.update(new)
    files = {path: read for path, read in dependencies().items() if path not in activity.writes}
    read_at = {path: events[0].at for path, events in activity.reads.items()}
    data = {path for path, read in files.items() if _is_data(path, read)}
    inputs = data | {path for path in files if path.endswith(".py")}
    for output, version in new.items():
        before = {path for path in inputs if read_at.get(path, 0) <= version.modified + CLOCK_TICK}
        origins = [(path, files[path].digest, files[path].is_pattern) for path in before]
        if version.size >= 0:
            note = (version.size, version.modified, origins if before & data else [])
            remember(os.path.realpath(output), _SUBJECT, note)


def wait_for_writers(activity: Activity, has_running_writer: Callable[[str], bool]) -> None:
    """A trial that is still running notes its outputs a moment after it has written them."""
    of_other_trials = activity.accesses.get(READ, ())
    for path, event in _prepared(activity).items() if of_other_trials else ():
        real = os.path.realpath(path)
        deadline = min(event.modified, event.at) / 1e9 + PATIENCE_SECONDS
        while real in of_other_trials and time.time() < deadline:
            _, noted, _ = recall(real, _SUBJECT) or (0, -1, [])
            if noted >= event.modified or Version.of(path).size < 0 or not has_running_writer(real):
                break
            time.sleep(0.05)


def origins_of(
    activity: Activity, dependencies: Callable[[], Mapping[str, Read]], folder: Path
) -> dict[str, Read]:
    """What the files that the attempt read were made from. `folder` is the grid's."""
    found, files = {}, functools.cache(dependencies)
    for path, event in _prepared(activity).items():
        size, modified, origins = recall(os.path.realpath(path), _SUBJECT) or (0, -1, [])
        if (size, modified) != (event.size, event.modified):
            continue
        for origin, digest, is_pattern in origins:
            own = files().get(origin)
            # Or each edit of the training script would ask for the data to be prepared again.
            if own is None or (own.digest != digest and not origin.endswith(".py")):
                found[origin] = Read(digest, None, is_pattern, os.path.relpath(path, folder))
    return found


def _prepared(activity: Activity) -> dict[str, Event]:
    """The first read of each file that another trial may have made."""
    return {
        path: events[0]
        for path, events in activity.reads.items()
        if events[0].size >= 0
        and not path.endswith(_NEVER_PREPARED)
        and path not in activity.writes
    }


def _is_data(path: str, read: Read) -> bool:
    if read.is_pattern or read.through:
        return True
    size = Version.of(path).size
    is_text = suffix_of(path) in TEXT_SUFFIXES and size <= LARGEST_SETTINGS
    return size >= 0 and not is_text and not path.endswith(".py")
