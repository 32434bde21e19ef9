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
    printed = lab.orch(*plan).stdout
    assert "up to 50 jobs at a time, each" in printed and not (lab.folder / "slurm-logs").exists()
    assert "\n#SBATCH --partition=gpu\n" in printed and "\n#SBATCH --gres=gpu:1\n" in printed
    assert "with no GPU" in lab.orch(*plan, "--set", "resources.gpu=0").stdout
