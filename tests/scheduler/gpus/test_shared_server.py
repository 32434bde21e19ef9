"""A server with three GPUs, whose driver library is a stand-in that NVIDIA's own package loads."""

import os
import pwd
import subprocess
import uuid
from collections import Counter
from pathlib import Path

import pytest

from tests.lab import wait_for

pytestmark = pytest.mark.slow

TRAIN = """
import json, os, sys, time

name, mebibytes, seconds = sys.argv[1], sys.argv[2], float(sys.argv[3])
gpu = os.environ["CUDA_VISIBLE_DEVICES"]
folder = os.environ["STAND_IN_GPUS"]
process = f"{folder}/{gpu}-{os.getpid()}-{mebibytes}"
open(process, "w").close()
print(name, gpu, file=open("begun", "a"), flush=True)
time.sleep(seconds)
company = sum(file.startswith(f"{gpu}-") for file in os.listdir(folder))
while os.path.exists(f"hold-{name}"):
    time.sleep(0.05)
os.remove(process)
with open(os.environ["ORCH_METRICS"], "a") as metrics:
    print(json.dumps({"gpu_used": int(gpu), "company": company}), file=metrics)
"""


@pytest.fixture(scope="module")
def driver_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvml")
    source = Path(__file__).with_name("nvml_stand_in.c")
    build = ["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source]
    subprocess.run(build, check=True)
    return folder


@pytest.fixture
def server(lab, driver_library, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    lab.gpus = lab.folder / f".{uuid.uuid4().hex}"
    lab.gpus.mkdir()
    lab.environment |= {"LD_LIBRARY_PATH": str(driver_library), "STAND_IN_GPUS": str(lab.gpus)}
    lab.write("train.py", TRAIN)
    return lab


@pytest.fixture
def colleague(root):
    """The id of another user's process."""
    with subprocess.Popen(["sleep", "1000"], user=pwd.getpwnam("nobody").pw_uid) as process:
        yield process.pid
        process.kill()


def write_grid(server, name, *, seeds, gpu, mebibytes=100, seconds=0):
    command = f"python train.py {name}{{seed}} {mebibytes} {seconds}"
    keys = f"seeds: {seeds}\nresources: {{gpu: {gpu}, cpu: 0.1}}"
    server.write(f"{name}.yaml", f"command: {command}\n{keys}")


def begun(server):
    return {name: int(gpu) for name, gpu in map(str.split, server.lines("begun"))}


def test_runs_keep_off_a_colleagues_gpus_and_each_others_and_take_them_as_they_come_free(
    server, colleague
):
    on_gpu = [server.gpus / f"{gpu}-{colleague}-100" for gpu in range(3)]
    on_gpu[0].touch()
    on_gpu[2].touch()
    # The user's own notebook blocks nothing.
    (server.gpus / f"1-{os.getpid()}-100").touch()
    write_grid(server, "a", seeds=2, gpu=1)
    write_grid(server, "b", seeds=1, gpu=1)
    server.write("hold-a0", "")
    first = server.start("submit", "a.yaml")
    wait_for(lambda: begun(server) or first.poll() is not None)
    assert begun(server) == {"a0": 1}

    second = server.start("try", "b.yaml")
    waiting = next(line for line in second.stderr if "wait" in line)
    assert f"GPU 0 by nobody (process {colleague}); GPU 1 by another run of orch" in waiting
    second.kill()
    server.orch("try", "b.yaml", "--gpus", "2")
    assert begun(server) == {"a0": 1, "b0": 2}

    # The colleague joins the GPU whose worker would take the next trial.
    on_gpu[1].touch()
    next(line for line in first.stderr if "GPU 1 by nobody" in line)
    (server.folder / "hold-a0").unlink()
    wait_for(lambda: server.status("a")["done"] or first.poll() is not None)
    wait_for(lambda: "Trials wait for GPUs that are in use: GPU 0" in server.read("status", "a"))
    on_gpu[0].unlink()
    server.finish(first)
    assert begun(server)["a1"] == 0


def test_chosen_gpus_are_used_busy_or_not_and_shared_evenly(server, colleague):
    (server.gpus / f"2-{colleague}-100").touch()
    write_grid(server, "a", seeds=4, gpu=0.25)
    holds = [server.write(f"hold-a{seed}", "") for seed in range(4)]
    submit = server.start("submit", "a.yaml", "--gpus", "1,2")
    wait_for(lambda: len(begun(server)) == 4 or submit.poll() is not None)
    for hold in holds:
        hold.unlink()
    server.finish(submit)
    assert Counter(begun(server).values()) == {1: 2, 2: 2}
    said = server.orch("submit", "a.yaml", "--gpus", "3", "--rerun", "all", code=2).stderr
    assert 'there is no GPU "3". nvidia-smi lists 0, 1, 2.' in said


def test_auto_packs_a_script_as_far_as_its_memory_allows(server):
    server.environment["CUDA_VISIBLE_DEVICES"] = "2"
    write_grid(server, "a", seeds=16, gpu="auto", mebibytes=6000, seconds=0.7)
    server.orch("submit", "a.yaml")
    results = server.export()
    assert set(results["gpu_used"]) == {2} and results["company"].max() == 2


def test_ray_starts_on_an_amd_node_where_slurm_sets_only_its_own_variable(lab):
    amd_smi = """
        import unittest.mock

        def amdsmi_get_processor_handles():
            return list(range(4))

        def __getattr__(name):
            if name.startswith("__"):
                raise AttributeError(name)
            return unittest.mock.Mock(return_value=0)
        """
    lab.write("rocm/amdsmi.py", amd_smi)
    lab.environment |= {
        "PYTHONPATH": str(lab.folder / "rocm"),
        "SLURM_JOB_ID": "7",
        "ROCR_VISIBLE_DEVICES": "3",
    }
    source = "import os\ndef run():\n    return {'hip': int(os.environ['HIP_VISIBLE_DEVICES'])}"
    lab.write("probe.py", source)
    lab.write("g.yaml", "workload: probe.py:run\nresources: {gpu: 1}")
    lab.orch("submit", "g.yaml")
    assert lab.export()["hip"].to_list() == [0]
