"""Chains of grids, run as a user would run them."""

import shutil
import signal
from collections import Counter

import polars as pl
import pytest

from orchestrator.store.journal import write_part
from orchestrator.store.opening import open_store
from orchestrator.store.tables import RECORDS
from tests.lab import wait_for

WORKLOAD = """
    import os, pathlib, time

    def note(text):
        with open("calls", "a") as file:
            print(text, file=file)

    def train(trial, width=1, lr=0.1):
        note(f"train {width} {lr}")
        if width == 13:
            raise ValueError("unlucky")
        while width == 2 and pathlib.Path("hold").exists():
            time.sleep(0.05)
        trial.keep({"width": width, "lr": lr})
        (trial.dir / "model.txt").write_text(f"{width} {lr}")
        return {"loss": abs(lr - 0.1)}

    def adapt(trial, base, steps=1):
        note(f"adapt {base.params['width']} {steps}")
        assert base.kept() == {"width": base.params["width"], "lr": 0.1}
        (trial.dir / "model.txt").write_text(f"{(base.dir / 'model.txt').read_text()} {steps}")
        (base.dir / "model.txt").write_text("overwritten")
        return {"base_loss": base.metrics["loss"]}
"""
SCRIPT = """
    import sys
    with open("calls", "a") as file:
        print("score", open(sys.argv[1] + "/model.txt").read(), file=file)
    print("width", sys.argv[2])
"""


@pytest.fixture
def chain(lab):
    lab.write("model.py", WORKLOAD)
    lab.write("score.py", SCRIPT)
    lab.write(
        "train.yaml",
        """
        workload: model.py:train
        axes: {width: [1, 2, 13, 64], lr: [0.1, 0.5]}
        select: {min: loss, over: [lr]}
        """,
    )
    lab.write(
        "adapt.yaml",
        """
        workload: model.py:adapt
        needs: {base: {grid: train.yaml, where: {width: [1, 2, 13]}}}
        axes: {steps: [1, 3]}
        """,
    )
    lab.write(
        "score.yaml",
        r"""
        command: python score.py {model.dir} {model.width}
        needs: {model: adapt.yaml}
        metrics: {stdout: 'width (?P<seen>\S+)'}
        """,
    )
    return lab


def calls(lab, stage):
    return Counter(line.partition(" ")[2] for line in lab.lines("calls") if line.startswith(stage))


@pytest.mark.slow
def test_one_submit_runs_a_chain_and_later_ones_only_what_is_missing(chain):
    chain.write("hold", "")
    driver = chain.start("submit", "score.yaml", "--workers", 4)
    # The last stage gets results while the first is still at work.
    wait_for(lambda: len(calls(chain, "score")) == 2 and chain.status()["done"] == 2)
    assert chain.status()["stages"]["train"]["done"] == 2
    driver.send_signal(signal.SIGKILL)
    chain.finish(driver, -signal.SIGKILL)
    (chain.folder / "hold").unlink()

    said = chain.orch("submit", "score.yaml", "--workers", 4, code=1).stderr
    assert "2 failed, 4 blocked" in said
    assert calls(chain, "score") == {f"{w} 0.1 {steps}": 1 for w in (1, 2) for steps in (1, 3)}
    assert set(calls(chain, "adapt").values()) == {1}
    assert (calls(chain, "train")["1 0.1"], calls(chain, "train")["64 0.1"]) == (1, 0)
    assert "its input base from train failed: ValueError: unlucky" in chain.read("status")
    assert chain.status()["blocked"] == 2
    assert "seen" in chain.orch("try", "score.yaml").stdout

    def stale():
        plan = chain.plan("score.yaml")
        return [each["stale"] for each in (*plan["stages"].values(), plan)]

    chain.edit("score.py", '"width"', '"width" + ""')
    assert stale() == [0, 0, 4]
    chain.edit("score.py", '"width" + ""', '"width"')
    chain.edit("adapt.yaml", "axes:", "select: {min: base_loss}\naxes:")
    assert stale() == [0, 0, 4]
    assert chain.status()["stale"] == 4
    chain.edit("model.py", "lr - 0.1", "0.1 - lr")
    assert stale() == [4, 4, 4]


@pytest.mark.slow
def test_a_chain_uses_the_results_of_another_submit_that_runs_its_first_stage(chain):
    chain.edit("train.yaml", ", 13, 64", "")
    chain.edit("adapt.yaml", ", 13", "")
    chain.edit("train.yaml", "select:", "keep_models: true\nselect:")
    chain.write("hold", "")
    first = chain.start("submit", "train.yaml", "--workers", 3)
    wait_for(lambda: calls(chain, "train"))
    second = chain.start("submit", "adapt.yaml", "--workers", 1)
    wait_for(lambda: len(calls(chain, "adapt")) == 2)
    (chain.folder / "hold").unlink()
    chain.finish(first)
    assert "Another submit is running train" in chain.finish(second).stderr
    assert list((calls(chain, "train") + calls(chain, "adapt")).values()) == [1] * 8


@pytest.mark.slow
def test_a_chain_from_python_is_judged_by_its_first_file_and_spares_a_lost_input(cluster_lab):
    lab = cluster_lab
    lab.write(
        "build.py",
        r"""
        def build(trial, size):
            (trial.dir / "empty").mkdir()
            (trial.dir / "tool").write_text(f"#!/bin/sh\necho {size}")
            (trial.dir / "tool").chmod(0o755)
            return {"loss": size}
        """,
    )
    lab.write(
        "build.yaml",
        "workload: build.py:build\naxes: {size: [1, 2]}\nselect: {min: loss, over: [size]}",
    )
    lab.python(
        """
        import subprocess, orchestrator

        def use(base):
            assert (base.dir / "empty").is_dir()
            return {"said": int(subprocess.check_output(base.dir / "tool"))}

        def check(used):
            return {"seen": used.metrics["said"]}

        orchestrator.submit(use, needs={"base": "build.yaml"})
        orchestrator.submit(check, needs={"used": use})
        """
    )
    assert lab.export("check")["seen"].to_list() == [1]

    lab.edit("build.yaml", "min: loss", "max: loss")
    assert lab.status("use")["stale"] == lab.status("check")["stale"] == 1
    assert "its input base has another result now" in lab.orch("export", "use").stderr
    lab.edit("build.yaml", "max: loss", "max: [loss")
    assert "cannot tell which results that makes stale" in lab.orch("status", "use").stderr
    lab.edit("build.yaml", "max: [loss", "min: loss")
    assert lab.status("check")["stale"] == 0

    lab.edit("build.yaml", "select: {min: loss", "derived: {cost: loss * 2}\nselect: {min: cost")
    lab.orch("submit", "use", "--accept", "stale")
    assert lab.status("use")["stale"] == 0
    lab.edit("build.yaml", "loss * 2", "loss * 3")
    assert lab.status("use")["stale"] == 1

    later = lab.records().filter(pl.col("grid") != "build")
    shutil.rmtree(lab.folder / "results/records")
    write_part(open_store(lab.folder / "results"), RECORDS, later)
    assert "build: 0 cells" in lab.orch("submit", "check").stderr
    assert lab.records().height == 2
    assert lab.plan("use", "--set", "seeds=2")["stages"]["build"]["to_run"] == 2


@pytest.mark.slow
def test_each_case_has_its_own_resources_and_timeout(lab):
    lab.write(
        "nap.py",
        """
        import os, time
        def nap(trial, size):
            time.sleep(2)
            return {"threads": int(os.environ["OMP_NUM_THREADS"])}
        """,
    )
    lab.write(
        "nap.yaml",
        """
        workload: nap.py:nap
        cases:
          - {size: small}
          - {size: large, resources: {cpu: 2}}
          - {size: hasty, timeout: 0.5s}
        """,
    )
    lab.orch("submit", "nap.yaml", code=1)
    assert dict(lab.export().select("size", "threads").drop_nulls().rows()) == {
        "small": 1,
        "large": 2,
    }
    assert [each["settings"] for each in lab.status()["failures"]] == ["size=hasty seed=0"]


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("train.yaml", "select:", "needs: {last: score.yaml}\nselect:", "this is a circle"),
        ("score.yaml", "adapt.yaml", "adopt.yaml", 'did you mean "adapt.yaml"'),
        ("adapt.yaml", "[1, 2, 13]", "7", "needs.base.where: in train.yaml"),
        ("adapt.yaml", "width: [1, 2, 13]", "lr: 0.1", "selects lr"),
        ("score.yaml", "model.width", "model.widht", 'did you mean "model.width"'),
    ],
)
def test_a_wrong_chain_is_refused_before_anything_runs(chain, file, old, new, expected):
    chain.edit(file, old, new)
    assert expected in chain.orch("plan", "score.yaml", code=2).stderr


@pytest.mark.slow
def test_results_that_start_from_one_earlier_run_are_not_counted_as_independent(cluster_lab):
    lab = cluster_lab
    lab.write(
        "model.py",
        """
        import random

        def train(width):
            return {"quality": width}

        def adapt(base, steps):
            return {"loss": base.metrics["quality"] + 10 / steps + random.gauss(0, 0.01 * steps)}
        """,
    )
    lab.write("train.yaml", "workload: model.py:train\naxes: {width: [1, 2]}")
    lab.write(
        "adapt.yaml",
        "workload: model.py:adapt\nneeds: {base: train.yaml}\naxes: {steps: [1, 2]}\nseeds: 3",
    )
    lab.orch("submit", "adapt.yaml", "--workers", 2)
    said = lab.read("report", "adapt", "-o", "report.html")
    assert "no verdict on width, because seeds that start from one earlier run" in said
    assert "lower with steps = 2 than with 1 (n = 3, given one earlier run" in said
