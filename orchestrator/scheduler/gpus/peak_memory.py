"""The most GPU memory that a trial's processes held, whatever their framework."""

from __future__ import annotations

import os
import threading

from orchestrator.scheduler.gpus.nvml import Gpu
from orchestrator.scheduler.processes import our_descendants

SAMPLE_SECONDS = 0.25


class GpuMemorySampler:
    """Samples this process and its descendants while the `with` block runs."""

    def __init__(self, gpus: list[Gpu]) -> None:
        self.peak = 0
        self._gpus = gpus

    def __enter__(self) -> GpuMemorySampler:
        if self._gpus:
            self._ended = threading.Event()
            self._thread = threading.Thread(target=self._sample_until_ended, daemon=True)
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._gpus:
            self._ended.set()
            self._thread.join()
            self._sample()

    def _sample_until_ended(self) -> None:
        while not self._ended.wait(SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        ours = {os.getpid(), *(process.pid for process in our_descendants())}
        for gpu in self._gpus:
            held = sum(size for pid, size in gpu.processes().items() if pid in ours)
            self.peak = max(self.peak, held)
