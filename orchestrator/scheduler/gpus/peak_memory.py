"""The most GPU memory that a trial's processes held, whatever their framework."""

from __future__ import annotations

import os
from collections.abc import Callable

from orchestrator.scheduler.gpus.nvml import Gpu
from orchestrator.scheduler.messages import Outcome
from orchestrator.scheduler.processes import our_descendants
from orchestrator.threads import repeating

SAMPLE_SECONDS = 0.25


def with_gpu_peak(gpus: list[Gpu], attempt: Callable[[], Outcome]) -> Outcome:
    """Makes the attempt, and raises its `peak_gpu_memory` to the most seen on one of these."""
    if not gpus:
        return attempt()
    seen = set()
    with repeating(lambda: seen.add(_held(gpus)), SAMPLE_SECONDS):
        outcome = attempt()
    outcome.peak_gpu_memory = max(outcome.peak_gpu_memory, _held(gpus), *seen)
    return outcome


def _held(gpus: list[Gpu]) -> int:
    ours = {os.getpid(), *(process.pid for process in our_descendants())}
    return max(sum(size for pid, size in gpu.processes().items() if pid in ours) for gpu in gpus)
