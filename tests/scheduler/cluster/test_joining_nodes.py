"""Nodes that join a head which runs no trial, as Slurm jobs and an autoscaler's machines do."""

import sys

import psutil
import pytest

from orchestrator.scheduler.cluster.embedded import embedded_environment, supervised_head
from tests.lab import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def join(lab):
    lab.environment |= embedded_environment()
    with supervised_head(lab.environment, num_cpus=0) as head:
        lab.environment |= {"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "1"}
        job = [sys.executable, "-m", "orchestrator.scheduler.slurm.job", head.address]
        nodes = []

        def join(*flags):
            nodes.append(lab.start(*flags, command=job))
            assert "has joined" in nodes[-1].stdout.readline()
            return nodes[-1]

        join.address = head.address
        yield join
    for node in nodes:
        node.wait()


def test_a_node_without_trials_leaves_at_sigterm_and_not_after_its_grace(lab, join):
    node = join("--grace=100000")
    started = psutil.Process(node.pid)
    wait_for(lambda: any(p.name().startswith("ray::") for p in started.children(True)))
    node.terminate()
    lab.finish(node)


def test_a_run_gives_up_when_every_new_node_is_unusable(lab, join):
    lab.write("w.py", "import os\nassert 'ORCH_WORKER' not in os.environ\ndef run(): pass")
    lab.write("g.yaml", "workload: w.py:run")
    lab.environment["ORCH_NODE_WAIT"] = "100000"
    join(), join()
    said = lab.python(
        f"""
        import orchestrator
        from orchestrator.scheduler.driver import worker_scaler

        worker_scaler.UNUSABLE_NODES = 2
        orchestrator.submit("g.yaml", address="{join.address}")
        """,
        code=1,
    ).stderr
    assert "no trial can run on any node that joins" in said and "cannot import w" in said
