"""The Ray head that a run's Slurm jobs join. It runs no trial itself."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.scheduler.cluster.connection import Cluster, join_head, start_head
from orchestrator.scheduler.slurm import client
from orchestrator.scheduler.slurm.batch_script import BatchScript
from orchestrator.scheduler.slurm.node_provider import SlurmNodeProvider


@contextmanager
def slurm_cluster(script: BatchScript) -> Iterator[Cluster]:
    try:
        ip = client.address_for_nodes(script.options.get("partition"))
    except client.SlurmError as error:
        raise InputError(f"cannot reach Slurm: {error}") from error
    if "%" not in str(logs := Path(script.log("")).parent):
        logs.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # The keeper cancels the jobs, so that queued ones go too when the driver is killed.
        exit_command = client.cancel_command(script.name)
        head = start_head(stack, {}, ip, exit_command=exit_command, num_cpus=0, num_gpus=0)
        login = join_head(stack, head)
        token = os.environ.get("RAY_AUTH_TOKEN")
        token = token or Path(os.environ["RAY_AUTH_TOKEN_PATH"]).read_text().strip()
        provider = SlurmNodeProvider(script, head.address, {"RAY_AUTH_TOKEN": token})
        yield Cluster(False, head.dashboard, login, provider)
