"""Times `orch plan` for a second stage of 100,000 cells, against a plain grid of that size."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOAD = """
def train(trial, a=0, b=0): ...
def evaluate(trial, base, c=0): ...
"""
GRIDS = {
    "plain": "workload: model.py:train\naxes: {a: %(1000)s, b: %(100)s}",
    "small": "workload: model.py:train\naxes: {a: %(1000)s}",
    "hundred-each": "workload: model.py:evaluate\nneeds: {base: small.yaml}\naxes: {c: %(100)s}",
    "one-each": "workload: model.py:evaluate\nneeds: {base: plain.yaml}",
}
REPEATS = 3


def main() -> None:
    lists = {str(count): list(range(count)) for count in (100, 1000)}
    seconds: dict[str, list[float]] = {"plain": [], "hundred-each": [], "one-each": []}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(WORKLOAD)
        for name, text in GRIDS.items():
            Path(folder, f"{name}.yaml").write_text(text % lists)
        for name in [*seconds] * REPEATS:
            began = time.perf_counter()
            command = [sys.executable, "-m", "orchestrator", "plan", f"{name}.yaml"]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            seconds[name].append(time.perf_counter() - began)
    for name, times in seconds.items():
        print(f"{name}: {min(times):.2f} s, {min(times) / min(seconds['plain']):.2f} times plain")


if __name__ == "__main__":
    main()
