"""`metrics: wandb` with the real package, in a network namespace that has only loopback."""

import json
import sys
import textwrap
from importlib.util import find_spec

import pytest

from orchestrator.grid.file.reader import read_grid
from orchestrator.scheduler.worker.runner import Runner
from orchestrator.trial import Trial

SCRIPT = """
    import sys

    import numpy as np
    import wandb

    def plain(run):
        wandb.define_metric("val.acc", summary="max")
        for accuracy in (0.25, 0.75, 0.5):
            wandb.log({"loss": np.array([1 - accuracy]), "h": wandb.Histogram([1])}, commit=False)
            run.log({"val": {"acc": np.float32(accuracy)}, "note": "text"})
        wandb.summary["best"] = {"epoch": 1}
        run.summary["best"]["lr"] = wandb.config.lr
        run.summary["gone"] = 1
        del run.summary["gone"]
        assert wandb.config.optim == {"name": "no"} and sys.argv[2] == "--lr=1e-05"

    def steps(run):
        for step in (10, 20):
            wandb.log({"loss": 1 / step}, step=step)
            wandb.log({"acc": step}, step)
        wandb.log({"test": 3}, commit=False)

    def as_lightning_and_hugging_face_log(run):
        run.define_metric("train/updates")
        run.define_metric("*", step_metric="train/updates", step_sync=True)
        for step in (4, 9):
            run.log({"train/loss": 1 / step, "epoch": 0, "train/updates": step})
            run.log({"eval/acc": step, "epoch": 0, "train/updates": step})
        run.summary["train_loss"] = 0.2

    with wandb.init(project="p", mode="online", config={"lr": 9}) as run:
        assert run.offline
        globals()[sys.argv[1]](run)
"""
LOOPBACK_ONLY = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "_"]


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        (
            "plain",
            {
                "loss": {0: 0.75, 1: 0.25, 2: 0.5},
                "val.acc": {0: 0.25, 1: 0.75, 2: 0.5},
                "val.acc.max": {None: 0.75},
                "best.epoch": {None: 1},
                "best.lr": {None: 1e-5},
            },
        ),
        ("steps", {"loss": {10: 0.1, 20: 0.05}, "acc": {10: 10, 20: 20}, "test": {None: 3}}),
        (
            "as_lightning_and_hugging_face_log",
            {
                "train/loss": {4: 1 / 4, 9: 1 / 9},
                "eval/acc": {4: 4, 9: 9},
                "epoch": {4: 0, 9: 0},
                "train/updates": {4: 4, 9: 9},
                "train_loss": {None: 0.2},
            },
        ),
    ],
)
def test_what_a_script_gives_wandb_is_recorded(root, lab, monkeypatch, style, expected):
    if find_spec("wandb") is None:
        pytest.skip("wandb is not installed")
    monkeypatch.delenv("WANDB_MODE", raising=False)
    lab.write("train.py", textwrap.dedent(SCRIPT))
    command = [*LOOPBACK_ONLY, sys.executable, "train.py", style, "{wandb_args:optim}"]
    grid = lab.write("g.yaml", f"command: {json.dumps(command)}\nmetrics: wandb")
    trial = Trial()
    Runner(read_grid(grid)).call({"lr": 1e-5, "optim.name": "no"}, trial)
    curves = {}
    for (_, step, name), value in trial.values.items():
        curves.setdefault(name, {})[step] = value
    assert (curves, trial.warning) == (expected, None)
    assert (trial.dir / "wandb").is_dir() and not (lab.folder / "wandb").exists()
