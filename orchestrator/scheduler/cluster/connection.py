"""The driver's connection to Ray: an embedded cluster, or one that exists."""

from __future__ import annotations

import logging
import math
import os
import pickle
import socket
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar
from urllib.parse import urlsplit

from orchestrator.errors import InputError
from orchestrator.grid.file.spec import Grid
from orchestrator.scheduler.cluster import ray_internals
from orchestrator.scheduler.cluster.allotment import local_cpus
from orchestrator.scheduler.cluster.embedded import LOOPBACK, Embedded, embedded_environment, keeper
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.scheduler.policy.shares import Share
from orchestrator.scheduler.worker.runner import thread_limits

T = TypeVar("T")

_DRIVER = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    size: Share
    labels: Mapping[str, str]


class Supply(Protocol):
    """Gets a run its nodes, and gives them back."""

    def tend(
        self, nodes: Sequence[Node], busy: Collection[str], share: Share, trials: int
    ) -> Collection[str]:
        """Provides for `trials` at once. Returns the nodes that are ending, to be drained."""

    def refuse(self, node: str, cause: str) -> None:
        """No trial can run on this node."""

    def whole_life(self, node: str) -> float | None:
        """For a node that has reached its time limit, the seconds that it gave to trials."""

    def jobs(self) -> list[dict[str, Any]]:
        """As in `claims.Run`."""


@dataclass(frozen=True)
class Cluster:
    embedded: bool
    dashboard: Callable[[], str | None]
    """Its address, once it is up."""
    login: str
    """How to get the dashboard's token."""
    supply: Supply | None = None

    def nodes(self) -> list[Node]:
        import ray

        return [
            Node(
                node["NodeID"],
                node["NodeManagerAddress"],
                Share(has.get("CPU", 0), has.get("GPU", 0), int(has.get("memory", 0))),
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


@contextmanager
def connect(address: str | None, grid: Grid, workers: int | None) -> Iterator[Cluster]:
    """Without an address, starts a cluster, unless this process is connected to one already."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield Cluster(False, lambda: None, "")
        return
    with ExitStack() as stack:
        if address is None:
            head, login = begin(stack, thread_limits(grid), num_cpus=_cpus(grid, workers))
            yield Cluster(True, head.dashboard, login)
        else:
            stack.enter_context(environment_set(_DRIVER))
            check_reachable(address)
            dashboard = _init(address, stack).dashboard_url
            yield Cluster(False, lambda: dashboard or None, _login())


def begin(
    stack: ExitStack, environment: Mapping[str, str], ip: str = LOOPBACK, **settings: Any
) -> tuple[Embedded, str]:
    """Starts a head as `keeper` does, and connects to it. Returns it with `Cluster.login`."""
    stack.enter_context(environment_set(_DRIVER | embedded_environment(ip)))
    head = stack.enter_context(keeper(environment, ip, **settings))
    if ip == LOOPBACK:
        stack.enter_context(ray_internals.on_loopback())
    _init(head.address, stack)
    return head, _login()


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
