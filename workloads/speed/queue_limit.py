"""Keeps the host from running far ahead of the GPU."""

from __future__ import annotations

from time import monotonic

import torch

GROUP_SECONDS = 0.25
"""The GPU's queue holds at most two groups of steps, of about this length or of one step each."""


class QueueLimit:
    """Replaying a graph returns at once, so a minute's steps could wait in the GPU's queue.

    The checkpoint of a stop would wait for them all, and miss its grace period. So after each
    group of steps, the host waits for the group before it. The GPU has the newer one to work on.
    """

    def __init__(self) -> None:
        self._group_size = 1
        self._steps = 0
        self._previous: tuple[torch.cuda.Event, int] | None = None
        """The end of the group before this one, and its steps."""
        self._waited_until = monotonic()

    def add_step(self) -> None:
        """Call it when a step has been queued."""
        self._steps += 1
        if self._steps < self._group_size:
            return
        # A blocking event lets this thread sleep, where the default one keeps a core busy.
        end = torch.cuda.Event(blocking=True)
        end.record()
        if self._previous is not None:
            self._wait_for(*self._previous)
        self._previous, self._steps = (end, self._steps), 0

    def _wait_for(self, end: torch.cuda.Event, steps: int) -> None:
        """Also sizes the next group by how long these steps took."""
        end.synchronize()
        now = monotonic()
        fitting = int(steps * GROUP_SECONDS / max(now - self._waited_until, 1e-6))
        # It grows slowly, since steps that had already ended seem to take no time.
        self._group_size = max(min(fitting, 2 * steps), 1)
        self._waited_until = now
