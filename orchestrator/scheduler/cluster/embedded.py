"""The embedded cluster: a Ray head, kept by a process that outlives the driver to clear up.

The keeper has a session of its own, so that a terminal's signals reach only the driver, which can
then still checkpoint. When its input closes, however the driver ended, it kills everything.
"""

from __future__ import annotations

import gc
import json
import os
import secrets
import select
import subprocess
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from orchestrator.errors import OrchError
from orchestrator.scheduler.cluster.daemons import NO_USAGE_REPORTS, OwnNode
from orchestrator.scheduler.processes import CLUSTER_MARK, end_marked

LOOPBACK = "127.0.0.1"
_START_DASHBOARD, _END = b"d", b"e"


class Embedded:
    """A head that is starting in the background."""

    def __init__(self, ip: str, orders: IO[bytes], answers: IO[bytes], errors: IO[str]) -> None:
        self.ip = ip
        self._orders, self._answers, self._errors = orders, answers, errors
        self._asked = False
        self._dashboard: str | None = None

    @cached_property
    def address(self) -> str:
        """Waits until the head is up."""
        if not (line := self._answers.readline()):
            self._errors.seek(0)
            raise OrchError(f"Ray did not start:\n{self._errors.read()[-3000:]}")
        answer = json.loads(line)
        if "error" in answer:
            raise OrchError(answer["error"])
        return str(answer["address"])

    def dashboard(self) -> str | None:
        """None until it is up. It costs seconds of CPU, so only the first call starts it."""
        if not self._asked:
            self._asked = True
            with suppress(BrokenPipeError):
                self._orders.write(_START_DASHBOARD)
        if self._dashboard is None and select.select([self._answers], [], [], 0)[0]:
            self._dashboard = json.loads(self._answers.readline() or "null")
        return self._dashboard


def embedded_environment(ip: str = LOOPBACK) -> dict[str, str]:
    """What the keeper and its driver both need. Makes the user's Ray token if there is none."""
    environment = NO_USAGE_REPORTS | {"RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token")}
    if ip == LOOPBACK:
        # Otherwise Ray listens on every interface.
        environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    else:
        environment["RAY_AUTH_MODE"] = "token"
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
def supervised_head(
    environment: Mapping[str, str], ip: str = LOOPBACK, **settings: Any
) -> Iterator[Embedded]:
    """`settings` are those of `OwnNode.start`."""
    mark = uuid.uuid4().hex
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, json.dumps([ip, settings])],
            bufsize=0,
            env={**os.environ, **environment, CLUSTER_MARK: mark},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            start_new_session=True,
        ) as process,
    ):
        assert process.stdin is not None and process.stdout is not None
        try:
            yield Embedded(ip, process.stdin, process.stdout, errors)
        finally:
            # Closing its input is not enough if the driver has forked since.
            process.communicate(_END)
            end_marked(CLUSTER_MARK, mark)


def _keep(ip: str, settings: dict[str, Any]) -> None:
    # This process imports Ray and then only waits, so collecting would only delay the start.
    gc.disable()
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    node = OwnNode()
    os.environ["TMPDIR"] = str(node.folder)
    dashboard_wanted = threading.Event()

    def obey() -> None:
        try:
            while os.read(0, 1) == _START_DASHBOARD:
                dashboard_wanted.set()
        finally:
            node.clear_up()
            os._exit(0)

    listener = threading.Thread(target=obey, daemon=True)
    listener.start()
    try:
        print(json.dumps({"address": node.start(ip, **settings).address}), file=answers)
        dashboard_wanted.wait()
        print(json.dumps(node.start_dashboard()), file=answers)
    except OrchError as error:
        print(json.dumps({"error": str(error)}), file=answers)
    except Exception:
        sys.excepthook(*sys.exc_info())
    answers.close()
    listener.join()


if __name__ == "__main__":
    _keep(*json.loads(sys.argv[1]))
