"""What one attempt has done with the user's files, as its processes have told."""

from __future__ import annotations

import math
import os
from collections import defaultdict
from dataclasses import dataclass, field

from orchestrator.dependencies.digests import Version
from orchestrator.scheduler.observing.hook import access_log, events
from orchestrator.scheduler.observing.hook.crowds import Crowds
from orchestrator.scheduler.observing.hook.events import Event
from orchestrator.scheduler.observing.named_files import Named

CLOCK_TICK = 10_000_000
"""The time that the kernel gives a file can lag by this many nanoseconds."""


@dataclass
class Activity:
    """Paths are absolute, and times are nanoseconds since 1970."""

    began: int
    crowds: Crowds
    """Over all of its processes."""
    named: Named = field(default_factory=Named)
    at_start: dict[str, Event] = field(default_factory=dict)
    """The named files as they were when it began."""
    reads: dict[str, list[Event]] = field(default_factory=dict)
    """One for each version of a file that it read."""
    writes: dict[str, Version | None] = field(default_factory=dict)
    """With the version for which it was last noted what the file was made from."""
    listed: set[str] = field(default_factory=set)
    kept_bytes: dict[str, float] = field(default_factory=dict)
    """By real path, the least that was left of a file's content when it was opened for writing.
    A file that was read first counts as kept, since that is how pandas adds a row."""
    accesses: defaultdict[str, dict[str, None]] = field(default_factory=lambda: defaultdict(dict))
    """The real paths in whose access logs it has entries, by their kind."""

    def take(self, event: Event) -> None:
        path = event.path
        if event.kind == events.MANY:
            self.crowds.found.add((path, event.detail))
        elif event.kind == events.LISTED:
            self.listed.add(path)
        elif event.kind == events.WRITE:
            self.writes.setdefault(path, None)
            kept: float = 0 if event.detail == access_log.REPLACE else event.size
            if any(read.size > 0 for read in self.reads.get(path, ())):
                kept = math.inf
            real = os.path.realpath(path)
            self.kept_bytes[real] = min(kept, self.kept_bytes.get(real, kept))
        else:
            if event.kind == events.READ and event.size >= 0 and path not in self.reads:
                self.crowds.add(path)
            reads = self.reads.setdefault(path, [])
            if not any(_is_repeat(event, earlier) for earlier in reads):
                reads.append(event._replace(detail=None))

    def only_named(self) -> set[str]:
        return self.at_start.keys() - self.reads.keys()

    def accessed(self, *kinds: str) -> list[str]:
        return list({path: None for kind in kinds for path in self.accesses.get(kind, ())})


def _is_repeat(event: Event, earlier: Event) -> bool:
    return (event.kind, event.size, event.changed) == (earlier.kind, earlier.size, earlier.changed)
