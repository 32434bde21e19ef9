import re
import sys
from pathlib import Path

import pytest

from orchestrator.errors import InputError
from orchestrator.grid.file.reader import read_grid
from orchestrator.scheduler.slurm.batch_script import batch_script
from tests import manual

GUIDE = "docs/guides/slurm.md"


def flags(lab, keys, resources="{}"):
    grid = read_grid(lab.write("g.yaml", f"workload: fld\nresources: {resources}"))
    return set(batch_script(keys, grid, "1").flags())


@pytest.mark.parametrize(
    ("keys", "resources", "expected"),
    [
        ("time=24h", "{cpu: 4, gpu: 2}", "--time=24:00:00 --cpus-per-task=4 --gres=gpu:2"),
        (
            "time=1h 30m",
            "{gpu: 0.25, memory: 1GiB}",
            "--time=1:30:00 --cpus-per-task=4 --mem=5120M",
        ),
        (
            "time=1-12:00, partition=a,b,exclusive",
            "{}",
            "--time=1-12:00 --partition=a,b --exclusive",
        ),
        ("--mail_type=END,FAIL,exclude=n[1,3]", "{}", "--mail-type=END,FAIL --exclude=n[1,3]"),
        ("gres=tmp:10G,job-name=my run", "{gpu: 1}", "--gres=gpu:1,tmp:10G --job-name=my_run-1"),
    ],
)
def test_a_job_is_sized_from_the_grid_and_takes_keys_as_people_type_them(
    lab, keys, resources, expected
):
    assert flags(lab, keys, resources) >= set(expected.split())


@pytest.mark.parametrize(
    ("keys", "added"),
    [
        ("gres=gpu", "--cpus-per-task=4"),
        ("gres=gpu:a100:2,gpu:v100:1", "--cpus-per-task=12"),
        ("gres=gres/gpu:2", "--cpus-per-task=8"),
        ("gres=shard:1", "--cpus-per-task=4"),
        ("gres=mps:50", "--cpus-per-task=4"),
        ("gpus-per-node=h100:2", "--cpus-per-task=8"),
        ("tres-per-task=gres/gpu:1", "--cpus-per-task=4"),
        ("tres-per-task=cpu=4,gres/gpu=1", ""),
        ("tres-per-task=gres/gpu:a100=1,cpu=2", ""),
        ("gpus=1,cpus-per-gpu=2", ""),
        ("gpus=1,cpus-per-task=1", ""),
    ],
)
@pytest.mark.parametrize("resources", ["{}", "{gpu: 1}"])
def test_any_request_for_a_gpu_gets_no_second_one_and_four_cores_for_each(
    lab, keys, added, resources
):
    grid = read_grid(lab.write("g.yaml", f"workload: fld\nresources: {resources}"))
    script = batch_script(keys, grid, "1")
    given = {f"--{key}" for key in re.split(",(?=cpus-)", keys)} | set(added.split())
    assert {flag for flag in script.flags() if re.match("--(gpu|gres|tres|cpu)", flag)} == given
    assert "no GPU" not in script.summary()


def test_a_resource_that_only_starts_like_gpu_is_no_gpu(lab):
    assert "--gres=gpu:1,gpumem:20g" in flags(lab, "gres=gpumem:20g", "{gpu: 1}")


def test_gpus_in_the_environment_count_as_asked_for(lab, monkeypatch):
    monkeypatch.setenv("SBATCH_GPUS", "a100:1")
    assert not any("gres" in flag for flag in flags(lab, "time=1h", "{gpu: 1}"))


@pytest.mark.parametrize("keys", ["gres=gpu:1", "cpus-per-task=2"])
def test_a_job_that_cannot_hold_a_trial_is_refused_before_it_queues(lab, keys):
    with pytest.raises(InputError, match="and a trial needs 4"):
        flags(lab, keys, "{gpu: 4, cpu: 4}")


def test_the_grids_own_cores_replace_the_four_for_a_gpu(lab):
    assert "--cpus-per-task=2" in flags(lab, "time=1h", "{gpu: 1, cpu: 2}")


def test_the_users_own_sizes_replace_ours(lab):
    given = flags(lab, "gpus=a100:1,mem-per-cpu=4G,cpus-per-task=8", "{gpu: 1, memory: 1GiB}")
    assert "--cpus-per-task=8" in given
    assert not any(flag.startswith(("--gres", "--mem=")) for flag in given)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("gpu", 'cannot read "gpu"'),
        ("jobs=0", "most jobs at a time"),
        ("time=a day", "time is a duration"),
        ("nodes=4", "one worker on one node"),
        ("node=4", 'did you mean "nodes"'),
        ("comment=a\necho", "one line"),
    ],
)
def test_wrong_keys_are_named(lab, keys, message):
    with pytest.raises(InputError, match=message):
        flags(lab, keys)


def test_plan_prints_the_guides_script_and_needs_no_slurm(lab):
    lab.environment["PATH"] = str(Path(sys.executable).parent)
    lab.write("train.py", "")
    lab.write("study.yaml", manual.files(GUIDE)["study.yaml"])
    plan, _ = manual.commands(manual.blocks(GUIDE, "sh")[0])
    printed = lab.orch(*plan, "--slurm", "account=lab").stdout
    assert "\n#SBATCH --account=lab\n" in printed
    assert "up to 50 jobs at a time, each" in printed and not (lab.folder / "slurm-logs").exists()
    assert "\n#SBATCH --partition=gpu\n" in printed and "\n#SBATCH --gres=gpu:1\n" in printed
    assert "with no GPU" in lab.orch(*plan, "--set", "resources.gpu=0").stdout
