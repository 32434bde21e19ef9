"""Trials a second beside Ray Tune, and the share of the workers' time that trials get.

    python -m benchmarks.scheduling

Both sides run no-op trials on the same loopback-only Ray, with every core. A rate runs from the
first trial's end to the last one's, so neither side's start-up counts. Ours runs on to the end of
the command, when every result is sealed into Parquet.

Trials under 25 ms go to a worker in batches. Real ones go one a call, as all do under a `timeout`.
`--baseline PYTHON` also measures the orch that is installed in another Python, such as a release.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from benchmarks.timed import orch, verdict
from orchestrator.grid.file.reader import read_grid
from orchestrator.scheduler.cluster.connection import Connection
from orchestrator.scheduler.cluster.local_resources import local_cpus

WORKLOAD = """
import os, time

def nothing(i: int):
    return {"value": i}

def second(i: int):
    start = time.time()
    while time.time() < start + 1:
        pass
    return {"start": start, "end": time.time(), "worker": os.getpid()}
"""


def write_grid(folder: Path, function: str, trials: int, keys: str = "") -> Path:
    (folder / "work.py").write_text(WORKLOAD)
    grid = folder / f"{function}.yaml"
    grid.write_text(
        f"workload: work.py:{function}\naxes: {{i: {{from: 1, to: {trials}, step: 1}}}}\n{keys}"
    )
    return grid


def our_rate(folder: Path, trials: int, keys: str, python: str) -> tuple[float, float]:
    """Without start-up, and for the whole command."""
    shutil.rmtree(folder / "results", ignore_errors=True)
    cost = orch(folder, "submit", write_grid(folder, "nothing", trials, keys).name, python=python)
    ended = time.time()
    finished = pl.read_parquet(folder / "results/records/*.parquet")["finished"]
    assert len(finished) == trials
    return trials / (ended - finished.dt.epoch("us").min() / 1e6), trials / cost.seconds


def best_rates(
    folder: Path, trials: int, keys: str, pythons: list[str], repeats: int
) -> list[tuple[float, float]]:
    """For each Python. They take turns, so that a drift in the machine's speed hits all alike."""
    rounds = [[our_rate(folder, trials, keys, each) for each in pythons] for _ in range(repeats)]
    return list(map(max, zip(*rounds, strict=True)))


def tune_rate(folder: Path, trials: int) -> float:
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    with Connection(None, read_grid(write_grid(folder, "nothing", trials)), None) as connection:
        connection.cluster()
        from ray import tune

        results = tune.Tuner(
            lambda config: {"value": config["i"], "ended": time.time()},
            param_space={"i": tune.grid_search(list(range(trials)))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(storage_path=str(folder / "tune"), verbose=0),
        ).fit()
        ends = [result.metrics["ended"] for result in results]
    return (trials - 1) / (max(ends) - min(ends))


def utilisation(folder: Path, trials: int) -> float:
    """Each worker's time in trials, as a share of that from its first start to its last end."""
    orch(folder, "submit", write_grid(folder, "second", trials).name)
    orch(folder, "export", "-o", "second.csv")
    start, end = pl.col("start"), pl.col("end")
    workers = pl.read_csv(folder / "second.csv").group_by("worker")
    spans = workers.agg(busy=(end - start).sum(), span=end.max() - start.min())
    return spans["busy"].sum() / spans["span"].sum()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20_000)
    parser.add_argument("--tune-trials", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=2, help="our rates are the best of these")
    parser.add_argument("--baseline", metavar="PYTHON", type=os.path.abspath)
    arguments = parser.parse_args(argv)
    pythons = [sys.executable, *filter(None, [arguments.baseline])]
    ways = {
        "batched": (arguments.trials, ""),
        "one trial a call": (arguments.trials // 6, "timeout: 1h"),
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rates = {}
        for way, (trials, keys) in ways.items():
            (ours, whole), *others = best_rates(folder, trials, keys, pythons, arguments.repeats)
            rates[way] = ours
            print(f"orch, {way}: {ours:,.0f} trials a second ({whole:,.0f} with start-up)")
            for other, _ in others:
                met = verdict(ours >= 0.9 * other, "0.9")
                print(f"  {ours / other:.2f} times the baseline's {other:,.0f} {met}")
        theirs = tune_rate(folder, arguments.tune_trials)
        print(f"Ray Tune with reuse_actors: {theirs:,.1f} trials a second")
        batched, single = (rate / theirs for rate in rates.values())
        print(f"ratio, batched: {batched:.0f} {verdict(batched >= 20, '20')}")
        print(f"ratio, one trial a call: {single:.0f}")
        share = utilisation(folder, 20 * local_cpus())
        print(f"workers' time in trials of 1 s: {share:.1%} {verdict(share >= 0.97, '97%')}")


if __name__ == "__main__":
    main()
