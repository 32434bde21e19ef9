"""A run's Slurm jobs, of one shape for each set of resources that its stages and cases ask for."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.grid.file.spec import Grid, Resources
from orchestrator.scheduler.cluster.connection import Node, NodeWish
from orchestrator.scheduler.policy.resources import ResourceRequest
from orchestrator.scheduler.slurm.batch_script import batch_script
from orchestrator.scheduler.slurm.final_cancel import cancelled_at_the_end
from orchestrator.scheduler.slurm.job import SHAPE_LABEL
from orchestrator.scheduler.slurm.node_provider import SlurmNodeProvider
from orchestrator.terminal import say


@dataclass
class _Shape:
    label: str
    most_jobs: int
    provider: SlurmNodeProvider
    request: ResourceRequest | None = None


class JobShapes:
    """The run's `NodeProvider`. All shapes together keep to the key `jobs`."""

    def __init__(self, keys: str, head: str, secrets: Mapping[str, str], stack: ExitStack) -> None:
        """`stack` cancels the jobs when it closes."""
        self._keys, self._head, self._secrets, self._stack = keys, head, secrets, stack
        self._shapes: dict[tuple[Resources, float], _Shape] = {}

    def labels_for(self, grid: Grid) -> dict[str, str]:
        return {SHAPE_LABEL: self._shape(grid).label}

    def tend(
        self, nodes: Sequence[Node], busy: Collection[str], wishes: Sequence[NodeWish]
    ) -> Collection[str]:
        ending: set[str] = set()
        for shape in self._shapes.values():
            own = [wish for wish in wishes if self._shape(wish.grid) is shape]
            # A stage that has ended still has jobs to give back.
            shape.request = own[0].request if own else shape.request
            if shape.request is None:
                continue
            others = len(self.jobs()) - len(shape.provider.jobs())
            shape.provider.most_jobs = shape.most_jobs - others
            ours = [n for n in nodes if n.labels.get(SHAPE_LABEL, shape.label) == shape.label]
            trials = sum(wish.trials for wish in own)
            ending.update(shape.provider.tend(ours, busy, shape.request, trials))
        return ending

    def refuse(self, node: str, cause: str) -> None:
        for shape in self._shapes.values():
            shape.provider.refuse(node, cause)

    def whole_life(self, node: str) -> float | None:
        lives = (shape.provider.whole_life(node) for shape in self._shapes.values())
        return next((life for life in lives if life is not None), None)

    def jobs(self) -> list[dict[str, Any]]:
        return [job for shape in self._shapes.values() for job in shape.provider.jobs()]

    def _shape(self, grid: Grid) -> _Shape:
        key = (grid.execution.resources, grid.execution.grace)
        if key not in self._shapes:
            script = batch_script(self._keys, grid, uuid.uuid4().hex[:8])
            script = replace(script, shape=len(self._shapes))
            logs = Path(script.log("")).parent
            if "%" not in str(logs):
                logs.mkdir(parents=True, exist_ok=True)
            self._stack.enter_context(cancelled_at_the_end(script.name))
            provider = SlurmNodeProvider(script, self._head, self._secrets)
            self._shapes[key] = _Shape(str(script.shape), script.most_jobs, provider)
            say(f"{script.summary()}. Their logs are {script.log('*')}")
        return self._shapes[key]
