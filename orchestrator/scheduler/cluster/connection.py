"""The driver's connection to Ray: an embedded cluster, or one that exists."""

from __future__ import annotations

import logging
import math
import os
import pickle
import re
import socket
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar
from urllib.parse import urlsplit

from orchestrator.errors import InputError
from orchestrator.grid.file.spec import Grid
from orchestrator.scheduler.cluster import ray_internals
from orchestrator.scheduler.cluster.embedded import (
    LOOPBACK,
    Embedded,
    embedded_environment,
    supervised_head,
)
from orchestrator.scheduler.cluster.local_resources import amd_gpu_variables, local_cpus
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.scheduler.gpus.allocator import GpuAllocator, chosen_gpus, local_allocator
from orchestrator.scheduler.gpus.nvml import environment_for
from orchestrator.scheduler.policy.resources import ResourceRequest
from orchestrator.scheduler.worker.runner import thread_limits

T = TypeVar("T")

_DRIVER = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_USAGE_STATS_ENABLED": "0"}
_READ_AT_START = re.compile(r"RAY_|PYTHON|LD_|\w+_VISIBLE_DEVICES")
"""Variables that Ray or a worker's Python reads before the worker can import the workload."""


@dataclass(frozen=True)
class Node:
    """A live node of the Ray cluster."""

    id: str
    address: str
    size: ResourceRequest
    labels: Mapping[str, str]


class NodeWish(NamedTuple):
    """Room for so many trials at once, of a grid with a lane's limits."""

    grid: Grid
    request: ResourceRequest
    trials: int


class NodeProvider(Protocol):
    """Gets a run its nodes, and gives them back."""

    def labels_for(self, grid: Grid) -> dict[str, str]:
        """Those of the nodes that it gets for this grid's resources."""

    def tend(
        self, nodes: Sequence[Node], busy: Collection[str], wishes: Sequence[NodeWish]
    ) -> Collection[str]:
        """Returns the nodes that are ending, to be drained."""

    def refuse(self, node: str, cause: str) -> None:
        """No trial can run on this node."""

    def whole_life(self, node: str) -> float | None:
        """For a node that has reached its time limit, the seconds that it gave to trials."""

    def jobs(self) -> list[dict[str, Any]]:
        """As in `claims.Run`."""


@dataclass(frozen=True)
class Cluster:
    """The Ray that this process is connected to."""

    embedded: bool
    dashboard: Callable[[], str | None]
    """Its address, once it is up."""
    login: str
    """How to get the dashboard's token."""
    provider: NodeProvider | None = None
    gpus: GpuAllocator | None = None
    """Chooses each worker's GPUs in place of Ray, on an embedded cluster with NVIDIA GPUs."""

    def nodes(self) -> list[Node]:
        import ray

        return [
            Node(
                node["NodeID"],
                node["NodeManagerAddress"],
                ResourceRequest(has.get("CPU", 0), has.get("GPU", 0), int(has.get("memory", 0))),
                node["Labels"],
            )
            for node in ray.nodes()
            if node["Alive"]
            for has in [node["Resources"]]
        ]

    def on_first_able_node(self, snapshot: Snapshot, grid: Grid, call: Callable[[Grid], T]) -> T:
        """Tries the nodes, roomiest first, until one does not raise `InputError`."""
        import ray

        task = ray.remote(num_cpus=0, max_calls=1)(by_value().call_on_node)
        refusals: dict[str, list[str]] = {}
        for node in sorted(self.nodes(), key=lambda node: node.size, reverse=True):
            there = task.options(name=f"plan {grid.name}", label_selector=on_node(node.id))
            try:
                result: T = ray.get(
                    there.remote(vars(snapshot), pickle.dumps(grid), pickle.dumps(call))
                )
                return result
            except ray.exceptions.RayTaskError as error:
                if type(error.cause).__name__ not in ("InputError", "ModuleNotFoundError"):
                    raise
                refusals.setdefault(str(error.cause), []).append(node.address)
        raise InputError(
            "\n".join(f"On {', '.join(nodes)}: {why}" for why, nodes in refusals.items())
        )


def on_node(node: str) -> dict[str, str]:
    return {"ray.io/node-id": node}


def by_value() -> Any:
    """The module `actors`, set to travel as code and not as a name to import."""
    from ray import cloudpickle

    from orchestrator.scheduler import import_hook
    from orchestrator.scheduler.cluster import actors

    for module in (actors, import_hook):
        cloudpickle.register_pickle_by_value(module)
    return actors


class Connection(ExitStack):
    """Without an address it starts a cluster, unless this process is connected to one already."""

    def __init__(
        self, address: str | None, grid: Grid, workers: int | None, gpus: str | None = None
    ) -> None:
        super().__init__()
        self._gpus = gpus
        self._address, self._grid, self._workers = address, grid, workers
        self._head: Embedded | None = None

    def start_early(self) -> None:
        """Lets an embedded cluster come up while this process does something else."""
        if self._address is None and self._head is None and not _is_connected():
            cpus = _cpus(self._grid, self._workers)
            environment = thread_limits(self._grid)
            if self._gpus is not None:
                environment |= environment_for(chosen_gpus(self._gpus))
            self._head = start_head(self, environment, num_cpus=cpus)
            self._started_with = _start_variables()

    def cluster(self) -> Cluster:
        if self._head is not None and (_is_connected() or _start_variables() != self._started_with):
            # The workload's import has chosen GPUs, or a Ray, since the head was started.
            self.close()
            self._head = None
        if _is_connected():
            return Cluster(False, lambda: None, "")
        if self._address is None:
            self.start_early()
            assert self._head is not None
            gpus = local_allocator(self._gpus)
            if gpus is not None:
                self.callback(gpus.close)
            return Cluster(True, self._head.dashboard, join_head(self, self._head), gpus=gpus)
        self.enter_context(environment_set(_DRIVER | amd_gpu_variables()))
        check_reachable(self._address)
        dashboard = _init(self._address, self).dashboard_url
        return Cluster(False, lambda: dashboard or None, _login())


def start_head(
    stack: ExitStack, environment: Mapping[str, str], ip: str = LOOPBACK, **settings: Any
) -> Embedded:
    """As `supervised_head` does, and with the variables that this process needs to join it."""
    stack.enter_context(environment_set(_DRIVER | amd_gpu_variables() | embedded_environment(ip)))
    return stack.enter_context(supervised_head(environment, ip, **settings))


def join_head(stack: ExitStack, head: Embedded) -> str:
    """Waits until it is up, and connects. Returns `Cluster.login`."""
    if head.ip == LOOPBACK:
        stack.enter_context(ray_internals.on_loopback())
    _init(head.address, stack)
    return _login()


def _is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _start_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _READ_AT_START.match(name)}


def _cpus(grid: Grid, workers: int | None) -> int:
    """`--workers` above the core count is honoured, for workloads that mostly wait."""
    cpu, cores = grid.execution.resources.cpu, local_cpus()
    wanted = math.ceil((workers or 0) * cpu)
    return wanted if cpu <= cores < wanted else cores


def _init(address: str, stack: ExitStack) -> Any:
    import ray

    stack.enter_context(ray_internals.without_death_notices())
    try:
        context = ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ray.exceptions.AuthenticationError, RuntimeError, ValueError) as error:
        raise InputError(f"cannot connect to the Ray cluster at {address}: {error}") from error
    stack.callback(ray.shutdown)
    return context


def check_reachable(address: str) -> None:
    """Ray itself retries a wrong address for minutes."""
    if address == "auto":
        return
    if address.startswith("ray://"):
        raise InputError(f"{address} is for Ray Client; from outside, give http://HEAD:8265")
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
        if port is None:
            raise ValueError("give it as HOST:PORT, or `auto` on a node")
        socket.create_connection((parts.hostname, port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}") from error


def _login() -> str:
    if os.environ.get("RAY_AUTH_MODE") == "disabled":
        return ""
    if "RAY_AUTH_TOKEN" in os.environ:
        return "log in with the token in $RAY_AUTH_TOKEN"
    return f"log in with the token in {os.environ.get('RAY_AUTH_TOKEN_PATH', '~/.ray/auth_token')}"


@contextmanager
def environment_set(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
