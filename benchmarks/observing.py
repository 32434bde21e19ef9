"""What it costs to observe a trial: its time, and the store's room for what it read.

    python -m benchmarks.observing [--repeats 3] [--images 100000]

The time is that of a whole training script, which reads PNG files through a DataLoader worker, with
and without the observer. The two take turns, and the least processor time of each counts. The
observed one includes the worker's part: hashing the files and making the record.
"""

from __future__ import annotations

import argparse
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

from benchmarks.timed import orch, verdict
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.scheduler.import_hook import hand_down
from orchestrator.scheduler.messages import Ending, Outcome
from orchestrator.scheduler.observing.hook import audit_hook
from orchestrator.scheduler.observing.observer import Observer

TRAINING = """
import torch
from torch import nn
from torchvision import datasets, transforms

torch.manual_seed(0)
images = datasets.ImageFolder("images", transforms.ToTensor())
model = nn.Sequential(
    nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU(), nn.Flatten(),
    nn.LazyLinear(len(images.classes)),
)
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(3):
    for x, y in torch.utils.data.DataLoader(images, 64, shuffle=True, num_workers=1):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
"""
READING = """
from pathlib import Path

def read(folder: str):
    return {"bytes": sum(len(file.read_bytes()) for file in Path(".").glob(f"{folder}s/*/*"))}
"""


def write_images(folder: Path, count: int, classes: int) -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
    for label in range(classes):
        (folder / str(label)).mkdir(parents=True)
    for index in range(count):
        (folder / str(index % classes) / f"{index}.png").write_bytes(png.getvalue())


def training_seconds(folder: Path, *, observed: bool) -> float:
    grid = read_grid(folder / "training.yaml")
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
        hand_down(Path(scratch, "python"), with_packages=False)
        observer = Observer(grid, folder, {}, Path(scratch))
        observer.loaded(load_workload(grid), folder / "data", str(folder / "results"))
        before = sum(os.times()[:4])
        if observed:
            observer.begin({}, 0)
        else:
            del os.environ[audit_hook.VARIABLE]
        subprocess.run([sys.executable, "train.py"], cwd=folder, check=True)
        if observed:
            observer.end(outcome := Outcome(Ending.DONE))
            assert any(read.is_pattern for read in outcome.observed.record.files.values())
        return sum(os.times()[:4]) - before


def store_bytes(folder: Path, name: str) -> int:
    """Of a store with one trial that read all the images in the folder `NAMEs`."""
    (folder / "reading.py").write_text(READING)
    (folder / "reading.yaml").write_text(f"workload: reading.py:read\nparams: {{folder: {name}}}")
    orch(folder, "submit", "reading.yaml", "--store", f"{name}-store")
    files = (folder / f"{name}-store").rglob("*")
    return sum(file.stat().st_size for file in files if file.is_file())


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--images", type=int, default=100_000)
    arguments = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        write_images(folder / "images", 5000, 10)
        (folder / "train.py").write_text(TRAINING)
        (folder / "training.yaml").write_text("command: python train.py")
        rounds = [
            [training_seconds(folder, observed=each) for each in (False, True)]
            for _ in range(arguments.repeats)
        ]
        plain, observed = map(min, zip(*rounds, strict=True))
        spread = max(each for each, _ in rounds) / plain - 1
        cost = observed / plain - 1
        print(f"training: {plain:.2f} s plain (its runs differ by {spread:.1%}), {observed:.2f} s")
        print(f"observing costs {cost:.1%} {verdict(cost < 0.02, '2%')}")

        write_images(folder / "photos", arguments.images, 1000)
        added = store_bytes(folder, "photo") - store_bytes(folder, "blank")
        met = verdict(added < 10_000, "10 kB")
        print(f"reading {arguments.images:,} images adds {added:,} bytes to the store {met}")
        print(f"status of that grid: {orch(folder, 'status', '--store', 'photo-store')}")


if __name__ == "__main__":
    main()
