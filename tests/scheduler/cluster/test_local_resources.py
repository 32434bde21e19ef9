import os
import sys

import psutil
import pytest

from orchestrator.scheduler import processes
from orchestrator.scheduler.cluster.local_resources import local_cpus, local_gpus, local_memory


@pytest.fixture
def server(lab, monkeypatch):
    """A machine of 128 cores, whose cgroups are the files that a test writes."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(128))
    monkeypatch.setattr(processes, "CGROUPS", lab.folder)
    monkeypatch.setattr(processes, "MEMBERSHIP", lab.folder / "membership")
    monkeypatch.setattr(os, "environ", {})
    return lab


def test_a_slurm_job_has_its_own_cores_memory_and_gpus(server):
    assert (local_cpus(), local_gpus()) == (128, None)
    os.environ |= {"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_CPU": "100"}
    assert (local_cpus(), local_memory(), local_gpus()) == (8, 800 << 20, 0)
    os.environ |= {"SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_NODE": "300"}
    os.environ["CUDA_VISIBLE_DEVICES"] = "2,3"
    assert (local_cpus(), local_memory(), local_gpus()) == (4, 300 << 20, 2)


@pytest.mark.parametrize(
    "files",
    [
        {
            "membership": "0::/user/job",
            "user/job/memory.max": "max",
            "user/job/cpu.max": "max 100000",
            "user/memory.max": "1000000",
            "user/cpu.max": "350000 100000",
        },
        {
            "membership": "4:memory:/user/job\n2:cpu,cpuacct:/user",
            "memory/memory.limit_in_bytes": str(1 << 62),
            "memory/user/job/memory.limit_in_bytes": "1000000",
            "cpu,cpuacct/cpu.cfs_quota_us": "-1",
            "cpu,cpuacct/cpu.cfs_period_us": "100000",
            "cpu,cpuacct/user/cpu.cfs_quota_us": "350000",
            "cpu,cpuacct/user/cpu.cfs_period_us": "100000",
        },
    ],
)
def test_a_limit_on_any_enclosing_cgroup_counts(server, files):
    assert 1000000 < local_memory() <= psutil.virtual_memory().total
    for name, text in files.items():
        server.write(name, text)
    assert (local_cpus(), local_memory()) == (3, 1000000)


def test_apples_gpu_is_not_offered(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert local_gpus() == 0


@pytest.mark.slow
def test_the_embedded_ray_has_only_the_cores_and_memory_that_it_was_given(lab):
    lab.write(
        "probe.py", "import ray\ndef run():\n    return {'has': str(ray.cluster_resources())}"
    )
    lab.write("g.yaml", "workload: probe.py:run")
    lab.prefix = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    lab.environment["SLURM_MEM_PER_NODE"] = "1024"
    lab.orch("submit", "g.yaml")
    has = lab.records()["metrics"][0][0]["text"]
    assert "'CPU': 1.0" in has and f"'memory': {1 << 30}.0" in has
