"""Which optimisations a trial uses. They change its speed and rounding, so no id covers them."""

from __future__ import annotations

import os
from dataclasses import dataclass, fields

import torch

from workloads.names import unknown

VARIABLE = "ORCH_GPU_SPEEDUPS"


@dataclass(frozen=True)
class Speedups:
    channels_last: bool = False
    fused: bool = False
    """One kernel for an optimizer's step."""
    autotune: bool = False
    """cuDNN times its convolution kernels once for each shape, and keeps the fastest."""
    graphs: bool = False
    """A whole step is recorded once and then replayed, for the algorithms that allow it."""
    compile: bool = False
    """`torch.compile` of the features, which a worker reuses for all trials of one shape."""


def speedups_on(device: torch.device) -> Speedups:
    """A GPU gets only what the environment asks for, as none of these has been run on one."""
    if device.type == "cpu":
        return Speedups(channels_last=True, fused=True)
    return requested_speedups() if device.type == "cuda" else Speedups()


def requested_speedups() -> Speedups:
    known = [field.name for field in fields(Speedups)]
    names = os.environ.get(VARIABLE, "").replace(",", " ").split()
    for name in names:
        if name not in (*known, "all"):
            raise ValueError(str(unknown(VARIABLE, f"word in {VARIABLE}", name, [*known, "all"])))
    if "graphs" in names:
        # Only the fused optimizers read their learning rate on the device.
        names.append("fused")
    return Speedups(**{name: name in names or "all" in names for name in known})
