"""Trials that are longer than their jobs' time limit, while jobs are cancelled at random.

    python -m benchmarks.slurm_chaos [--keys partition=debug]

Run it where `sbatch` works, in a folder that the nodes share. The same grid also runs undisturbed,
and as a job array of shards. All three must give the same numbers, and leave no job behind.
"""

from __future__ import annotations

import argparse
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import polars as pl

ORCH = [sys.executable, "-m", "orchestrator"]
LIMIT_SECONDS = 60
WORKLOAD = """
import os, random, time

def walk(trial, lr: float, steps: int):
    step, total, rng = trial.restore() or (0, 0.0, random.Random(trial.seed))
    pause = float(os.environ.get("PAUSE", 0))
    while step < steps:
        step, total = step + 1, total + lr * rng.random()
        if pause:
            time.sleep(pause)
            with open("steps", "a") as steps_done:
                print(os.environ["SLURM_JOB_ID"], file=steps_done)
        if trial.checkpoint_due:
            trial.save((step, total, rng))
    return {"total": total}
"""


def jobs(folder: Path, *more: str) -> list[str]:
    """Those that were submitted from this folder, and so are this benchmark's own."""
    listed = subprocess.check_output(["squeue", "--me", "-h", "--format=%i %Z", *more], text=True)
    return [row.split()[0] for row in listed.splitlines() if row.endswith(f" {folder}")]


def totals(folder: Path, grid: str, store: str) -> pl.DataFrame:
    subprocess.run([*ORCH, "export", grid, "--store", store, "-o", "t.csv"], cwd=folder, check=True)
    return pl.read_csv(folder / "t.csv").select("lr", "seed", "total").sort("lr", "seed")


def disturbed(folder: Path, grid: str, keys: list[str], gap: float) -> int:
    """Returns how many jobs were cancelled."""
    rng, cancelled = random.Random(0), 0
    keys = [*keys, f"time={LIMIT_SECONDS}s", "jobs=4"]
    command = [*ORCH, "submit", grid, "--store", "disturbed", "--slurm", ",".join(keys)]
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"PAUSE": "1"}) as submit:
        while submit.returncode is None:
            try:
                submit.wait(rng.uniform(0.5, 1.5) * gap)
            except subprocess.TimeoutExpired:
                if present := jobs(folder, "--states=PENDING,RUNNING"):
                    subprocess.run(["scancel", rng.choice(present)], check=True)
                    cancelled += 1
    if submit.returncode:
        sys.exit(f"the submit exited with {submit.returncode}")
    return cancelled


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", default="", help="more keys of --slurm")
    parser.add_argument("--seconds", type=int, default=75, help="a trial's length")
    parser.add_argument("--gap", type=float, default=30, help="mean seconds between cancellations")
    arguments = parser.parse_args(argv)
    keys = list(filter(None, arguments.keys.split(",")))
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as scratch:
        folder, grid = Path(scratch), f"chaos-{uuid.uuid4().hex[:8]}.yaml"
        (folder / "walk.py").write_text(WORKLOAD)
        (folder / grid).write_text(
            f"workload: walk.py:walk\nparams: {{steps: {arguments.seconds}}}\n"
            "axes: {lr: [1, 2]}\nseeds: 2"
        )
        subprocess.run([*ORCH, "submit", grid, "--store", "calm"], cwd=folder, check=True)
        expected = totals(folder, grid, "calm")

        cancelled = disturbed(folder, grid, keys, arguments.gap)
        deadline = time.monotonic() + 120
        while (left := jobs(folder)) and time.monotonic() < deadline:
            time.sleep(2)
        survived = totals(folder, grid, "disturbed").equals(expected)
        steps, needed = (folder / "steps").read_text().split(), expected.height * arguments.seconds
        print(f"{expected.height} trials of {arguments.seconds} s ran in {len(set(steps))} jobs.")
        print(f"Cancelled: {cancelled} jobs. Done twice: {len(steps) - needed} of {needed} steps.")
        print(f"The same numbers: {survived}. Jobs left: {len(left)}.", flush=True)

        shard = f"{shlex.join(ORCH)} submit {grid} --store shards --shard $SLURM_ARRAY_TASK_ID/3"
        array = ["sbatch", "--wait", "--array=0-2", "--time=10", *(f"--{key}" for key in keys)]
        subprocess.run([*array, f"--wrap={shard}"], cwd=folder, check=True)
        whole = totals(folder, grid, "shards").equals(expected)
        print(f"Three shards give the whole grid: {whole}.")
    if left or not (survived and whole):
        sys.exit(1)


if __name__ == "__main__":
    main()
