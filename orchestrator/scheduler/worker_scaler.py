"""How many workers a run has, and which nodes they may be on."""

from __future__ import annotations

import functools
import logging
import time

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Execution
from orchestrator.scheduler.cluster.connection import Cluster, Node, NodeProvider
from orchestrator.scheduler.messages import WorkerInfo
from orchestrator.scheduler.policy.decisions import Policy
from orchestrator.scheduler.policy.node_wait import NodeWait
from orchestrator.scheduler.policy.resources import ResourceRequest, capacity, workers_wanted
from orchestrator.scheduler.policy.stops import StopReason
from orchestrator.scheduler.pool import Pool, WorkerHandle

log = logging.getLogger(__name__)

START_FAILURES = 8
"""In a row. Workers that were starting together count once, since a lost node ends them all."""
UNUSABLE_NODES = 5
"""After this many in a row no more nodes are asked for, since each new one costs money."""
_BLIND = "torch cannot use its GPU"


class WorkerScaler:
    def __init__(
        self, execution: Execution, cluster: Cluster, pool: Pool, policy: Policy, limit: int | None
    ) -> None:
        self.idle: list[WorkerHandle] = []
        self.nodes: list[Node] = []
        self.cpu_notice: str | None = None
        """Why trials run on the CPU although there is a GPU."""
        self._asks_for_gpu = execution.resources.gpu is not None
        self._cluster = cluster
        self._gpus = cluster.gpus
        self._pool = pool
        self._policy = policy
        self._limit = limit
        self._say = functools.cache(log.warning)
        self._start_failures = 0
        self._start_failed_at = 0.0
        self._node_wait = NodeWait(may_grow=not cluster.embedded)
        self._draining: set[str] = set()
        self._sound_nodes: set[str] = set()
        self._unusable: list[str] = []
        """What was wrong with each node since the last new one that was sound."""
        self.look_at_nodes()

    def capacity(self) -> int:
        """How many trials can run at once on the nodes that there are now."""
        nodes = self._policy.nodes
        if self._gpus is not None:
            nodes = [node._replace(gpu=len(self._gpus.usable())) for node in nodes]
        room = capacity(self._policy.request(), nodes)
        return max(1, min(room, self._limit or room))

    def may_start_trial(self, worker: WorkerHandle) -> bool:
        """False if someone else has begun to compute on the worker's GPU."""
        return (
            self._gpus is None or worker.lease is None or self._gpus.may_start_trial(worker.lease)
        )

    def look_at_nodes(self) -> None:
        self.nodes = self._cluster.nodes()
        for gone in self._draining - {node.id for node in self.nodes}:
            self._pool.excluded_nodes.pop(gone, None)
        self._policy.nodes = [n.size for n in self.nodes if n.id not in self._pool.excluded_nodes]

    def resize(self, *, stopped: bool) -> None:
        """Starts and retires workers to suit the trials that wait."""
        demand = None if stopped else self._policy.demand()
        request, ready = demand or (None, 0)
        if self._cluster.provider is not None and not stopped:
            self._tend(self._cluster.provider, ready)
        workers = list(self._pool.workers.values())
        starting = [worker for worker in workers if worker.info is None]
        kept = [worker for worker in starting if worker.request == request][:ready]
        for worker in set(starting) - set(kept):
            self._pool.retire(worker)
        if self._gpus is not None:
            self._gpus.keep_only([worker.lease for worker in self._pool.workers.values()])
        if request is None:
            # Others may want a cluster's resources, or a server's GPUs, while the last trials end.
            while len(self.idle) > 1 and (self.idle[-1].lease or not self._cluster.embedded):
                self._pool.retire(self.idle.pop())
            return
        may_grow = not self._cluster.embedded and self._cluster.provider is None
        if len(self._unusable) >= UNUSABLE_NODES:
            may_grow = False
            if not capacity(request, self._policy.nodes):
                raise OrchError(f"no trial can run on any node that joins: {self._unusable[-1]}")
        if self._cluster.provider is None:
            self._node_wait.check(
                request, self._policy.nodes, any_shunned=bool(self._pool.excluded_nodes)
            )
        started = [
            worker.request
            for worker in workers
            if worker.info and worker.info.node not in self._draining
        ]
        limit = self._limit and self._limit - (len(workers) - len(starting) - len(started))
        wanted = workers_wanted(request, ready, started, self._policy.nodes, limit, may_grow)
        self._spawn(request, wanted - len(kept))

    def _spawn(self, request: ResourceRequest, count: int) -> None:
        for _ in range(count):
            lease = None
            if self._gpus is not None and request.gpu:
                lease = self._gpus.take(request.gpu)
                if lease is None:
                    self._gpus.announce_waiting()
                    return
            self._pool.spawn(request, lease)

    def admit(self, worker: WorkerHandle, error: str | None) -> None:
        """Makes a worker that has started idle, unless no trial can run on its node."""
        info = worker.info
        if info is None:
            if worker.since > self._start_failed_at:
                self._start_failures += 1
                self._start_failed_at = time.monotonic()
            if self._start_failures >= START_FAILURES:
                raise OrchError(f"workers keep dying as they start:\n{error}")
        elif info.node in self._draining:
            self._pool.retire(worker)
        elif info.problem and not info.blind_to_gpu:
            self._shun(worker, info, info.problem)
        elif info.problem and self._may_find_gpus(but=info.node):
            self._shun(worker, info, f"{_BLIND}: {info.problem}")
        elif info.problem and not self._asks_for_gpu:
            self._fall_back_on_cpus(info)
            self._pool.retire(worker)
        else:
            if info.node not in self._sound_nodes:
                self._sound_nodes.add(info.node)
                self._unusable.clear()
            self._start_failures = 0
            self._node_wait.ever_started = True
            self.idle.append(worker)
            if not info.reaches_store:
                self._say(
                    f"Workers on {info.host} cannot reach the store, so their checkpoints, "
                    "models and files pass through this process, which is slower."
                )

    def _tend(self, provider: NodeProvider, ready: int) -> None:
        busy = [worker.info.node for worker in self._pool.busy() if worker.info is not None]
        trials = min(len(busy) + ready, self._limit or self._policy.unfinished)
        ending = provider.tend(self.nodes, set(busy), self._policy.request(), trials)
        if new := set(ending) - self._draining:
            for node in new:
                self._drain(node)
            self.look_at_nodes()

    def _drain(self, node: str) -> None:
        """Has a node's trials checkpoint and go back to the queue, and gives it no more."""
        self._draining.add(node)
        self._pool.excluded_nodes.setdefault(node, "it is being drained")
        for worker in list(self._pool.workers.values()):
            if worker.node == node:
                if worker.batch:
                    worker.stop.ask(StopReason.NODE_ENDING, time.monotonic())
                else:
                    self.idle.remove(worker)
                    self._pool.retire(worker)

    def _shun(self, worker: WorkerHandle, info: WorkerInfo, problem: str) -> None:
        where = next((n.address for n in self.nodes if n.id == info.node), info.host)
        self._say(f"No trial will run on {where}: {problem}")
        if self._cluster.provider is not None:
            self._cluster.provider.refuse(info.node, problem)
        elif info.node not in self._pool.excluded_nodes:
            self._unusable.append(problem)
        self._pool.excluded_nodes[info.node] = problem
        self._pool.retire(worker)
        self.look_at_nodes()

    def _may_find_gpus(self, but: str) -> bool:
        """Trials fail, or move to the CPU, only when the last node with GPUs proves of no use."""
        others = {n.id for n in self.nodes if n.size.gpu} - {but, *self._pool.excluded_nodes}
        return (
            bool(others) or self._cluster.provider is not None or but in self._pool.excluded_nodes
        )

    def _fall_back_on_cpus(self, info: WorkerInfo) -> None:
        self._policy.gpus_unusable = True
        self.cpu_notice = f"torch cannot use the GPU on {info.host}: {info.problem}"
        self._say(f"Trials run on all the CPU cores, because {self.cpu_notice}")
        for node, problem in list(self._pool.excluded_nodes.items()):
            if problem.startswith(_BLIND):
                del self._pool.excluded_nodes[node]
        self._unusable.clear()
        self.look_at_nodes()
