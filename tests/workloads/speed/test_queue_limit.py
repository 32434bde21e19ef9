"""The limit on queued steps, against a simulated GPU."""

import pytest
import torch

from workloads.speed import queue_limit
from workloads.speed.queue_limit import GROUP_SECONDS, QueueLimit

LAUNCH_SECONDS = 5e-5


class Gpu:
    """`now` is the host's time, and `done_at` is when the GPU will have emptied its queue."""

    now = done_at = idle = 0.0

    def launch(self, seconds):
        self.now += LAUNCH_SECONDS
        self.idle += max(self.now - self.done_at, 0)
        self.done_at = max(self.now, self.done_at) + seconds


@pytest.mark.parametrize("step_seconds", [2e-4, 0.01, 0.07, 1.5])
def test_the_queue_stays_short_and_the_gpu_busy(step_seconds, monkeypatch):
    gpu = Gpu()

    class Event:
        def __init__(self, blocking):
            pass

        def record(self):
            self.time = gpu.done_at

        def synchronize(self):
            gpu.now = max(gpu.now, self.time)

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(queue_limit, "monotonic", lambda: gpu.now)
    limit, longest = QueueLimit(), 0
    for step in range(1, 20_000):
        gpu.launch(step_seconds)
        longest = max(longest, gpu.done_at - gpu.now)
        limit.add_step()
        if step % 3000 == 0:
            # An evaluation, which waits for the GPU.
            gpu.now = gpu.done_at = gpu.done_at + 2
    assert longest <= 3 * max(GROUP_SECONDS, step_seconds)
    assert gpu.idle < 1e-3
