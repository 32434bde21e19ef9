"""`gpu: auto`: how many trials share a GPU."""

from __future__ import annotations

import math

USABLE = 0.9
"""The share of a GPU's memory that its trials may plan to use."""
GAIN = 1.1
"""More trials stay on a GPU only if they raise its throughput by this factor."""
SAMPLES = 4
"""Finished trials for each place on a GPU before throughput is judged."""
MOST = 16


class GpuPacker:
    """Starts at one trial a GPU, and doubles while memory allows and throughput rises."""

    def __init__(self) -> None:
        self.per_gpu = 1
        self._ceiling = MOST
        self._before: tuple[int, float] | None = None
        self._cost = self._seconds = 0.0
        self._samples = 0

    def finished(self, per_gpu: int, cost: float, seconds: float, peak: float) -> None:
        """`peak` is the share of the GPU's memory that the trial used: 0 if it is not known."""
        self._limit(max(1, math.floor(USABLE / peak)) if peak else 1)
        if per_gpu != self.per_gpu:
            return
        self._cost += cost
        self._seconds += seconds
        self._samples += 1
        if self._samples < SAMPLES * per_gpu or not self._seconds:
            return
        throughput = per_gpu * self._cost / self._seconds
        if self._before is not None and throughput < GAIN * self._before[1]:
            self._limit(self._before[0])
        elif per_gpu < self._ceiling:
            self._move(min(2 * per_gpu, self._ceiling))
            self._before = (per_gpu, throughput)
        else:
            self._move(per_gpu)

    def ran_short(self, per_gpu: int) -> None:
        self._limit(max(1, per_gpu // 2))

    def _limit(self, ceiling: int) -> None:
        self._ceiling = min(self._ceiling, ceiling)
        if self.per_gpu > self._ceiling:
            self._move(self._ceiling)

    def _move(self, per_gpu: int) -> None:
        self.per_gpu = per_gpu
        self._before = None
        self._cost = self._seconds = 0.0
        self._samples = 0
