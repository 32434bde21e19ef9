from types import SimpleNamespace

import pytest

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Execution
from orchestrator.scheduler.policy.decisions import Policy
from orchestrator.scheduler.pool import WorkerHandle
from orchestrator.scheduler.worker_scaler import START_FAILURES, WorkerScaler


def test_workers_that_die_together_as_they_start_end_no_run_but_one_after_another_do():
    policy, cluster = Policy(Execution(), []), SimpleNamespace(embedded=False, nodes=list)
    staff = WorkerScaler(Execution(), cluster, SimpleNamespace(excluded_nodes={}), policy, None)
    for slot in [WorkerHandle("together", policy.request(), None) for _ in range(100)]:
        staff.admit(slot, "its node has died")
    with pytest.raises(OrchError, match="keep dying as they start:\nno module"):
        for _ in range(START_FAILURES):
            staff.admit(WorkerHandle("later", policy.request(), None), "no module")
