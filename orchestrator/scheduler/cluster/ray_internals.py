"""Every use of Ray's private names. Each is read before it is set, so a renamed one is an error."""

from __future__ import annotations

import importlib
import logging
import re
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

AGENT_PORTS = (
    "metrics_agent_port",
    "metrics_export_port",
    "dashboard_agent_listen_port",
    "runtime_env_agent_port",
)
NO_CLOUD_PROBE = "ray_bootstrap_config.yaml"
"""With this file in HOME, the dashboard does not ask cloud metadata addresses where it runs."""
BUSY_WORKER = re.compile(r"ray::(?!IDLE|DashboardAgent|RuntimeEnvAgent|NodeAgent\b)")
"""The title of a process that runs a task or an actor, other than the node's agent."""


def on_loopback() -> AbstractContextManager[object]:
    """Ray reads the variable for this on import, which in a notebook may be long ago."""
    return _turned_off("ray._private.ray_constants", "ENABLE_RAY_CLUSTER")


def without_death_notices() -> AbstractContextManager[object]:
    """Ray would print its own account of each dead worker, on standard output."""
    return _turned_off("ray._private.worker", "_worker_logs_enabled")


def _turned_off(name: str, switch: str) -> ExitStack:
    module, undo = importlib.import_module(name), ExitStack()
    undo.callback(setattr, module, switch, getattr(module, switch))
    setattr(module, switch, False)
    return undo


def quiet_uploads() -> None:
    for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
        logging.getLogger(importlib.import_module(name).__name__).setLevel(logging.WARNING)


class Daemons:
    """The processes of one Ray node. `ray.init` and `ray start` would wait for the dashboard."""

    def __init__(self, folder: Path, head: str | None, **settings: Any) -> None:
        """Joins the cluster at `head`, or begins one. `settings` are those of `RayParams`."""
        from ray._private.node import Node
        from ray._private.parameter import RayParams
        from ray._private.resource_isolation_config import ResourceIsolationConfig

        # Its stubs leave out the names that are used here.
        raylet = importlib.import_module("ray._raylet")
        self._start_api_server, start_raylet = Node.start_api_server, Node.start_raylet

        class WithoutDashboard(Node):
            def start_api_server(self, **_: Any) -> None:
                pass

            def start_raylet(self: Any, *arguments: Any, **more: Any) -> None:
                # Ray passes the other agent ports to the raylet, but has it wait for this file.
                session, port = self.get_session_dir_path(), settings["dashboard_agent_listen_port"]
                name = raylet.DASHBOARD_AGENT_LISTEN_PORT_NAME
                raylet.persist_port(session, self.node_id, name, port)
                start_raylet(self, *arguments, **more)

        parameters = RayParams(
            temp_dir=str(folder),
            gcs_address=head,
            dashboard_host="127.0.0.1",
            include_log_monitor=False,  # type: ignore[arg-type]
            no_monitor=True,
            resource_isolation_config=ResourceIsolationConfig(enable_resource_isolation=False),
            **settings,
        )
        # The node has its address. A joining one would still look up a route to a public one.
        with on_loopback() if head else ExitStack():
            self._node: Any = WithoutDashboard(
                parameters, head=head is None, shutdown_at_exit=False
            )
        self.address: str = self._node.gcs_address

    def start_dashboard(self, port: int) -> str | None:
        """Its address, or None if it did not come up. The daemons end with the calling thread."""
        self._node._ray_params.update(dashboard_port=port)
        self._node.start_monitor()
        self._start_api_server(self._node, include_dashboard=True, raise_on_failure=False)
        url: str | None = self._node.webui_url
        return url or None

    def raylet_lives(self) -> bool:
        return all(info.process.poll() is None for info in self._node.all_processes["raylet"])
