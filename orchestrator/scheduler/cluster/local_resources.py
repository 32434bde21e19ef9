"""The cores, memory and GPUs that this process was given, which can be a small part of its machine.

Left to itself, Ray counts the whole machine.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

import psutil

from orchestrator.scheduler.processes import control_groups


def local_cpus() -> int:
    limits = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    limits += _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")
    for group in control_groups("cpu"):
        quota = _numbers(group, "cpu.max") or _numbers(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        )
        if quota and quota[0] > 0:
            limits.append(max(1, quota[0] // quota[1]))
    return min(limits)


def local_memory() -> int:
    """Bytes: the tightest limit, or without one what is free now."""
    cores = _slurm("CPUS_ON_NODE") or [local_cpus()]
    megabytes = _slurm("MEM_PER_NODE") or [each * cores[0] for each in _slurm("MEM_PER_CPU")]
    limits = [amount << 20 for amount in megabytes]
    for group in control_groups("memory"):
        limits += _numbers(group, "memory.max") or _numbers(group, "memory.limit_in_bytes")
    machine = psutil.virtual_memory()
    return min((n for n in limits if 0 < n < machine.total), default=machine.available)


def local_gpus() -> int | None:
    """None leaves the count to Ray."""
    if sys.platform == "darwin":
        # Ray would offer Apple's GPU, which is no CUDA device, and all trials would queue for it.
        return 0
    if "SLURM_JOB_ID" in os.environ:
        # Not every site hides the GPUs that belong to other jobs.
        given = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES")
        return _device_count(given)
    return None


def amd_gpu_variables() -> dict[str, str]:
    """Ray refuses to start with `ROCR_VISIBLE_DEVICES` alone, which is what Slurm sets."""
    given = os.environ.get("ROCR_VISIBLE_DEVICES")
    if given is None or "HIP_VISIBLE_DEVICES" in os.environ:
        return {}
    # HIP counts only among the devices that ROCR leaves.
    return {"HIP_VISIBLE_DEVICES": ",".join(map(str, range(_device_count(given))))}


def _device_count(devices: str | None) -> int:
    return 0 if devices in (None, "", "NoDevFiles", "-1") else len(str(devices).split(","))


def _slurm(name: str) -> list[int]:
    value = os.environ.get(f"SLURM_{name}", "")
    return [int(value)] if value.isdigit() else []


def _numbers(group: Path, *files: str) -> list[int]:
    """Empty where a file is missing or says `max`."""
    try:
        return [int(word) for file in files for word in (group / file).read_text().split()]
    except (OSError, ValueError):
        return []
