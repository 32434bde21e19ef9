import math
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Execution
from orchestrator.scheduler.driver.pool import WorkerHandle
from orchestrator.scheduler.driver.worker_scaler import START_FAILURES, WorkerScaler
from orchestrator.scheduler.messages import TrialSpec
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


@pytest.mark.parametrize(
    ("first_trial", "age", "gives_way"), [(40, 50, False), (40, 250, True), (3600, 3600, True)]
)
def test_a_worker_gives_way_to_a_later_stage_only_once_its_warm_up_has_paid_off(
    first_trial, age, gives_way
):
    cluster = SimpleNamespace(embedded=True, nodes=list, gpus=None, provider=None)
    scaler = WorkerScaler(cluster, SimpleNamespace(excluded_nodes={}, workers={}), 1)
    lanes = [Mock(stage=stage, policy=Policy(Execution(), []), node_labels={}) for stage in (0, 1)]
    for lane in lanes:
        lane.given_room_at = -math.inf
        lane.policy.add([TrialSpec("waiting")], 1)
        scaler.add(lane)
    born = time.monotonic() - age
    worker = WorkerHandle("w", lanes[0], lanes[0].policy.request(), None, asked_at=born)
    worker.warm_at = born + first_trial
    assert scaler.should_make_room(worker) == gives_way
