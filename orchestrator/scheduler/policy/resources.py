"""How much of a node a trial gets, and how that grows after it runs out of memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.scheduler.messages import TrialSpec

LEAST_DEMAND = 4


class ResourceRequest(NamedTuple):
    """Resources: a worker's, or a whole node's."""

    cpu: float
    gpu: float = 0
    memory: int = 0

    def fits(self, node: ResourceRequest) -> int:
        """How many workers of this share the node holds."""
        counts = [node.cpu / self.cpu] if self.cpu else []
        if self.gpu:
            # A fraction never spans two GPUs.
            per_gpu = math.floor(1 / self.gpu + 1e-9) if self.gpu < 1 else 1 / self.gpu
            counts.append(node.gpu * per_gpu)
        if self.memory:
            counts.append(node.memory / self.memory)
        return math.floor(min(counts, default=node.cpu) + 1e-9)

    def __str__(self) -> str:
        parts = [f"{self.cpu:g} CPU", f"{self.gpu:g} GPU"]
        return ", ".join(parts + ([f"{self.memory / 2**30:.3g} GiB"] if self.memory else []))


def capacity(request: ResourceRequest, nodes: Sequence[ResourceRequest]) -> int:
    return sum(request.fits(node) for node in nodes)


def workers_wanted(
    request: ResourceRequest,
    ready: int,
    started: Sequence[ResourceRequest],
    nodes: Sequence[ResourceRequest],
    limit: int | None,
    may_grow: bool,
) -> int:
    """How many workers of this share should be starting, beside those that have started.

    On a cluster that may grow, up to as many again as fit are left pending, as a demand for nodes.
    """
    room = capacity(request, nodes)
    if may_grow:
        room += max(room, LEAST_DEMAND)
    wanted = min(ready, room - started.count(request))
    return max(0, wanted if limit is None else min(wanted, limit - len(started)))


def grown(base: ResourceRequest, level: int, nodes: Sequence[ResourceRequest]) -> ResourceRequest:
    """The base share doubled `level` times, up to a whole GPU and the roomiest node.

    Ray does not limit memory, so a trial gets more of it by having fewer neighbours.
    """
    if level == 0:
        return base
    node = max((n for n in nodes if base.fits(n)), key=lambda n: n.memory, default=base)
    factor = 2**level
    cpu = min((base.cpu or 1) * factor, node.cpu)
    return ResourceRequest(
        # Ray takes fractions only below 1.
        math.floor(cpu) if cpu > 1 else cpu,
        min(base.gpu * factor, math.ceil(base.gpu)),
        min(base.memory * factor, node.memory),
    )


class MemoryEstimator:
    """The level that a trial should start at, learned from trials that share a trait with it.

    One shortage teaches the other seeds of the same setting. A single parameter value takes the
    blame once two settings with it ran short, up to the lowest level at which one has finished.
    """

    def __init__(self) -> None:
        self._settings: dict[tuple[str, ...], int] = {}
        self._short: dict[str, dict[tuple[str, ...], int]] = {}
        self._enough: dict[str, int] = {}

    def ran_short(self, spec: TrialSpec, next_level: int) -> None:
        self._settings[spec.traits] = max(next_level, self._settings.get(spec.traits, 0))
        for trait in spec.traits:
            self._short.setdefault(trait, {})[spec.traits] = self._settings[spec.traits]

    def finished(self, spec: TrialSpec, level: int) -> None:
        for trait in spec.traits:
            self._enough[trait] = min(level, self._enough.get(trait, level))

    def level(self, spec: TrialSpec) -> int:
        if not self._settings:
            return 0
        levels = [self._settings.get(spec.traits, 0)]
        for trait in spec.traits:
            needed = self._short.get(trait, {})
            if len(needed) > 1 and self._enough.get(trait) != 0:
                second = sorted(needed.values())[-2]
                levels.append(min(second, self._enough.get(trait, second)))
        return max(levels)
