"""One Ray node, started so that it comes up on a busy machine and leaves nothing behind."""

from __future__ import annotations

import itertools
import os
import random
import shutil
import signal
import socket
import tempfile
import threading
import uuid
from pathlib import Path
from typing import Any

from orchestrator.errors import OrchError
from orchestrator.scheduler.cluster.local_resources import (
    amd_gpu_variables,
    local_cpus,
    local_gpus,
    local_memory,
)
from orchestrator.scheduler.cluster.ray_internals import AGENT_PORTS, NO_CLOUD_PROBE, Daemons
from orchestrator.scheduler.processes import CLUSTER_MARK, end_marked

TRIES = 3
DASHBOARD_PORT = 8265
PORTS = range(20000, 32000)
"""Below those that the system hands out by itself, so that one stays free until Ray binds it."""
LARGEST_OBJECT_STORE = 2 << 30
_DEFAULTS = {
    "PYTHONHASHSEED": "0",
    # Ray's niceness of 15 leaves a trial a thirtieth of a core beside a busy program.
    "RAY_worker_niceness": "0",
    # Otherwise connecting waits for a worker on every core, however few the run needs.
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_worker_prestart": "0",
    # Ray's own limits are too short for a busy login node.
    "RAY_worker_register_timeout_seconds": "300",
    "RAY_gcs_server_port_wait_time_s": "120",
    "RAY_DASHBOARD_STARTUP_TIMEOUT_S": "300",
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": "300",
}
NO_USAGE_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled"}


class OwnNode:
    """Needs a process to itself, since it changes the environment and ends all descendants."""

    def __init__(self) -> None:
        # Slurm and systemd send SIGTERM to every process. The daemons inherit this mask, and so
        # live on while their trials checkpoint.
        self.terminated = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: self.terminated.set())
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        # Ray's socket paths must be short, so this ignores a long TMPDIR.
        parent = os.environ.get("RAY_TMPDIR", "/tmp")
        self.folder = Path(tempfile.mkdtemp(prefix="orch-", dir=parent))
        os.environ.update(_DEFAULTS | dict(os.environ) | NO_USAGE_REPORTS | amd_gpu_variables())
        os.environ.pop("RAY_ADDRESS", None)
        self._mark = os.environ.setdefault(CLUSTER_MARK, uuid.uuid4().hex)

    def start(self, ip: str, head: str | None = None, **settings: Any) -> Daemons:
        """Offers what this process was given, unless `settings` say otherwise."""
        memory = local_memory()
        given = {
            "num_cpus": local_cpus(),
            "num_gpus": local_gpus(),
            "memory": memory,
            "object_store_memory": min(LARGEST_OBJECT_STORE, max(100 << 20, memory // 4)),
        }
        for attempt in range(1, TRIES + 1):
            # A raylet that has to wait for its agents to choose ports gives up after 15 s.
            ports = dict(zip(AGENT_PORTS, free_ports(len(AGENT_PORTS)), strict=True))
            try:
                self._daemons = Daemons(
                    self.folder, head, node_ip_address=ip, **given | ports | settings
                )
                break
            except Exception as error:
                if attempt == TRIES:
                    cause = f"{type(error).__name__}: {error}\n{self.daemon_errors()}".strip()
                    raise OrchError(f"Ray did not start in {TRIES} tries. {cause}") from error
                end_marked(CLUSTER_MARK, self._mark, descendants=True)
        return self._daemons

    def start_dashboard(self) -> str | None:
        (self.folder / NO_CLOUD_PROBE).write_text("{}")
        os.environ["HOME"] = str(self.folder)
        # On a shared server, someone else's Ray may have the usual port.
        port = DASHBOARD_PORT if _is_free(DASHBOARD_PORT) else free_ports(1)[0]
        return self._daemons.start_dashboard(port)

    def daemon_errors(self) -> str:
        """The start of what Ray's main daemons wrote as errors; a stack trace follows it."""
        logs = self.folder / "session_latest/logs"
        files = [logs / "gcs_server.err", logs / "raylet.err"]
        return "\n".join(f.read_text(errors="replace")[:600] for f in files if f.exists()).strip()

    def clear_up(self) -> None:
        end_marked(CLUSTER_MARK, self._mark, descendants=True)
        shutil.rmtree(self.folder, ignore_errors=True)


def free_ports(count: int) -> list[int]:
    return list(itertools.islice(filter(_is_free, random.sample(PORTS, len(PORTS))), count))


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("", port))
        except OSError:
            return False
    return True
