"""Users' own workloads, from the grid to the store."""

import json
import math

import polars as pl
import pytest

from tests.lab import wait_for


@pytest.mark.broad
def test_results_do_not_depend_on_worker_count_or_order(cluster_lab):
    lab = cluster_lab
    lab.write(
        "noise.py",
        """
        import random

        def draw(i: int):
            import numpy
            torch = __import__("tor" + "ch")  # late, and unseen by any scan of imports
            return {"a": random.random(), "b": numpy.random.rand(), "c": torch.rand(())}
        """,
    )
    lab.write("grid.yaml", "workload: noise.py:draw\naxes: {i: [1, 2, 3]}\nseeds: 2")
    lab.orch("submit", "grid.yaml", "--workers", 1)
    lab.orch("submit", "grid.yaml", "--workers", 2, "--store", "other", "--set", "i=[3, 2, 1]")
    one, two = (lab.export("--store", s).sort("i", "seed") for s in ("results", "other"))
    assert one.equals(two)
    assert [one[name].n_unique() for name in "abc"] == [2, 2, 2]


def test_polars_reads_the_store_by_a_glob_throughout_a_run(cluster_lab):
    lab = cluster_lab
    lab.write(
        "wait.py",
        """
        import os, time

        def run(i: int):
            while i >= 500 and not os.path.exists("seen"):
                time.sleep(0.05)
            return {"value": i}
        """,
    )
    lab.write("grid.yaml", "workload: wait.py:run\naxes: {i: {from: 0, to: 2999, step: 1}}")
    submit = lab.start("submit", "grid.yaml", "--workers", 2)
    wait_for((lab.folder / "results/store.json").exists)
    wait_for(lambda: lab.records().height)
    lab.write("seen", "")
    while submit.poll() is None:
        lab.records()
    lab.finish(submit)
    records = lab.records()
    assert records.height == records["cell"].n_unique() == 3000
    values = records.select(i=pl.col("params").str.json_path_match("$.i").cast(float), m="metrics")
    assert values.select((pl.col("m").list.first().struct["value"] == pl.col("i")).all()).item()


@pytest.mark.broad
def test_a_script_works_as_it_is_usually_written(cluster_lab):
    lab = cluster_lab
    lab.write("project/sizes.txt", "5")
    lab.write("project/lib/data.py", "def numbers(n):\n    return list(range(n))\n")
    lab.write(
        "project/train.py",
        """
        import enum, os, signal, sys
        from dataclasses import dataclass
        from pathlib import Path

        import numpy as np
        import torch
        from lib.data import numbers

        class Kind(enum.Enum):
            SUM = "sum"

        @dataclass
        class Optim:
            lr: float = 0.5

        def main(kind: Kind, optim: Optim, out: Path | None = None, **kwargs):
            signal.signal(signal.SIGUSR1, lambda *_: None)
            size = int((Path(__file__).parent / "sizes.txt").read_text())
            loader = torch.utils.data.DataLoader(numbers(size), batch_size=2, num_workers=2)
            print("[bold]on standard output")
            os.system("echo from a child >&2")
            return {
                kind.value: sum(batch.sum() for batch in loader),
                "lr": np.float32(optim.lr),
                "extra": kwargs["tag"],
                "diverged": float("nan"),
            }
        """,
    )
    lab.write(
        "project/grid.yaml", "workload: train.py:main\nparams: {kind: sum, optim.lr: 2, tag: no}"
    )
    lab.orch("submit", "project/grid.yaml")
    (row,) = lab.export().iter_rows(named=True)
    assert (row["sum"], row["lr"], row["extra"], math.isnan(row["diverged"])) == (10, 2, "no", True)
    assert "[bold]on standard output\nfrom a child" in lab.orch("logs").stdout
    (record,) = lab.records().iter_rows(named=True)
    assert "torch" in json.loads(record["packages"])
    assert record["peak_memory"] > 50e6 and record["device"] == "cpu"


def test_a_command_reports_through_its_metrics_file_and_fails_like_a_function(cluster_lab):
    lab = cluster_lab
    lab.write(
        "script.py",
        """
        import argparse, json, os, sys, time

        parser = argparse.ArgumentParser()
        parser.add_argument("--word")
        word = parser.parse_args().word
        print("got", word, "in", os.path.basename(os.path.dirname(__file__)))
        if word == "fail":
            sys.exit("no good")
        if word == "hydra":
            sys.exit("ValueError: too big\\n\\nSet HYDRA_FULL_ERROR=1 for more.")
        if word == "mute":
            sys.exit()
        if word == "repr":
            with open(os.environ["ORCH_METRICS"], "a") as metrics:
                print({"length": 1}, file=metrics)
        if word == "hang":
            time.sleep(600)
        with open(os.environ["ORCH_METRICS"], "a") as metrics:
            for step in (1, 2):
                print(json.dumps({"step": step, "length": step * len(word)}), file=metrics)
        """,
    )
    lab.write(
        "grid.yaml",
        """
        command: python script.py --word {word}
        axes: {word: ["a b; touch pwned", fail]}
        """,
    )
    lab.orch("submit", "grid.yaml", code=1)
    assert lab.export()["length"].to_list() == [32]
    assert lab.export("--steps")["length"].to_list() == [16, 32]
    assert "exited with code 1: no good" in lab.orch("status").stdout
    assert f"got fail in {lab.folder.name}" in lab.orch("logs", "--failed").stdout
    assert not (lab.folder / "pwned").exists()
    lab.orch("submit", "grid.yaml", "--set", "word=hang", "--set", "timeout=5s", code=1)
    assert "timed out" in lab.orch("status").stdout
    assert "got hang" in lab.read("logs")
    said = lab.orch("submit", "grid.yaml", "--set", "word=[hydra, mute, repr]", code=1).stderr
    assert "exited with code 1: ValueError: too big\n" in said
    assert "it reported no metric" in said
    assert 'write one JSON object a line, such as {"loss": 0.5}\n' in said
    assert lab.read("logs", "--where", "word=hydra").count("HYDRA_FULL_ERROR") == 1


def test_editing_code_during_a_run_changes_nothing_in_it(cluster_lab):
    lab = cluster_lab
    lab.write("answer.py", "VALUE = 1\n")
    lab.write(
        "edit.py",
        """
        import os
        from pathlib import Path

        def run(i: int):
            Path("answer.py").write_text("VALUE = 2000")
            Path(__file__).write_text("raise SystemExit")
            import answer
            return {"value": answer.VALUE, "pid": os.getpid()}
        """,
    )
    lab.write("grid.yaml", "workload: edit.py:run\naxes: {i: [1, 2, 3]}\nisolation: fresh")
    lab.orch("submit", "grid.yaml", "--workers", 1)
    results = lab.export()
    assert (results["value"].to_list(), results["pid"].n_unique()) == ([1, 1, 1], 3)


def test_a_trial_that_asks_for_a_new_worker_is_its_workers_last(cluster_lab):
    lab = cluster_lab
    lab.write(
        "unfit.py",
        """
        import os

        def run(trial, i: int):
            trial.needs_new_worker = i == 2
            return {"pid": os.getpid()}
        """,
    )
    lab.write("grid.yaml", "workload: unfit.py:run\naxes: {i: [1, 2, 3]}")
    lab.orch("submit", "grid.yaml", "--workers", 1)
    first, second, third = lab.export().sort("i")["pid"]
    assert first == second != third


KEEPING = """
from orchestrator import workload

def note(line):
    with open("calls", "a") as calls:
        print(line, file=calls)

@workload(
    eval_only=["target"],
    prerequisites=lambda stage: {"base": {"stage": "base"}} if stage == "tuned" else {},
)
def train(trial, stage: str, target: int = 0, seed: int = 0):
    model = trial.kept()
    if model is None:
        note(stage)
        model = 100 if stage == "base" else trial.prerequisite("base") + seed
        trial.keep(model)
    for cell in trial.cells:
        trial.log(cell=cell, score=model + 10 * cell["target"])
"""


@pytest.mark.broad
def test_prerequisites_run_once_and_kept_models_serve_later_targets(cluster_lab):
    lab = cluster_lab
    lab.write("keep.py", KEEPING)
    lab.write(
        "grid.yaml",
        "workload: keep.py:train\nparams: {stage: tuned}\naxes: {target: [1, 2]}\nseeds: 2\n"
        "keep_models: true",
    )
    assert (lab.plan("grid.yaml")["cells"], lab.plan("grid.yaml")["trials"]) == (4, 3)
    lab.orch("submit", "grid.yaml")
    lab.orch("submit", "grid.yaml", "--set", "target=[1, 2, 3]")
    assert lab.lines("calls") == ["base", "tuned", "tuned"]
    assert sorted(lab.export()["score"]) == [110, 111, 120, 121, 130, 131]

    lab.orch("submit", "grid.yaml", "--set", "seeds=[5]", "--set", "keep_models=false")
    assert lab.lines("calls")[3:] == ["tuned"]
    later = lab.orch("plan", "grid.yaml", "--set", "seeds=[0, 5]", "--set", "target=9")
    assert "1 training would repeat" in later.stdout

    lab.edit("keep.py", "100", "200")
    lab.orch("submit", "grid.yaml", "--set", "seeds=[6]", "--set", "target=0")
    assert (lab.lines("calls")[4:], lab.export()["score"].to_list()) == (["base", "tuned"], [206])


def test_adaptive_seeds_go_only_where_the_interval_is_wide(cluster_lab):
    lab = cluster_lab
    lab.write(
        "noise.py",
        """
        import random

        def run(spread: float):
            with open(__file__, "a") as own:
                own.write("edited = True\\n")
            return {"error": random.gauss(0, spread)}
        """,
    )
    lab.write(
        "grid.yaml",
        """
        workload: noise.py:run
        axes: {spread: [0.001, 0.03, 1]}
        seeds: {min: 10, max: 100, half_width: 0.01, metric: error}
        """,
    )
    lab.orch("submit", "grid.yaml", "--workers", 2)
    narrow, middling, wide = lab.export("--summary").sort("spread").iter_rows(named=True)
    assert (narrow["n"], wide["n"]) == (10, 100) and 10 < middling["n"] < 100
    assert middling["high"] - middling["mean"] <= 0.01
    plan = lab.plan("grid.yaml")
    assert (plan["to_run"], plan["cells"]) == (0, 110 + middling["n"])
    # The second stage ran the code of the first, so the edit makes both stale.
    assert plan["stale"] == plan["cells"]
    assert lab.plan("grid.yaml", "--where", "seed=99")["cells"] == 1
    assert "seed=99" in lab.orch("try", "grid.yaml", "--where", "seed=99").stderr


@pytest.mark.slow
def test_measure_counts_checkpoints_only_for_trials_that_last_until_one(lab):
    lab.write(
        "big.py",
        """
        import time

        def run(trial):
            for step in range(100_000):
                if trial.checkpoint_due:
                    trial.save(bytes(10**7))
                time.sleep(0.001)
                trial.progress(step + 1, 100_000)
        """,
    )
    lab.write("grid.yaml", "workload: big.py:run\nseeds: 5")
    flags = ["--measure", "--workers", 3, "--set"]
    often, never = (
        lab.plan("grid.yaml", *flags, f"checkpoint_every={every}")["measured"]["disk"]
        for every in ("1s", "100h")
    )
    assert never < 10**6 and 3 * 10**7 < often < 3.1 * 10**7


@pytest.mark.slow
def test_measure_extrapolates_long_trials_and_names_the_costliest_axis(lab):
    lab.write(
        "slow.py",
        """
        import time

        def run(trial, steps: int, colour: str):
            for step in range(steps):
                time.sleep(0.01)
                trial.progress(step + 1, steps)
        """,
    )
    lab.write(
        "grid.yaml",
        "workload: slow.py:run\naxes: {colour: [a, b], steps: [100000, 900000]}\nseeds: 5",
    )
    found = lab.plan("grid.yaml", "--measure", "--workers", 10)["measured"]
    assert found["compute_seconds"] >= 10 * 1_000_000 * 0.01
    assert (found["costliest_axis"], found["workers"], found["at_least"]) == ("steps", 10, False)
    assert not (lab.folder / "results").exists()
