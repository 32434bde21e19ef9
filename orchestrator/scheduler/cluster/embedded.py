"""The embedded cluster: a Ray on loopback, kept by a process that outlives the driver to clear up.

The keeper has a session of its own, so that a terminal's signals reach only the driver, which can
then still checkpoint. When its input closes, however the driver ended, it kills everything.
"""

from __future__ import annotations

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from orchestrator.errors import OrchError
from orchestrator.scheduler.processes import CLUSTER_MARK, end_marked

LOOPBACK = {
    # Otherwise Ray listens on every interface, and finds its address by connecting to a public one.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
}
# Ray gives workers a niceness of 15, at which a busy program leaves a trial a thirtieth of a core.
_DEFAULTS = {"PYTHONHASHSEED": "0", "RAY_worker_niceness": "0"}


class Embedded(NamedTuple):
    address: str
    dashboard: str | None


def embedded_environment() -> dict[str, str]:
    """What the keeper and its driver both need. Makes the user's Ray token if there is none."""
    environment = LOOPBACK | {"RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token")}
    if "RAY_AUTH_TOKEN" not in os.environ:
        token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray/auth_token")
        if not token.exists():
            token.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=token.parent) as draft:
                draft.write(secrets.token_hex(32))
                draft.flush()
                # Another submit may have made one meanwhile, and be using it.
                with suppress(FileExistsError):
                    os.link(draft.name, token)
        environment["RAY_AUTH_TOKEN_PATH"] = str(token)
    return environment


@contextmanager
def keeper(cpus: int | None, environment: Mapping[str, str]) -> Iterator[Iterator[Embedded]]:
    """Starts the cluster in the background. `next` on what it yields waits until it is up."""
    mark = uuid.uuid4().hex
    with tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, json.dumps(cpus)],
            env={**_DEFAULTS, **os.environ, **environment, CLUSTER_MARK: mark},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        )

        def started() -> Iterator[Embedded]:
            assert process.stdout is not None
            if not (line := process.stdout.readline()):
                errors.seek(0)
                raise OrchError(f"Ray did not start:\n{errors.read()[-3000:]}")
            yield Embedded(*json.loads(line))

        with process:
            try:
                yield started()
            finally:
                # Closing its input is not enough if the driver has forked since.
                process.terminate()
                process.wait()
                end_marked(CLUSTER_MARK, mark)


def _keep(cpus: int | None) -> None:
    # Ray's socket paths must be short, so this ignores a long TMPDIR.
    parent = os.environ.get("RAY_TMPDIR", "/tmp")
    folder = Path(tempfile.mkdtemp(prefix="orch-", dir=parent))
    report = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)

    def clear_up(*_: object) -> None:
        end_marked(CLUSTER_MARK, os.environ[CLUSTER_MARK], descendants=True)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)

    def wait_for_driver() -> None:
        os.read(0, 1)
        clear_up()

    signal.signal(signal.SIGTERM, clear_up)
    watcher = threading.Thread(target=wait_for_driver, daemon=True)
    watcher.start()
    try:
        # With this file in HOME, Ray does not ask cloud metadata addresses where it runs.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(HOME=str(folder), TMPDIR=str(folder))
        os.environ.pop("RAY_ADDRESS", None)
        import ray
        from ray._private import parameter

        # ray.init has no argument for this port, and a second cluster that finds the default
        # taken has no logs in its dashboard.
        parameter.RayParams = partial(parameter.RayParams, dashboard_agent_listen_port=0)  # type: ignore[misc, assignment]
        context = ray.init(
            address="local",
            num_cpus=cpus,
            dashboard_host="127.0.0.1",
            log_to_driver=False,
            _temp_dir=str(folder),
        )
        signal.signal(signal.SIGTERM, clear_up)
        address = ray.get_runtime_context().gcs_address
        print(json.dumps([address, context.dashboard_url]), file=report, flush=True)
        watcher.join()
    except Exception:
        sys.excepthook(*sys.exc_info())
    clear_up()


if __name__ == "__main__":
    _keep(json.loads(sys.argv[1]))
