"""What large models, floods of output, killed checkpoints and long curves cost a run.

python -m benchmarks.heavy_trials [--megabytes 500]
"""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import polars as pl
import psutil

import orchestrator
from benchmarks.timed import verdict

WORKLOAD = """
import contextlib, os, threading, time
from pathlib import Path

from orchestrator import workload


@workload(prerequisites=lambda i, mb: {"base": {"i": -1, "mb": mb}} if i % 40 == 0 else {})
def models(trial, i: int, mb: int):
    start = time.time()
    if i == -1 or i % 40 == 20:
        trial.keep(bytes(mb * 10**6))
    elif i % 40 == 0:
        trial.prerequisite("base")
    else:
        time.sleep(0.1)
    return {"start": start, "end": time.time(), "worker": os.getpid()}


def flood(i: int, mb: int):
    for _ in range(mb):
        print("x" * 999_999)
        time.sleep(0.005)


def drafts(trial, i: int, mb: int):
    def die_while_writing():
        before = set(Path("results/drafts").iterdir())
        while True:
            new = set(Path("results/drafts").iterdir()) - before
            with contextlib.suppress(FileNotFoundError):
                if any(os.path.getsize(draft) > mb * 5 * 10**4 for draft in new):
                    os._exit(1)

    threading.Thread(target=die_while_writing, daemon=True).start()
    while True:
        trial.save(bytes(mb * 10**5))


def curves(trial, i: int):
    # From this trial's start to the next one's, so that packing and sending the values count.
    start, names = time.process_time(), [f"metric{k}" for k in range(10)]
    for step in range(10_000):
        trial.log(step=step, **dict.fromkeys(names, step / 3))
    return {"start": start}
"""


def submit(folder: Path, grid: str, workers: int, gauge: Callable[[psutil.Process], int]) -> float:
    """Returns the largest reading of the gauge while it ran, in megabytes."""
    folder.mkdir()
    (folder / "work.py").write_text(WORKLOAD)
    (folder / "grid.yaml").write_text(grid)
    settings = {k: v for k, v in os.environ.items() if k not in ("RAY_ADDRESS", "ORCH_STORE")}
    words = ["-m", "orchestrator", "submit", "grid.yaml", "--workers", str(workers)]
    with tempfile.TemporaryFile("w+") as said:
        run = psutil.Popen([sys.executable, *words], cwd=folder, env=settings, stderr=said)
        largest = 0
        while run.poll() is None:
            with contextlib.suppress(OSError, psutil.Error):
                largest = max(largest, gauge(run))
            time.sleep(0.05)
        said.seek(0)
        if " done in " not in (text := said.read()):
            raise subprocess.SubprocessError(text)
    return largest / 1e6


def disk_use(folder: Path) -> int:
    return sum(file.lstat().st_blocks * 512 for file in folder.rglob("*"))


def peak_memory(driver: psutil.Process) -> int:
    status = Path(f"/proc/{driver.pid}/status").read_text()
    return int((status.partition("VmHWM:")[2] or "0").split()[0]) * 1024


def grid_of(function: str, trials: int, keys: str = "") -> str:
    return f"workload: work.py:{function}\naxes: {{i: {{from: 1, to: {trials}, step: 1}}}}\n{keys}"


def results(folder: Path) -> pl.DataFrame:
    return orchestrator.load("grid", store=folder / "results").sort("start")


def models(folder: Path, size: int) -> None:
    grid = grid_of("models", 160, f"params: {{mb: {size}}}\nkeep_models: true")
    memory = submit(folder, grid, 2, peak_memory)
    gap = (pl.col("start").shift(-1) - pl.col("end")).over("worker")
    # A worker that kept a model is busy writing it, which is no fault of the driver's.
    waits = results(folder).with_columns(gap=gap).filter(pl.col("i") % 20 != 0)["gap"]
    print(f"5 models of {size} MB kept, and one read by 4 trials, among 160:")
    print(f"  the driver's peak: {memory:,.0f} MB {verdict(memory < 1000, '1 GB')}")
    print(f"  the longest wait of a free worker: {waits.drop_nulls().sort()[-1]:.2f} s")


def flood(folder: Path, size: int) -> None:
    with tempfile.TemporaryDirectory(dir="/tmp") as ray_folder:
        os.environ["RAY_TMPDIR"] = ray_folder
        grid = grid_of("flood", 4, f"params: {{mb: {size}}}")
        disk = submit(folder, grid, 2, lambda _: disk_use(Path(ray_folder)))
        del os.environ["RAY_TMPDIR"]
    print(f"{4 * size:,} MB printed: Ray's temporary folder held at most {disk:,.0f} MB")


def drafts(folder: Path, size: int) -> None:
    grid = grid_of("drafts", 1, f"params: {{mb: {size}}}\nretries: 7")
    disk = submit(folder, grid, 1, lambda _: disk_use(folder / "results/drafts"))
    print(f"8 kills inside a checkpoint of {size / 10:g} MB: drafts/ held at most {disk:,.0f} MB")


def curves(folder: Path, _: int) -> None:
    submit(folder, grid_of("curves", 12), 1, lambda _: 0)
    cost = 10 * float(results(folder)["start"].diff().drop_nulls().to_numpy().mean())
    print(f"the worker's CPU time for a logged value: {cost:.1f} µs {verdict(cost < 5, '5 µs')}")


def main(argv: list[str] | None = None) -> None:
    parts = {part.__name__: part for part in (models, flood, drafts, curves)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args(argv)
    for name in [arguments.only] if arguments.only else parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch) / name, arguments.megabytes)


if __name__ == "__main__":
    main()
