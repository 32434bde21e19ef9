"""The Ray head that a run's Slurm jobs join. It runs no trial itself."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.grid.file.spec import Grid
from orchestrator.scheduler.cluster.connection import Cluster, join_head, start_head
from orchestrator.scheduler.slurm import client
from orchestrator.scheduler.slurm.batch_script import BatchScript, batch_script
from orchestrator.scheduler.slurm.job_shapes import JobShapes
from orchestrator.scheduler.slurm.node_provider import (
    EAGER_POLL_SECONDS,
    start_wait,
)

log = logging.getLogger(__name__)


@contextmanager
def slurm_cluster(keys: str, grid: Grid) -> Iterator[Cluster]:
    """`keys` is the text of `--slurm`."""
    script = batch_script(keys, grid, "")
    ip = _head_address(script)
    with ExitStack() as stack:
        head = start_head(stack, {}, ip, num_cpus=0, num_gpus=0)
        login = join_head(stack, head)
        token = os.environ.get("RAY_AUTH_TOKEN")
        token = token or Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text().strip()
        provider = JobShapes(keys, head.address, {"RAY_AUTH_TOKEN": token}, stack)
        yield Cluster(False, head.dashboard, login, provider)


def _head_address(script: BatchScript) -> str:
    deadline = time.monotonic() + start_wait()
    while True:
        try:
            return client.address_for_nodes(script.options.get("partition"))
        except client.SlurmError as error:
            if not isinstance(error, client.NoAnswer) or time.monotonic() > deadline:
                raise InputError(f"cannot reach Slurm: {error}") from error
            log.warning(f"Slurm does not answer, so orch asks again: {error}")
            time.sleep(EAGER_POLL_SECONDS)
