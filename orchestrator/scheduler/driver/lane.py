"""The trials that can share workers: those of one grid, with the same resources and timeout."""

from __future__ import annotations

import math
import pickle

import ray

from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.scheduler.policy.decisions import Policy
from orchestrator.scheduler.worker.config import WorkerConfig


class Lane:
    """A kind of worker, and the policy that hands out its trials. Most runs have only one."""

    def __init__(self, stage: int, config: WorkerConfig, snapshot: Snapshot) -> None:
        """`stage` is its grid's place in the chain. The config's grid has the lane's limits."""
        self.stage = stage
        self.config = config
        self.code = ray.put(vars(snapshot))
        self.start_arguments = (self.code, pickle.dumps(config.grid), ray.put(pickle.dumps(config)))
        """What all its workers start with. The large ones are put in Ray's object store once."""
        self.grid = config.grid
        self.execution = config.grid.execution
        self.policy = Policy(self.execution, [])
        self.node_labels: dict[str, str] = {}
        """Its workers start only on nodes with these."""
        self.given_room_at = -math.inf
        """When a worker of an earlier stage last ended for its sake."""

    @property
    def size(self) -> tuple[float, float]:
        asked = self.execution.resources
        return asked.gpu if isinstance(asked.gpu, int | float) else 1, asked.cpu
