"""Real runs, and then what an edit does to their results, checkpoints and kept models."""

import json

import pytest

PRINTED = "metrics: {stdout: 'loss (?P<loss>.+)'}\n"


@pytest.fixture
def lab(cluster_lab):
    return cluster_lab


def changes(lab, *words):
    lines = lab.read("status", *words).splitlines()
    return [line.strip() for line in lines if line.endswith(("result)", "results)"))]


def test_a_function_depends_on_what_it_read_and_on_what_its_worker_had_cached(lab):
    lab.write("src/proj/scale.py", "BY = 1")
    lab.write("data.txt", "10")
    for name, width in (("small", 1), ("large", 2), ("unused", 3)):
        lab.write(f"conf/{name}.json", json.dumps({"width": width}))
    lab.write(
        "work.py",
        """
        import functools, importlib, json, sys
        sys.path.append("src")

        @functools.cache
        def data():
            return float(open("data.txt").read())

        def run(model: str, seed: int = 0):
            width = json.load(open(f"conf/{model}.json"))["width"]
            return {"loss": importlib.import_module("proj.scale").BY * width + data() + seed}
        """,
    )
    lab.write("grid.yaml", "workload: work.py:run\naxes: {model: [small, large]}\nseeds: 2")
    lab.orch("submit", "grid.yaml", "--workers", 1)
    assert lab.records()["code"].n_unique() == 2
    lab.edit("conf/unused.json", "3", "4")
    lab.edit("conf/large.json", "2", "5")
    assert changes(lab) == ["conf/large.json changed (2 results)"]
    assert '-{"width": 2}\n+{"width": 5}' in lab.read("diff")
    lab.edit("conf/large.json", "5", "2")
    for name in ("data.txt", "src/proj/scale.py"):
        lab.edit(name, "1", "7")
        assert changes(lab) == [f"{name} changed (4 results)"]
        lab.edit(name, "7", "1")


def test_torchrun_behind_a_wrapper_is_observed_through_the_links_to_its_inputs(lab):
    lab.write("run.sh", 'export PYTHONPATH=$1/src\ntorchrun --nproc-per-node 2 "$1/train.py"')
    lab.write("src/model.py", "LOSS = 1")
    lab.write(
        "train.py",
        """
        import os, model
        open(f"own{os.environ['RANK']}.txt", "w").write("1")
        print("loss", model.LOSS + float(open(f"data/{os.environ['RANK']}.txt").read()))
        """,
    )
    names = ["data/0.txt", "data/1.txt", "data/2.txt", "src/model.py"]
    for name in names[:3]:
        lab.write(name, "1")
    lab.write("grid.yaml", "command: bash run.sh {here}\nworkdir: trial\ninputs: data\n" + PRINTED)
    lab.orch("submit", "grid.yaml")
    assert "torch" in json.loads(lab.records()["packages"].item()) and changes(lab) == []
    for name in names:
        lab.edit(name, "1", "2")
    assert changes(lab) == [f"{name} changed (1 result)" for name in names if "2" not in name]


def test_a_result_depends_on_what_its_checkpoint_and_its_kept_model_were_made_from(lab):
    lab.write(
        "work.py",
        """
        import os
        from orchestrator import workload

        @workload(eval_only=["target"])
        def run(trial, target: float = 0.0):
            model = trial.kept() or trial.restore()
            if model is None:
                trial.save(model := float(open("data.txt").read()))
                if not os.path.exists("go"):
                    os.kill(os.getpid(), 9)
            if trial.kept() is None:
                trial.keep(model)
            for cell in trial.cells:
                trial.log(cell=cell, error=model + cell["target"])
        """,
    )
    lab.write("grid.yaml", "workload: work.py:run\naxes: {target: [0.25]}\nkeep_models: true")
    lab.write("data.txt", "1")
    lab.orch("submit", "grid.yaml", code=1)
    lab.write("data.txt", "2")
    # The checkpoint is stale, so the trial starts over and dies again.
    lab.orch("submit", "grid.yaml", code=1)
    lab.orch("submit", "grid.yaml")
    lab.edit("grid.yaml", "0.25", "0.25, 0.5")
    lab.orch("submit", "grid.yaml")
    assert lab.export()["error"].to_list() == [2.25, 2.5]
    assert not list(lab.folder.glob("results/observed/*"))
    lab.write("data.txt", "3")
    assert changes(lab) == ["data.txt changed (2 results)"]

    # The model is that of a result which a rerun has replaced, even once the edit is undone.
    lab.write("go", "")
    lab.orch("submit", "grid.yaml", "--rerun", "stale", "--set", "keep_models=false")
    lab.write("data.txt", "2")
    assert lab.plan("grid.yaml", "--set", "target=9")["repeated_trainings"] == 1


def test_a_run_does_not_redo_its_own_results_after_an_edit_meanwhile(lab):
    lab.write(
        "work.py",
        """
        import subprocess
        def run(seed: int = 0):
            loss = float(open("cfg.yaml").read())
            subprocess.run(f"echo {seed} >> calls; echo {loss + 1} > cfg.yaml", shell=True)
            return {"loss": loss}
        """,
    )
    lab.write("cfg.yaml", "1")
    seeds = "{min: 2, max: 3, half_width: 0.001, metric: loss}"
    lab.write("grid.yaml", f"workload: work.py:run\nseeds: {seeds}")
    lab.orch("submit", "grid.yaml", "--workers", 1)
    assert lab.lines("calls") == ["0", "1"]
    assert changes(lab) == ["cfg.yaml changed (2 results)"]


PREPARING = """
import pathlib, time

def run(seed: int = 0):
    made, done = pathlib.Path("made.txt"), pathlib.Path("done")
    if seed == 0:
        made.write_text(pathlib.Path("raw" + ".txt").read_text())
    while not (done.exists() if seed == 0 else made.exists() and made.stat().st_size):
        time.sleep(0.01)
    value = int(made.read_text())
    done.touch()
    return {"y": 1 * value}
"""


def test_a_function_depends_on_the_data_behind_a_file_that_another_is_preparing(lab):
    lab.write("work.py", PREPARING)
    lab.write("raw.txt", "1")
    lab.write("grid.yaml", "workload: work.py:run\nseeds: 2")
    lab.orch("submit", "grid.yaml")
    lab.write("raw.txt", "2")
    lab.edit("work.py", "1 *", "2 *")
    told = lab.read("status")
    assert "raw.txt changed since made.txt was made from it" in told
    assert "work.py changed (2 results)" in told
