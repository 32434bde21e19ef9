"""What reading costs: a small grid in a large store, long curves, a million cells, many submits.

    python -m benchmarks.reading

The stores are written directly, with random metrics. Each figure is the least of `--repeats` runs.
"""

from __future__ import annotations

import argparse
import multiprocessing
import tempfile
from pathlib import Path

from benchmarks.timed import Cost, orch, verdict

FIXED = ", ".join(f"p{index}: float = {index}.5" for index in range(22))
WORKLOAD = f"def run(a: int, b: int, c: int = 0, {FIXED}, seed: int = 0): ...\n"
READERS = {"status": (), "report": (), "export": ("-o", "cells.csv")}


def _fill(folder: Path, store: str, grids: dict[str, str], steps: int, metrics: int) -> None:
    from benchmarks.filling import fill

    (folder / "work.py").write_text(WORKLOAD)
    for name, text in grids.items():
        (folder / f"{name}.yaml").write_text(f"workload: work.py:run\n{text}")
        fill(folder / store, folder / f"{name}.yaml", steps, metrics)


def build(
    folder: Path, store: str, grids: dict[str, str], steps: int = 1, metrics: int = 1
) -> None:
    # A child's peak memory starts from its parent's, so this process has to stay small.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(_fill, (folder, store, grids, steps, metrics))


def grid(a: int, b: int, seeds: int, c: int = 0) -> str:
    axes = f"{{a: {{from: 1, to: {a}, step: 1}}, b: {{from: 1, to: {b}, step: 1}}}}"
    return f"axes: {axes}\nparams: {{c: {c}}}\nseeds: {seeds}\n"


def least(folder: Path, repeats: int, command: str, name: str, *stores: str) -> list[Cost]:
    """For each store. They take turns, so that a drift in the machine's speed hits all alike."""
    rounds = [
        [orch(folder, command, name, "--store", store, *READERS[command]) for store in stores]
        for _ in range(repeats)
    ]
    return [Cost(*map(min, zip(*runs, strict=True))) for runs in zip(*rounds, strict=True)]


def compare(folder: Path, repeats: int, title: str, alone: str, crowded: str) -> None:
    print(f"\n{title}")
    for command in READERS:
        small, large = least(folder, repeats, command, "small", alone, crowded)
        time, memory = (b / a for a, b in zip(small, large, strict=True))
        print(
            f"  {command}: {small} alone; {time:.2f} times the time and {memory:.2f} times the "
            f"memory {verdict(max(time, memory) <= 1.3, '1.3')}"
        )


def many_grids(folder: Path, repeats: int) -> None:
    small = {"small": grid(10, 10, 10)}
    build(folder, "alone", small)
    build(folder, "crowded", small | {f"other{c}": grid(10, 10, 10, c) for c in range(1, 100)})
    compare(folder, repeats, "1,000 cells, beside 99 such grids", "alone", "crowded")


def million(folder: Path, repeats: int) -> None:
    small, large = {"small": grid(10, 100, 10)}, {"large": grid(1000, 100, 10)}
    build(folder, "alone", small)
    build(folder, "grown", small | large)
    build(folder, "sliced", large | small)
    compare(folder, repeats, "10,000 cells, since grown to a million", "alone", "grown")
    compare(folder, repeats, "10,000 cells that ran among a million", "alone", "sliced")
    [cost] = least(folder, repeats, "status", "large", "sliced")
    print(f"\nstatus of a million cells: {cost} {verdict(cost.seconds < 1.5, '1.5 s')}")


def long_curves(folder: Path, repeats: int) -> None:
    small = {"small": grid(1, 1, 2)}
    build(folder, "alone", small, 10_000, 10)
    build(folder, "crowded", {"large": grid(2, 2, 50)} | small, 10_000, 10)
    compare(folder, repeats, "2 cells of 10,000 steps and 10 metrics, of 200", "alone", "crowded")
    [cost] = least(folder, 1, "report", "large", "crowded")
    print(f"\nreport of all 200: {cost} {verdict(cost.megabytes < 1500, '1.5 GB')}")


def _fill_submits(folder: Path, store: str, files: int, each: int) -> None:
    from benchmarks.filling import fill_slices

    (folder / "work.py").write_text(WORKLOAD)
    paths = [folder / f"grid{number}.yaml" for number in range(files)]
    for number, path in enumerate(paths):
        path.write_text(f"workload: work.py:run\n{grid(2, 2, 3, c=number * each)}")
    fill_slices(folder / store, paths, each)


def many_submits(folder: Path, repeats: int) -> None:
    for files, each in ((1, 2000), (200, 10)):
        store = f"of{files}"
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(_fill_submits, (folder, store, files, each))
        print(f"\n2,000 submits of 12 cells each; grid files: {files}")
        for words in (["ls"], ["status"], ["status", "grid0.yaml"]):
            cost = min(orch(folder, *words, "--store", store) for _ in range(repeats))
            print(f"  {' '.join(words)}: {cost} {verdict(cost.seconds < 5, '5 s')}")


CASES = {"grids": many_grids, "million": million, "curves": long_curves, "submits": many_submits}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args(argv)
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as folder:
            CASES[case](Path(folder), arguments.repeats)


if __name__ == "__main__":
    main()
