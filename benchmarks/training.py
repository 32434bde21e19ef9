"""Training speed on one core: beside DomainBed, and with seven targets beside one.

    python benchmarks/training.py [--domainbed CHECKOUT] [--data data] [--cut 0.1] [--steps 21]

Each side is a whole process, from its start to its exit, pinned to the same core. The run is
DomainBed's ColoredMNIST: ERM, two sources, `mnist-cnn`, 201 steps and three evaluations. Both sides
have 23,333 images in each domain. We cut MNIST into ten shards where DomainBed cuts three, so our
copy repeats its images, and the accuracies of this run mean nothing.
"""

from __future__ import annotations

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from workloads.datasets.builtin.digits import MNIST_FILES
from workloads.datasets.sampling import SOURCE_SHARDS
from workloads.hooks.checks import cpu_has_bf16

ORCH = Path(sys.executable).with_name("orch")
GRIDS = Path(__file__).resolve().parents[1] / "grids"
PER_DOMAIN = 70_000 // 3
LEAST_RATIO = {"fp32": 1.8, "bf16": 3.5}
MOST_TARGET_RATIO = 1.2


def seconds(command: Sequence[object], folder: Path) -> float:
    core = min(os.sched_getaffinity(0))
    start = time.perf_counter()
    finished = subprocess.run(
        [str(part) for part in command],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        preexec_fn=lambda: os.sched_setaffinity(0, {core}),
        capture_output=True,
        text=True,
    )
    if finished.returncode:
        sys.exit(f"{' '.join(finished.args)} failed:\n{finished.stderr[-2000:]}")
    return time.perf_counter() - start


def write_mnist(data: Path, folder: Path, images: int) -> Path:
    """A data folder whose MNIST has that many images, a seventh of them in its test files."""
    raw = folder / "MNIST/raw"
    raw.mkdir(parents=True)
    for name in MNIST_FILES:
        file = data / "MNIST/raw" / name
        content = (
            file.read_bytes()
            if file.exists()
            else gzip.decompress(file.with_suffix(".gz").read_bytes())
        )
        count = images // 7 if name.startswith("t10k") else images - images // 7
        header, item = (16, 28 * 28) if "images" in name else (8, 1)
        values = np.resize(np.frombuffer(content, np.uint8, offset=header), count * item)
        start = content[:4] + count.to_bytes(4) + content[8:header]
        (raw / name).write_bytes(start + values.tobytes())
    return folder


def time_domainbed(checkout: Path, data: Path, steps: int, scratch: Path) -> float:
    flags = {
        "data_dir": data,
        "output_dir": scratch / "output",
        "dataset": "ColoredMNIST",
        "algorithm": "ERM",
        "test_envs": 2,
        "steps": steps,
        "checkpoint_freq": steps // 2,
    }
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    module = [sys.executable, "-B", "-m", "domainbed.scripts.train"]
    return seconds([*module, *arguments, "--skip_model_save"], checkout)


def time_ours(data: Path, steps: int, precision: str, scratch: Path) -> float:
    params = {
        "dataset": "colored_mnist",
        "sources": [0.1, 0.2],
        "target": 0.9,
        "split": "domainbed",
        "holdout": 0.2,
        "model": "mnist-cnn",
        "batch": 64,
        "steps": steps,
        "eval_every": steps // 2,
        "precision": precision,
    }
    grid = scratch / "colored.yaml"
    grid.write_text(json.dumps({"workload": "classify", "params": params}))
    return seconds([ORCH, "try", grid, "--data", data], scratch)


def beside_domainbed(checkout: Path | None, data: Path, cut: float, steps: int) -> bool:
    per_domain = round(cut * PER_DOMAIN)
    print(f"ColoredMNIST, {per_domain:,} images a domain, {steps} steps")
    met = True
    with tempfile.TemporaryDirectory() as folder:
        scratch, theirs = Path(folder), None
        if checkout is None:
            print("  DomainBed: not run, since no checkout was given with --domainbed")
        else:
            images = write_mnist(data, scratch / "theirs", 3 * per_domain)
            theirs = time_domainbed(checkout, images, steps, scratch)
            print(f"  DomainBed: {theirs:.1f} s")
        images = write_mnist(data, scratch / "ours", (SOURCE_SHARDS + 1) * per_domain)
        for precision, least in LEAST_RATIO.items():
            if precision == "bf16" and not cpu_has_bf16():
                print("  orch, bf16: not run, since this CPU has no bf16 instructions")
                continue
            ours = time_ours(images, steps, precision, scratch)
            ratio = f", {theirs / ours:.2f} times as fast (target {least})" if theirs else ""
            print(f"  orch, {precision}: {ours:.1f} s{ratio}")
            met &= theirs is None or theirs / ours >= least
    return met


def seven_targets(data: Path, cut: float) -> bool:
    """One trial of the bundled grid at a small N, where evaluation weighs more than on average."""
    sets = {"N": 400, "epochs": max(round(100 * cut), 1), "M": max(round(200 * cut), 1)}
    command = [ORCH, "try", GRIDS / "rotated-mnist.yaml", "--data", data]
    command += [f"--set={name}={value}" for name, value in sets.items()]
    one, seven = (
        seconds([*command, f"--set=target={list(range(15, 15 * count + 1, 15))}"], data)
        for count in (1, 7)
    )
    print(f"rotated-mnist with {', '.join(f'{name} {value}' for name, value in sets.items())}")
    print(f"  one target: {one:.1f} s")
    print(f"  seven: {seven:.1f} s, {seven / one:.2f} times as long (target {MOST_TARGET_RATIO})")
    return seven / one <= MOST_TARGET_RATIO


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if a ratio that was measured misses its target."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--domainbed", type=Path, help="a checkout that this Python can run")
    parser.add_argument("--data", type=Path, default=os.environ.get("ORCH_DATA", "data"))
    parser.add_argument("--cut", type=float, default=1.0, help="the share of the images to use")
    parser.add_argument("--steps", type=int, default=201)
    parser.add_argument("--only", choices=["domainbed", "targets"])
    args = parser.parse_args(argv)
    if not (args.data / "MNIST/raw").is_dir():
        parser.error(f"{args.data} has no MNIST; run `orch data get rotated_mnist`, or give --data")
    if args.domainbed and not (args.domainbed / "domainbed/scripts/train.py").is_file():
        parser.error(f"{args.domainbed} is not a checkout of DomainBed")
    if not 0.001 <= args.cut <= 1 or args.steps < 5 or args.steps % 2 == 0:
        parser.error("--cut is from 0.001 to 1, and --steps an odd number from 5")

    met = True
    if args.only != "targets":
        met &= beside_domainbed(args.domainbed, args.data, args.cut, args.steps)
    if args.only != "domainbed":
        met &= seven_targets(args.data.resolve(), args.cut)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
