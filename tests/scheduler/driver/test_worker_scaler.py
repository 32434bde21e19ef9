from types import SimpleNamespace

import pytest

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Execution
from orchestrator.scheduler.driver.pool import WorkerHandle
from orchestrator.scheduler.driver.worker_scaler import START_FAILURES, WorkerScaler
from orchestrator.scheduler.policy.decisions import Policy


def test_workers_that_die_together_as_they_start_end_no_run_but_one_after_another_do():
    cluster = SimpleNamespace(embedded=False, nodes=list, gpus=None, provider=None)
    scaler = WorkerScaler(cluster, SimpleNamespace(excluded_nodes={}), None)
    request = Policy(Execution(), []).request()
    for worker in [WorkerHandle("together", None, request, None) for _ in range(100)]:
        scaler.admit(worker, "its node has died")
    with pytest.raises(OrchError, match="keep dying as they start:\nno module"):
        for _ in range(START_FAILURES):
            scaler.admit(WorkerHandle("later", None, request, None), "no module")
