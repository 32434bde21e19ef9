"""Scripts as people write them, swept without an edit."""

import json
import signal
import subprocess
from pathlib import Path

import pytest

from tests.lab import ORCH, PATIENCE, wait_for
from tests.manual import follow

pytestmark = pytest.mark.slow

SAVES_BEST = """
import json, os, pathlib, sys, time

width, meeting = sys.argv[1], pathlib.Path(sys.argv[2])
# In turn, so that neither finds the other's files still empty.
while width == "16" and not (meeting / "started-8").exists():
    time.sleep(0.05)
pathlib.Path("best.txt").write_text(width)
if pathlib.Path.cwd() != meeting:
    pathlib.Path("../latest").write_text(width)
(meeting / f"started-{width}").touch()
while len(list(meeting.glob("started-*"))) < 2:
    time.sleep(0.05)
with open(os.environ["ORCH_METRICS"], "a") as out:
    print(json.dumps({"tested": int(pathlib.Path("best.txt").read_text())}), file=out)
"""

RESUMES = """
import json, os, signal, sys, time
from pathlib import Path

out, here = map(Path, sys.argv[1:])
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
start = int((out / "checkpoint").read_text()) if (out / "checkpoint").exists() else 0
with open(here / "starts", "a") as starts:
    print(start, file=starts)
for epoch in range(start + 1, 7):
    print(f"epoch {epoch} loss {1 / epoch}")
    with open(out / "log.csv", "a") as log:
        log.write("epoch,start\\n" * (log.tell() == 0) + f"{epoch},{start}\\n")
    if epoch == 3 and start == 0:
        sys.exit("lost in epoch 3")
    (out / "checkpoint").write_text(str(epoch))
    if epoch == 4 and not (here / "go").exists():
        (here / "waiting").touch()
        time.sleep(600)
"""
RESUMES_GRID = r"""
command: python train.py {dir} {here}
metrics: [{stdout: 'epoch (?P<step>\d+) loss (?P<loss>\S+)'}, {csv: "{dir}/*.csv"}]
retries: 1
"""


def test_the_guide_leads_from_a_printing_script_to_the_best_trials_model(cluster_lab):
    lab = cluster_lab
    assert "model.txt" in follow(lab, "docs/guides/scripts.md")
    best = json.loads(lab.read("show", "--best", "--json"))
    assert (best["params"], best["step"]) == ({"lr": 0.3, "decay": False}, 3)
    assert float(Path(best["dir"], "model.txt").read_text()) ** 2 == best["metrics"]["loss"]
    assert best["command"] == f"python {lab.folder}/fit.py --lr 0.3"
    worst = lab.read("show", "--best", "--better", "higher")
    assert "lr=0.1 decay=true" in worst
    assert best["trial"] in lab.read("show", "--where", "lr=0.3", "--where", "decay=false")
    assert "2 trials match" in lab.orch("show", "--where", "lr=0.3", code=2).stderr

    lab.edit("fit.py", "x = 1.0", "x = 1.0; breakpoint()")
    typed = subprocess.run(
        [*ORCH, *best["redo"].split()[1:]],
        cwd=lab.folder,
        input="p args.lr * 100\ncontinue\n",
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=True,
    )
    assert "(Pdb) 30.0" in typed.stdout and "ORCH_DIR=" in typed.stderr
    assert "min:loss selects, logged at step 3" in typed.stderr


def test_hydra_gets_its_groups_and_a_lightning_style_log_is_read(cluster_lab):
    lab = cluster_lab
    lab.write("conf/config.yaml", "defaults: [model/kind: small, _self_]\noptim: {lr: 0}\nseed: 0")
    lab.write("conf/model/kind/small.yaml", "width: 1")
    lab.write("conf/model/kind/big.yaml", "width: 10")
    lab.write(
        "train.py",
        r"""
        import pathlib, hydra
        from hydra.core.hydra_config import HydraConfig

        @hydra.main(config_path="conf", config_name="config", version_base=None)
        def main(config):
            logs = pathlib.Path(HydraConfig.get().runtime.output_dir, "logs/version_0")
            logs.mkdir(parents=True)
            score = config.model.kind.width * config.optim.lr + config.seed
            rows = f"epoch,step,val/acc,test/acc\n0,4,{score},\n1,9,0,\n2,10,,0.5\n"
            (logs / "metrics.csv").write_text(rows)
            (logs / "best.ckpt").write_text(str(score))

        main()
        """,
    )
    lab.write(
        "grid.yaml",
        """
        command: python train.py {overrides} seed={seed} hydra.run.dir={dir}
        params: {optim: {lr: 2}}
        axes: {model/kind: [small, big]}
        seeds: 2
        metrics: {csv: "{dir}/**/metrics.csv"}
        select: {max: val/acc}
        """,
    )
    lab.orch("submit", "grid.yaml")
    best = json.loads(lab.read("show", "--best", "--json"))
    assert (best["params"]["model/kind"], best["seed"], best["best"]["mean"]) == ("big", 1, 20.5)
    assert Path(best["dir"], "logs/version_0/best.ckpt").read_text() == "21"
    assert (best["step"], best["last_metrics"]) == (4, {"test/acc": 0.5})
    assert "seed=0" in lab.read("show", "--trial", best["other_seeds"]["0"][:8])


def test_trials_that_read_back_one_file_fail_and_are_kept_apart_by_workdir(cluster_lab):
    lab = cluster_lab
    lab.write("train.py", SAVES_BEST)
    lab.write("grid.yaml", "command: python train.py {width} {here}\naxes: {width: [8, 16]}")
    lab.orch("submit", "grid.yaml", code=1)
    status = lab.status()
    (failure,) = status["failures"]
    assert "read best.txt" in failure["cause"] and "workdir: trial" in failure["traceback"]
    assert status["failed"] == 2

    for started in lab.folder.glob("started-*"):
        started.unlink()
    said = lab.orch("submit", "grid.yaml", "--set", "workdir=trial").stderr
    assert said.count("warning") == 1 and "Several trials overwrite results/trials/latest" in said
    table = lab.export("--ids")
    assert table["tested"].to_list() == [8, 16]
    assert [Path(folder, "best.txt").read_text() for folder in table["dir"]] == ["8", "16"]


def test_a_script_resumes_from_its_folder_after_a_failure_and_a_stop_but_not_a_rerun(cluster_lab):
    lab = cluster_lab
    lab.write("train.py", RESUMES)
    lab.write("grid.yaml", RESUMES_GRID)
    submit = lab.start("submit", "grid.yaml")
    wait_for((lab.folder / "waiting").exists)
    submit.send_signal(signal.SIGINT)
    assert "missed" not in lab.finish(submit, code=130).stderr
    unfinished = json.loads(lab.read("show", "--json"))
    assert (unfinished["state"], list(unfinished["files"])) == (
        "pending",
        ["checkpoint", "log.csv"],
    )

    (lab.folder / "go").touch()
    lab.edit("train.py", "lost in", "failed in")
    lab.orch("submit", "grid.yaml", "--accept", "stale")
    steps = lab.export("--steps", "--ids")
    assert lab.lines("starts") == ["0", "2", "4"]
    assert steps["loss"].to_list() == [1 / epoch for epoch in range(1, 7)]
    assert steps["start"].to_list() == [0, 0, 2, 2, 4, 4]
    assert steps["dir"][0] == unfinished["dir"] and not list(lab.folder.glob("results/resumable/*"))

    lab.orch("submit", "grid.yaml", "--rerun", "all")
    assert (
        lab.lines("starts")[3:] == ["0", "2"] and lab.export("--ids")["dir"][0] != steps["dir"][0]
    )
    assert Path(unfinished["dir"], "checkpoint").read_text() == "6"


def test_a_function_gets_a_folder_only_if_it_asks_for_one(cluster_lab):
    lab = cluster_lab
    lab.write(
        "train.py",
        """
        def train(trial, dir: str):
            if dir != "none":
                tries = trial.dir / "tries"
                tries.write_text(tries.read_text() + "x" if tries.exists() else "x")
                assert tries.read_text() == "xx"
            open(f"own-{dir}.txt", "w").close()
            return {"val": {"acc": [0.5]}}
        """,
    )
    lab.write("grid.yaml", "workload: train.py:train\naxes: {dir: [none, some]}\nretries: 1")
    assert "warning" not in lab.orch("submit", "grid.yaml").stderr
    table = lab.export("--ids")
    assert table.columns == ["dir", "seed", "val.acc.0", "trial", "orch.dir"]
    assert table["orch.dir"].to_list() == [None, *map(str, lab.folder.glob("results/trials/*"))]


def test_a_source_that_matches_nothing_stops_the_run_after_ten_trials(cluster_lab):
    cluster_lab.write(
        "grid.yaml",
        """
        command: touch {dir}/{i}.txt
        axes: {i: {from: 1, to: 500, step: 1}}
        metrics: {csv: "{dir}/log.csv"}
        """,
    )
    said = cluster_lab.orch("submit", "grid.yaml", "--workers", "1", code=1).stderr
    assert "the first 10 trials all failed" in said and "no file that matches {dir}/log.csv" in said


def test_torchrun_gets_its_gpus_and_a_port_of_its_own(lab):
    lab.write(
        "train.py",
        """
        import os, pathlib, sys, time
        import torch, torch.distributed as dist

        dist.init_process_group("gloo")
        total = torch.tensor(float(sys.argv[1]))
        dist.all_reduce(total)
        pathlib.Path(f"met-{sys.argv[1]}").touch()
        while len(list(pathlib.Path().glob("met-*"))) < 2:
            time.sleep(0.05)
        if dist.get_rank() == 0:
            print("total", total.item(), *map(os.getenv, ["MASTER_PORT", "CUDA_VISIBLE_DEVICES"]))
        dist.destroy_process_group()
        """,
    )
    lab.write(
        "grid.yaml",
        r"""
        command: env torchrun --nproc-per-node 2 train.py {x}
        axes: {x: [1, 2]}
        resources: {gpu: 2}
        metrics: {stdout: 'total (?P<total>\S+) (?P<port>\S+) (?P<gpus>\S+)'}
        """,
    )
    # In a Slurm job, the embedded Ray takes its GPUs from the second of these. They do not
    # exist, which orch would find out if the command did not begin with `env`.
    lab.environment |= {"SLURM_JOB_ID": "1", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}
    lab.orch("submit", "grid.yaml", "--workers", "2")
    table = lab.export()
    assert table["total"].to_list() == [2, 4] and table["port"].n_unique() == 2
    assert sorted(",".join(table["gpus"]).split(",")) == ["0", "1", "2", "3"]
