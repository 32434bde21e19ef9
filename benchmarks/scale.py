"""Time and memory of each command at 10 thousand, 100 thousand and a million cells.

    python -m benchmarks.scale

The workload has 25 parameters, of which 3 vary, and 10 seeds. Every store is filled by a real
submit of its trials, which do next to nothing.
"""

from __future__ import annotations

import argparse
import itertools
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.page import seconds_until_usable
from benchmarks.timed import Cost, orch, verdict

FIXED = ", ".join(f"p{index}: float = {index}.5" for index in range(22))
WORKLOAD = f"""
import random

def run(N: int, width: int, kind: str, {FIXED}, seed: int = 0):
    return {{"error": 0.1 + width / 1e4 + N**-0.5 + random.gauss(0, 0.01)}}
"""
GRID = """
workload: work.py:run
axes:
  N: {{from: 10, to: 5120, times: 2}}
  kind: [a, b, c, d, e, f, g, h, i, j]
  width: {{from: 1, to: {widths}, step: 1}}
seeds: 10
"""
COMMANDS = ("plan", "submit", "status", "report")


def measure(cells: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "work.py").write_text(WORKLOAD)
        (folder / "grid.yaml").write_text(GRID.format(widths=cells // 1000))
        costs = {command: orch(folder, command, "grid.yaml") for command in COMMANDS}
        print(f"\n{cells:,} cells")
        for command, cost in costs.items():
            print(f"  {command}: {cost}")
        times = pl.read_parquet(folder / "results/records/*.parquet", columns=["finished"])
        assert times.height == cells
        seconds = times["finished"].dt.epoch("us").sort() / 1e6
        fifth = cells // 5
        early, late = (fifth / (seconds[at + fifth - 1] - seconds[at]) for at in (fifth, 4 * fifth))
        files = sum(path.is_file() for path in (folder / "results").rglob("*"))
        print(f"  trials a second, in the second fifth and the last: {early:,.0f}, {late:,.0f}")
        print(f"  files in the store: {files}")
        page = folder / "grid.html"
        size, usable = page.stat().st_size / 1e6, seconds_until_usable(page)
        print(f"  page: {size:.1f} MB, usable in {usable:.1f} s")
    submit, plan, report = costs["submit"], costs["plan"], costs["report"]
    if cells == 100_000:
        met = submit.megabytes < 1000 and files <= 200 and late > 0.9 * early
        print(f"  submit {verdict(met, 'a steady rate, 1 GB, 200 files')}")
        print(f"  status {verdict(costs['status'].seconds < 1.5, '1.5 s')}")
    if cells == 1_000_000:
        print(f"  plan {verdict(plan.seconds < 20 and plan.megabytes < 1500, '20 s, 1.5 GB')}")
        print(f"  report {verdict(report.seconds < 30 and report.megabytes < 2000, '30 s, 2 GB')}")
        print(f"  page {verdict(size < 15 and usable < 3, '15 MB, 3 s')}")
    return costs


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    sizes = parser.parse_args(argv).cells
    seconds = min(orch(Path.cwd(), "--help").seconds for _ in range(3))
    print(f"orch --help: {seconds:.2f} s {verdict(seconds < 0.4, '0.4 s')}")
    costs = {cells: measure(cells) for cells in sizes}
    for small, large in itertools.pairwise(sizes):
        print(f"\nfrom {small:,} to {large:,} cells")
        for command in COMMANDS:
            time, memory = (
                b / a for a, b in zip(costs[small][command], costs[large][command], strict=True)
            )
            most = 1.2 * large / small
            met = verdict(max(time, memory) <= most, f"{most:g}")
            print(f"  {command}: {time:.1f} times the time, {memory:.1f} times the memory {met}")


if __name__ == "__main__":
    main()
