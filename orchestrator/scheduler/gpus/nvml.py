"""What NVIDIA's driver says of this machine's GPUs."""

from __future__ import annotations

import contextlib
import functools
import os
from dataclasses import dataclass

import pynvml

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"


@dataclass(frozen=True)
class Gpu:
    index: int
    """As `nvidia-smi` numbers it."""
    uuid: str
    name: str
    memory: int

    def processes(self) -> dict[int, int]:
        """The bytes that each computing process holds, by its id. Empty if the driver won't say."""
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(self.index)
            running = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        except (pynvml.NVMLError, pynvml.NVMLLibraryMismatchError):
            return {}
        return {process.pid: process.usedGpuMemory or 0 for process in running}


@functools.cache
def all_gpus() -> list[Gpu]:
    """Empty without NVIDIA's driver. A GPU that does not answer is left out."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError:
        return []
    gpus = []
    for index in range(count):
        with contextlib.suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
            gpus.append(Gpu(index, uuid, name, pynvml.nvmlDeviceGetMemoryInfo(handle).total))
    return gpus


def gpu_named(name: str) -> Gpu | None:
    """`name` is an index or the start of a UUID, as in `CUDA_VISIBLE_DEVICES`."""
    for gpu in all_gpus():
        if name == str(gpu.index) or (name.startswith("GPU-") and gpu.uuid.startswith(name)):
            return gpu
    return None


def visible_gpus() -> list[Gpu]:
    """Those that `CUDA_VISIBLE_DEVICES` leaves. Empty if it names others, such as MIG slices."""
    if VISIBLE_DEVICES not in os.environ:
        return all_gpus()
    named = [gpu_named(name.strip()) for name in os.environ[VISIBLE_DEVICES].split(",")]
    return [] if None in named else [gpu for gpu in named if gpu is not None]


def environment_for(gpus: list[Gpu]) -> dict[str, str]:
    """The variables that show a process only these GPUs."""
    # By default CUDA numbers the fastest GPU first, and so can differ from nvidia-smi.
    indices = ",".join(str(gpu.index) for gpu in gpus)
    return {VISIBLE_DEVICES: indices, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
