from types import SimpleNamespace

import pytest

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Execution
from orchestrator.scheduler.policy.decisions import Policy
from orchestrator.scheduler.pool import Slot
from orchestrator.scheduler.staffing import START_FAILURES, Staffing


def test_workers_that_die_together_as_they_start_end_no_run_but_one_after_another_do():
    policy, cluster = Policy(Execution(), []), SimpleNamespace(embedded=False, nodes=list)
    staff = Staffing(Execution(), cluster, SimpleNamespace(shunned={}), policy, None)
    for slot in [Slot("together", policy.share(), None) for _ in range(100)]:
        staff.admit(slot, "its node has died")
    with pytest.raises(OrchError, match="keep dying as they start:\nno module"):
        for _ in range(START_FAILURES):
            staff.admit(Slot("later", policy.share(), None), "no module")
