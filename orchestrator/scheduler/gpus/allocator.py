"""Which of this machine's GPUs each worker gets."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import socket
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from orchestrator.errors import InputError
from orchestrator.scheduler.gpus import neighbours, nvml
from orchestrator.scheduler.gpus.nvml import Gpu
from orchestrator.words import counted

log = logging.getLogger(__name__)

LOOK_SECONDS = 1.0
"""How long what the driver said of a GPU's users is relied on."""


@dataclass(frozen=True, eq=False)
class GpuLease:
    """One worker's GPUs, and the share of each that it has."""

    gpus: list[Gpu]
    share: float

    @property
    def environment(self) -> dict[str, str]:
        return nvml.environment_for(self.gpus)


class GpuAllocator:
    """Spreads workers evenly over the GPUs on which nobody else computes."""

    def __init__(self, gpus: list[Gpu], *, yields_to_others: bool) -> None:
        self.gpus = gpus
        self._yields = yields_to_others
        self._leases: list[GpuLease] = []
        self._locks: dict[Gpu, socket.socket] = {}
        self._others: dict[Gpu, list[str]] = {}
        self._looked_at = -math.inf
        self._announced: list[Gpu] = []

    def take(self, amount: float) -> GpuLease | None:
        """A fraction of one GPU, or several whole ones. None if there is no room now."""
        count, share = math.ceil(amount), min(amount, 1)
        roomy = [gpu for gpu in self.usable() if self._load(gpu) + share <= 1 + 1e-9]
        if len(roomy) < count:
            return None
        # The user's own other programs block no GPU, but an empty one is better.
        roomy.sort(key=lambda gpu: (self._load(gpu), sum(gpu.processes().values())))
        lease = GpuLease(roomy[:count], share)
        for gpu in set(lease.gpus) - self._locks.keys():
            held = neighbours.lock(gpu)
            if held is not None:
                self._locks[gpu] = held
            elif self._yields:
                self._others[gpu] = [neighbours.OTHER_RUN]
                self.keep_only(self._leases)
                return None
        self._leases.append(lease)
        return lease

    def keep_only(self, leases: Collection[GpuLease | None]) -> None:
        """Ends the other leases, and lets go of the GPUs that then have none."""
        self._leases = [lease for lease in self._leases if lease in leases]
        for gpu in [gpu for gpu in self._locks if not self._load(gpu)]:
            self._locks.pop(gpu).close()

    def usable(self) -> list[Gpu]:
        if self._yields and time.monotonic() - self._looked_at > LOOK_SECONDS:
            self._others = {gpu: self._others_on(gpu) for gpu in self.gpus}
            self._looked_at = time.monotonic()
        return [gpu for gpu in self.gpus if not self._others.get(gpu)]

    def may_start_trial(self, lease: GpuLease) -> bool:
        return set(lease.gpus) <= set(self.usable())

    def announce_waiting(self, amount: float) -> str:
        """Says who has the GPUs that are in use, once for each change. Returns it every time."""
        in_use = [gpu for gpu in self.gpus if self._others.get(gpu)]
        users = "; ".join(f"GPU {g.index} by {', '.join(self._others[g])}" for g in in_use)
        sentence = f"Trials wait for GPUs that are in use: {users}." if in_use else ""
        if in_use and in_use != self._announced:
            enough = ",".join(str(gpu.index) for gpu in self.gpus[: math.ceil(amount)])
            log.warning(
                f"{sentence} They take each as it comes free. "
                f"To use GPUs anyway, name them, as in `--gpus {enough}`."
            )
        self._announced = in_use
        return sentence

    def close(self) -> None:
        self.keep_only([])

    def _load(self, gpu: Gpu) -> float:
        return sum(lease.share for lease in self._leases if gpu in lease.gpus)

    def _others_on(self, gpu: Gpu) -> list[str]:
        if gpu in self._locks:
            return neighbours.other_users(gpu, has_our_workers=True)
        users = neighbours.other_users(gpu, has_our_workers=False)
        held = neighbours.lock(gpu)
        if held is None:
            return users or [neighbours.OTHER_RUN]
        held.close()
        return users


def local_allocator(chosen: str | None) -> GpuAllocator | None:
    """`chosen` is the text of `--gpus`. None if there are no NVIDIA GPUs to choose among."""
    if chosen is not None:
        return GpuAllocator(chosen_gpus(chosen), yields_to_others=False)
    # Slurm has chosen a job's GPUs, and may share one between jobs on purpose.
    in_job = "SLURM_JOB_ID" in os.environ
    if in_job and nvml.VISIBLE_DEVICES not in os.environ:
        return None
    gpus = nvml.visible_gpus()
    return GpuAllocator(gpus, yields_to_others=not in_job) if gpus else None


def chosen_gpus(text: str) -> list[Gpu]:
    gpus = []
    for name in text.replace(",", " ").split() or [text]:
        gpu = nvml.gpu_named(name)
        if gpu is None:
            there = ", ".join(str(gpu.index) for gpu in nvml.all_gpus()) or "none"
            raise InputError(f'--gpus: there is no GPU "{name}". nvidia-smi lists {there}.')
        gpus.append(gpu)
    return list(dict.fromkeys(gpus))


@contextlib.contextmanager
def free_gpus(amount: float | str | None, chosen: str | None) -> Iterator[None]:
    """Waits for the GPUs of one trial that runs outside Ray, and shows this process only those.

    `amount` is the grid's `resources.gpu`.
    """
    allocator = None if amount == 0 else local_allocator(chosen)
    if allocator is None:
        yield
        return
    wanted = 1 if amount is None or isinstance(amount, str) else amount
    if wanted > len(allocator.gpus):
        have = counted(len(allocator.gpus), "GPU")
        raise InputError(f"a trial needs {wanted:g} GPUs, and can use only {have} here")
    with contextlib.closing(allocator):
        while (lease := allocator.take(wanted)) is None:
            allocator.announce_waiting(wanted)
            time.sleep(LOOK_SECONDS)
        os.environ.update(lease.environment)
        yield
