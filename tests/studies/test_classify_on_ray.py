"""The built-in workload through the whole product."""

import polars as pl

from tests.lab import GRIDS
from workloads.algorithms import ALGORITHMS


def test_pacs_runs_on_real_images_and_says_how_to_get_them(cluster_lab, real_data):
    lab, grid = cluster_lab, GRIDS / "pacs.yaml"
    assert "orch data get pacs" in lab.orch("plan", grid, code=2).stderr
    flags = ["--set", "N=32", "--set", "steps=2", "--set", "seeds=2", "--where", "target=photo"]
    lab.orch("submit", grid, "--data", real_data, "--workers", 1, "--set", "size=16", *flags)
    assert lab.export()["tested"].to_list() == [100] * 6
    assert "pacs.html" in lab.orch("report").stdout


def test_a_killed_trial_resumes_to_identical_bits_under_every_algorithm(cluster_lab):
    lab = cluster_lab
    lab.write(
        "mortal.py",
        """
        import os, signal
        from pathlib import Path

        from workloads.classify import classify

        def run(trial, algorithm: str, killed: bool, seed: int):
            save, note = trial.save, Path(f"killed-{algorithm}")

            def save_and_die(state):
                save(state)
                trial.log(step=trial.position[0], pid=os.getpid())
                if killed and trial.position[0] >= 5 and not note.exists():
                    note.touch()
                    os.kill(os.getpid(), signal.SIGKILL)

            trial.save = save_and_die
            classify(
                trial, dataset="rotated_digits", sources=[0, 20, 40], target=60, N=120, batch=8,
                model="tinyconv", steps=12, eval_every=3, holdout=0.2, augment="crop", dropout=0.1,
                irm_anneal=8, algorithm=algorithm, seed=seed,
            )
        """,
    )
    lab.write(
        "grid.yaml",
        f"workload: mortal.py:run\naxes: {{killed: [false, true], algorithm: {list(ALGORITHMS)}}}\n"
        "retries: 1\ncheckpoint_every: 0.0001s",
    )
    lab.orch("submit", "grid.yaml", "--workers", 2)
    steps = lab.export("--steps").sort("algorithm", "step")
    calm, killed = (
        steps.filter(killed=k).drop("killed", "pid").drop_nulls("error") for k in (False, True)
    )
    assert calm.height == 4 * len(ALGORITHMS) and calm.equals(killed)
    # Steps from before the kill are still those of the first process, so none started over.
    processes = (
        steps.filter("killed").group_by("algorithm").agg(pl.col("pid").drop_nulls().n_unique())
    )
    assert set(processes["pid"]) == {2}
