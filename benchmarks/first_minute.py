"""How long a new user waits, beside another version of orch.

    python -m benchmarks.first_minute OTHER/.venv/bin/orch

Each run has an empty folder and store, and the two versions take turns. The first trial's start is
taken from the store: when it finished, less its length. Each figure is a median.
"""

from __future__ import annotations

import argparse
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import polars as pl

from benchmarks.timed import verdict

QUICKSTART = Path(__file__).resolve().parents[1] / "grids/quickstart.yaml"
EMPTY = "workload: work.py:nothing\naxes: {i: [1, 2, 3]}"
ESTIMATE = re.compile(r"([\d.]+) (s|min|h) left")
SECONDS = {"s": 1, "min": 60, "h": 3600}


class Waits(NamedTuple):
    first_word: float
    first_trial: float
    whole: float
    estimate: float
    """The first estimate of the time left, over the time that was left. NaN if none was shown."""


def waits(orch: str, grid: str, *flags: str) -> Waits:
    unwanted = ("RAY_ADDRESS", "ORCH_STORE", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "work.py").write_text("def nothing(i: int):\n    return {'value': i}")
        (folder / "grid.yaml").write_text(grid)
        start = time.time()
        with subprocess.Popen(
            [orch, "submit", "grid.yaml", *flags],
            cwd=folder,
            env={name: value for name, value in os.environ.items() if name not in unwanted},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as submit:
            lines = [(time.time(), line) for line in submit.stdout]
        whole = time.time() - start
        if submit.returncode:
            raise RuntimeError(f"{orch} failed:\n{''.join(line for _, line in lines)}")
        records = pl.read_parquet(folder / "results/records/*.parquet")
    ended = records["finished"].dt.epoch("us") / 1e6
    estimates = (
        float(found[1]) * SECONDS[found[2]] / (ended.max() - at)
        for at, line in lines
        if (found := ESTIMATE.search(line)) and at < ended.max()
    )
    first_trial = (ended - records["seconds"]).min() - start
    return Waits(lines[0][0] - start, first_trial, whole, next(estimates, math.nan))


def compared(both: list[str], repeats: int, grid: str, *flags: str) -> list[Waits]:
    turns = [[waits(orch, grid, *flags) for orch in both] for _ in range(repeats)]
    return [
        Waits(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*turns, strict=True)
    ]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", help="the other version's `orch`")
    parser.add_argument("--repeats", type=int, default=3, help="of the empty grid")
    parser.add_argument("--quickstarts", type=int, default=1, help="repeats of the quickstart")
    parser.add_argument("--seeds", type=int, default=5, help="of the quickstart")
    arguments = parser.parse_args(argv)
    both = [str(Path(sys.executable).with_name("orch")), str(Path(arguments.other).absolute())]
    # Untimed, so that both find their files in the page cache and their modules compiled.
    compared(both, 1, QUICKSTART.read_text(), "--where", "N=20", "--where", "seed=0")

    def row(what: str, mine: float, theirs: float, target: str = "") -> None:
        print(f"{what}: {mine:.2f} against {theirs:.2f} {target}", flush=True)

    ours, other = compared(both, arguments.repeats, EMPTY)
    halved = verdict(ours.whole <= other.whole / 2, "half")
    row("three empty trials, seconds", ours.whole, other.whole, halved)
    seeds = ("--set", f"seeds={arguments.seeds}")
    ours, other = compared(both, arguments.quickstarts, QUICKSTART.read_text(), *seeds)
    prompt = verdict(ours.first_word <= 1, "1 s")
    row("quickstart, seconds to the first word", ours.first_word, other.first_word, prompt)
    halved = verdict(ours.first_trial <= other.first_trial / 2, "half")
    row("quickstart, seconds to the first trial", ours.first_trial, other.first_trial, halved)
    row("quickstart, seconds in all", ours.whole, other.whole)
    row("quickstart, first estimate over the true time left", ours.estimate, other.estimate)


if __name__ == "__main__":
    main()
