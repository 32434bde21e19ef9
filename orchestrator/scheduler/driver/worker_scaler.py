"""How many workers a run has, and which nodes they may be on."""

from __future__ import annotations

import functools
import logging
import time

from orchestrator.errors import OrchError
from orchestrator.scheduler.cluster.connection import Cluster, Node, NodeProvider, NodeWish
from orchestrator.scheduler.driver.lane import Lane
from orchestrator.scheduler.driver.pool import Pool, WorkerHandle
from orchestrator.scheduler.messages import WorkerInfo
from orchestrator.scheduler.policy.node_wait import NodeWait
from orchestrator.scheduler.policy.resources import ResourceRequest, capacity, workers_wanted
from orchestrator.scheduler.policy.stops import StopReason

log = logging.getLogger(__name__)

START_FAILURES = 8
"""In a row. Workers that were starting together count once, since a lost node ends them all."""
UNUSABLE_NODES = 5
"""After this many in a row no more nodes are asked for, since each new one costs money."""
TURN_SECONDS = 30
"""A later stage that has no worker takes an earlier one's place at most this often."""
WARM_UPS = 5
"""A worker gives its place up only at this many times the age at which its first trial ended."""
LONGEST_WARM_UP_SECONDS = 60
"""The rest of a longer first trial is taken to be real work."""
PATIENCE_SECONDS = 5
"""How long an idle worker waits for more of its stage's trials, while another stage has some."""
Demand = tuple[ResourceRequest, int]
_GPU_UNUSABLE = "torch cannot use its GPU"


class WorkerScaler:
    """Shares the cluster, and the limit of `--workers`, among the lanes that have trials ready."""

    def __init__(self, cluster: Cluster, pool: Pool, limit: int | None) -> None:
        self.idle: list[WorkerHandle] = []
        self.nodes: list[Node] = []
        self.cpu_notice: str | None = None
        """Why trials run on the CPU although there is a GPU."""
        self.waiting_for = ""
        """Who has the GPUs that trials are waiting for, as a sentence."""
        self.provider = cluster.provider
        self._lanes: list[Lane] = []
        self._cluster = cluster
        self._gpus = cluster.gpus
        self._pool = pool
        self._limit = limit
        self._say = functools.cache(log.warning)
        self._start_failures = 0
        self._start_failed_at = 0.0
        self._node_waits: dict[Lane, NodeWait] = {}
        self._draining: set[str] = set()
        self._sound_nodes: set[str] = set()
        self._unusable: list[str] = []
        """What was wrong with each node since the last new one that was sound."""
        self.look_at_nodes()

    def add(self, lane: Lane) -> None:
        if self.provider is not None:
            lane.node_labels = self.provider.labels_for(lane.grid)
        self._node_waits[lane] = NodeWait(may_grow=not self._cluster.embedded)
        self._lanes.append(lane)
        # Large workers go before small ones, which would leave them no room.
        self._lanes.sort(key=lambda each: (each.stage, each.size), reverse=True)
        self._tell_lanes()

    def remove(self, lane: Lane) -> None:
        """It must have no busy worker."""
        self._lanes.remove(lane)
        self.idle = [worker for worker in self.idle if worker.lane is not lane]
        for worker in list(self._pool.workers.values()):
            if worker.lane is lane:
                self._pool.retire(worker)

    def capacity(self, lane: Lane) -> int:
        """How many of a lane's trials can run at once on the nodes that there are now."""
        nodes = lane.policy.nodes
        if self._gpus is not None:
            nodes = [node._replace(gpu=len(self._gpus.usable())) for node in nodes]
        room = capacity(lane.policy.request(), nodes)
        return max(1, min(room, self._limit or room))

    def should_make_room(self, worker: WorkerHandle) -> bool:
        """Whether an idle worker has to go, since other trials need what it holds."""
        demand = worker.lane.policy.demand()
        now = time.monotonic()
        if demand is None:
            waiting = {lane.stage for lane in self._lanes if lane.policy.demand()}
            has_waited = now - worker.idle_since > PATIENCE_SECONDS
            return worker.lane.stage in waiting or (bool(waiting) and has_waited)
        if worker.request != demand[0] or not self._may_start_trial(worker):
            return True
        starved = self._starved_by(worker.lane) if _has_paid_off(worker, now) else None
        if starved is None or now - starved.given_room_at < TURN_SECONDS:
            return False
        starved.given_room_at = now
        return True

    def _may_start_trial(self, worker: WorkerHandle) -> bool:
        """False if someone else has begun to compute on the worker's GPU."""
        return (
            self._gpus is None or worker.lease is None or self._gpus.may_start_trial(worker.lease)
        )

    def look_at_nodes(self) -> None:
        self.nodes = self._cluster.nodes()
        for gone in self._draining - {node.id for node in self.nodes}:
            self._pool.excluded_nodes.pop(gone, None)
        self._tell_lanes()

    def resize(self, *, stopped: bool) -> None:
        """Starts and retires workers to suit the trials that wait."""
        self.waiting_for = ""
        demands = {lane: lane.policy.demand() for lane in self._lanes if not stopped}
        if self.provider is not None and not stopped:
            self._ask_for_nodes(self.provider, demands)
        for lane in self._lanes:
            request, ready = demands.get(lane) or (None, 0)
            starting = [w for w in self._pool.workers.values() if w.lane is lane and not w.info]
            kept = [worker for worker in starting if worker.request == request][:ready]
            for worker in set(starting) - set(kept):
                self._pool.retire(worker)
        if self._gpus is not None:
            self._gpus.keep_only([worker.lease for worker in self._pool.workers.values()])
        if not any(demands.values()):
            # Others may want a cluster's resources, or a server's GPUs, while the last trials end.
            spare = [] if self._cluster.embedded else self.idle[1:]
            now = time.monotonic()
            spare += [w for w in self.idle if w.lease and now - w.idle_since > PATIENCE_SECONDS]
            for worker in spare:
                self.idle.remove(worker)
                self._pool.retire(worker)
        for lane, demand in demands.items():
            # On one machine, a later stage that can never fit is refused before the first runs.
            if demand or self._cluster.embedded:
                self._check_room(lane, demand[0] if demand else lane.policy.request())
            starved = self._starved_by(lane)
            # The room that was just made for a later stage is not taken back.
            yields = starved and time.monotonic() - starved.given_room_at < PATIENCE_SECONDS
            if demand and not yields:
                self._grow(lane, *demand)

    def _tell_lanes(self) -> None:
        usable = [node for node in self.nodes if node.id not in self._pool.excluded_nodes]
        for lane in self._lanes:
            labels = lane.node_labels.items()
            lane.policy.nodes = [node.size for node in usable if labels <= node.labels.items()]
            lane.policy.gpus_unusable = self.cpu_notice is not None

    def _starved_by(self, lane: Lane) -> Lane | None:
        """A later stage's lane that has trials ready and no worker, and could use one of these.

        On Slurm each kind of worker has jobs of its own, so none holds up another.
        """
        if self.provider is not None:
            return None
        for later in self._lanes:
            demand = later.policy.demand() if later.stage > lane.stage else None
            if demand and demand[0].fits(lane.policy.request()):
                workers = self._pool.workers.values()
                if not any(worker.lane is later and worker.info for worker in workers):
                    return later
        return None

    def _check_room(self, lane: Lane, request: ResourceRequest) -> None:
        if len(self._unusable) >= UNUSABLE_NODES and not capacity(request, lane.policy.nodes):
            raise OrchError(f"no trial can run on any node that joins: {self._unusable[-1]}")
        if self.provider is None:
            any_excluded = bool(self._pool.excluded_nodes)
            self._node_waits[lane].check(request, lane.policy.nodes, any_excluded=any_excluded)

    def _grow(self, lane: Lane, request: ResourceRequest, ready: int) -> None:
        own = [worker for worker in self._pool.workers.values() if worker.lane is lane]
        starting = sum(worker.info is None for worker in own)
        started = [w.request for w in own if w.info and w.node not in self._draining]
        others = len(self._pool.workers) - starting - len(started)
        limit = self._limit and self._limit - others
        autoscales = not self._cluster.embedded and self.provider is None
        may_grow = autoscales and len(self._unusable) < UNUSABLE_NODES
        wanted = workers_wanted(request, ready, started, lane.policy.nodes, limit, may_grow)
        for _ in range(wanted - starting):
            lease = None
            if self._gpus is not None and request.gpu:
                lease = self._gpus.take(request.gpu)
                if lease is None:
                    self.waiting_for = self._gpus.announce_waiting(request.gpu)
                    return
            self._pool.spawn(lane, request, lease)

    def admit(self, worker: WorkerHandle, error: str | None) -> None:
        """Makes a worker that has started idle, unless no trial can run on its node."""
        info = worker.info
        if info is None:
            if worker.asked_at > self._start_failed_at:
                self._start_failures += 1
                self._start_failed_at = time.monotonic()
            if self._start_failures >= START_FAILURES:
                raise OrchError(f"workers keep dying as they start:\n{error}")
        elif info.node in self._draining or info.node_is_ending:
            self._pool.retire(worker)
            self._drain(info.node)
            self.look_at_nodes()
        elif info.problem:
            self._exclude(worker, info, info.problem)
        elif info.gpu_problem and self._may_find_gpus(but=info.node):
            self._exclude(worker, info, f"{_GPU_UNUSABLE}: {info.gpu_problem}")
        elif info.gpu_problem and worker.lane.execution.resources.gpu is None:
            self._fall_back_on_cpus(info)
            self._pool.retire(worker)
        else:
            if info.node not in self._sound_nodes:
                self._sound_nodes.add(info.node)
                self._unusable.clear()
            self._start_failures = 0
            worker.idle_since = time.monotonic()
            for node_wait in self._node_waits.values():
                node_wait.ever_started = True
            self.idle.append(worker)
            if not info.reaches_store:
                self._say(
                    f"Workers on {info.host} cannot reach the store, so their checkpoints, "
                    "models and files pass through this process, which is slower."
                )

    def _ask_for_nodes(self, provider: NodeProvider, demands: dict[Lane, Demand | None]) -> None:
        busy = self._pool.busy()
        wishes = []
        for lane, demand in demands.items():
            running = sum(worker.lane is lane for worker in busy)
            trials = running + (demand[1] if demand else 0)
            most = self._limit or lane.policy.unfinished
            wishes.append(NodeWish(lane.grid, lane.policy.request(), min(trials, most)))
        ending = provider.tend(self.nodes, {worker.node for worker in busy if worker.node}, wishes)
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
                elif worker in self.idle:
                    self.idle.remove(worker)
                    self._pool.retire(worker)

    def _exclude(self, worker: WorkerHandle, info: WorkerInfo, problem: str) -> None:
        where = next((n.address for n in self.nodes if n.id == info.node), info.host)
        self._say(f"No trial will run on {where}: {problem}")
        if self.provider is not None:
            self.provider.refuse(info.node, problem)
        elif info.node not in self._pool.excluded_nodes:
            self._unusable.append(problem)
        self._pool.excluded_nodes[info.node] = problem
        self._pool.retire(worker)
        self.look_at_nodes()

    def _may_find_gpus(self, but: str) -> bool:
        """Trials fail, or move to the CPU, only when the last node with GPUs proves of no use."""
        others = {n.id for n in self.nodes if n.size.gpu} - {but, *self._pool.excluded_nodes}
        return bool(others) or self.provider is not None or but in self._pool.excluded_nodes

    def _fall_back_on_cpus(self, info: WorkerInfo) -> None:
        self.cpu_notice = f"torch cannot use the GPU on {info.host}: {info.gpu_problem}"
        self._say(f"Trials run on all the CPU cores, because {self.cpu_notice}")
        for node, problem in list(self._pool.excluded_nodes.items()):
            if problem.startswith(_GPU_UNUSABLE):
                del self._pool.excluded_nodes[node]
        self._unusable.clear()
        self.look_at_nodes()


def _has_paid_off(worker: WorkerHandle, now: float) -> bool:
    """Whether it has worked long enough to be worth its imports, which its successor repeats."""
    if worker.warm_at is None:
        return False
    warm_up = min(worker.warm_at - worker.asked_at, LONGEST_WARM_UP_SECONDS)
    return now - worker.asked_at >= WARM_UPS * warm_up
