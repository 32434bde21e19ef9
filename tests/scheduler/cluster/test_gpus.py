"""GPUs that torch cannot use. Ray's logical ones are just that, on a machine without any."""

import pytest

from orchestrator.scheduler.cluster.embedded import embedded_environment, supervised_head

pytestmark = pytest.mark.slow

TRAIN = """
import os, time

def run(seed: int):
    if seed < 0:
        import torch
    open(f"begun-{seed}", "w").close()
    while not (os.path.exists("begun-0") and os.path.exists("begun-1")):
        time.sleep(0.05)
    return {"ran": 1}
"""


@pytest.fixture(scope="module")
def gpu_cluster():
    environment = embedded_environment()
    hidden = {"CUDA_VISIBLE_DEVICES": "99"}
    with supervised_head(environment | hidden, num_cpus=2, num_gpus=1) as head:
        yield environment | {"RAY_ADDRESS": head.address}


@pytest.fixture
def lab(lab, gpu_cluster):
    lab.environment |= gpu_cluster
    lab.write("train.py", TRAIN)
    return lab


@pytest.mark.parametrize("workload", ["workload: train.py:run", "command: python train.py"])
def test_trials_that_ask_for_it_fail_with_the_cause_and_the_remedy(lab, workload):
    lab.write("g.yaml", f"{workload}\nresources: {{gpu: 1}}")
    said = lab.orch("submit", "g.yaml", code=1).stderr
    assert "asks for a GPU that torch cannot use" in said and "download.pytorch.org" in said
    assert not list(lab.folder.glob("begun-*"))


def test_trials_that_do_not_ask_run_on_all_cores_and_say_so_twice(lab):
    lab.write("g.yaml", "workload: train.py:run\nseeds: 2")
    said = lab.orch("submit", "g.yaml").stderr
    assert "Trials run on all the CPU cores" in said and "These trials ran on the CPU" in said
