"""Checks each algorithm on a GPU against the CPU, then measures trials an hour.

    PYTHONPATH=. python benchmarks/gpu.py
    PYTHONPATH=. python benchmarks/gpu.py --device cpu --tiny     # only shows that this file runs

It needs torch with NumPy and Pillow, no Ray and no data, and stops measuring after 7.5 minutes.
The two trials of the domain-count study are shortened on both sides, as their names say.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchmarks import plain_loop
from orchestrator.trial import Params, Trial
from workloads.algorithms import ALGORITHMS
from workloads.classify import classify
from workloads.training.parameters import resolve
from workloads.training.speedups import VARIABLE

BUDGET_SECONDS = 450
WINDOW_SECONDS = 6
WARM_UP_STEPS = 5
PACKED = 4
MOST_DEVIATION = 0.05
"""The distance between the two devices' weights, as a share of how far training moved them."""
UNCOMPILED = "channels_last,fused,autotune,graphs"

SYNTHETIC = Path(__file__).resolve().with_name("synthetic.py")
ADAM = {"optimizer": "adam", "lr": 1e-3, "weight_decay": 0.0, "schedule": "constant"}
SGD = {"optimizer": "sgd", "lr": 0.01, "weight_decay": 1e-5, "schedule": "cosine"}
SHARED = {"batch": 64, "augment": "none"}
CIFAR = {"dataset": f"{SYNTHETIC}:Cifar", "sources": [0, 60], "target": 135, "M": 400, "N": 1600}
MNIST = {"dataset": f"{SYNTHETIC}:Mnist", "split": "domainbed", "target": 0.5, "eval_every": 100}
MNIST_CNN = SHARED | MNIST | ADAM | {"model": "mnist-cnn"}
TINY = {"N": None, "per_domain": 5, "M": 2, "batch": 2, "steps": 2, "size": 8, "E": 2}


class Protocol(NamedTuple):
    name: str
    params: Params
    target: float
    """How many times the plain loop's rate we aim for on an H100."""
    packs: bool = True


PROTOCOLS = [
    Protocol("wrn-10-2 on CIFAR", SHARED | CIFAR | SGD | {"model": "wrn-10-2", "steps": 1300}, 10),
    Protocol("mnist-cnn, E = 2, 1,000 steps", MNIST_CNN | {"E": 2, "steps": 1000}, 10),
    Protocol("mnist-cnn, E = 192, 50 steps", MNIST_CNN | {"E": 192, "steps": 50}, 3, packs=False),
]


class Variant(NamedTuple):
    name: str
    speedups: str | None
    """None is the plain loop."""
    precision: str = "fp32"
    workers: int = 1


# Compiling comes last, as it is the likeliest to use up the time.
VARIANTS = [
    Variant("plain DataLoader loop", None),
    Variant("defaults", ""),
    Variant("bf16, all but compile", UNCOMPILED, "bf16"),
    Variant(f"the same, {PACKED} packed", UNCOMPILED, "bf16", PACKED),
    Variant("bf16, all", "all", "bf16"),
]


def trained(params: Params, device: str) -> Tensor:
    trial = Trial(gpu=device == "cuda", keeps_model=True)
    classify(trial, **params)
    return torch.cat([value.flatten() for value in trial.kept()["weights"]["features"].values()])


def agrees(device: str, tiny: bool) -> bool:
    """With SGD and without TF32, since Adam would magnify the rounding of small gradients."""
    params = MNIST_CNN | SGD | {"E": 3, "per_domain": 20, "M": 2, "batch": 8, "steps": 8}
    params |= {"augment": "crop", "irm_anneal": 4, "irm_lambda": 2.0, "head_only": 0.125}
    params |= {"size": 8, "steps": 2} if tiny else {}
    start, passed = trained(params | {"lr": 0.0, "steps": 1}, "cpu"), True
    print(f"Deviation from the CPU (at most {MOST_DEVIATION}): defaults, all but compile")
    for algorithm in ALGORITHMS:
        # A t-SNE of fewer than four points is not drawn, which spares scikit-learn.
        cell = (
            params | {"algorithm": algorithm} | ({"per_domain": 2} if "select" in algorithm else {})
        )
        expected, deviations = trained(cell, "cpu"), []
        for speedups in ("", UNCOMPILED):
            os.environ[VARIABLE] = speedups
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                gap = trained(cell, device) - expected
            deviations.append(float(gap.norm() / (expected - start).norm()))
        good = all(deviation <= MOST_DEVIATION for deviation in deviations)
        figures = "  ".join(f"{deviation:.1e}" for deviation in deviations)
        print(f"  {algorithm:14} {figures}  {'ok' if good else 'DIFFERS'}", flush=True)
        passed &= good
    return passed


def _join(barrier: Barrier) -> None:
    global _barrier
    _barrier = barrier
    torch.set_num_threads(1)


def _work(params: Params, variant: Variant, device: str, window: float) -> tuple[int, float]:
    """Warms up as a long-lived worker would have, then counts whole trials and their seconds."""
    trial: Callable[[int], object]
    if variant.speedups is None:
        trial = plain_loop.prepare(resolve(params), device)
    else:
        os.environ[VARIABLE] = variant.speedups
        params = params | {"precision": variant.precision}

        def trial(steps: int) -> object:
            return trained(params | {"steps": steps}, device)

    trial(min(WARM_UP_STEPS, params["steps"]))
    _barrier.wait()
    start, trials = time.perf_counter(), 0
    while not trials or time.perf_counter() - start < window:
        trial(params["steps"])
        trials += 1
    return trials, time.perf_counter() - start


def in_workers(work: Callable[[], Any], count: int, deadline: float) -> list[Any]:
    """Fresh processes, so that a failed capture or a slow compilation ends only itself."""
    if time.monotonic() >= deadline:
        raise multiprocessing.TimeoutError
    context = multiprocessing.get_context("spawn")
    with context.Pool(count, _join, [context.Barrier(count)]) as pool:
        results = [pool.apply_async(work) for _ in range(count)]
        return [result.get(max(deadline - time.monotonic(), 0)) for result in results]


def measure(
    protocols: Sequence[Protocol],
    variants: Sequence[Variant],
    device: str,
    window: float,
    deadline: float,
) -> bool:
    plain: dict[str, float] = {}
    ran = True
    print("Trials an hour")
    for variant in variants:
        for protocol in protocols:
            if variant.workers > 1 and not protocol.packs:
                continue
            work = partial(_work, protocol.params, variant, device, window)
            try:
                trials, seconds = zip(*in_workers(work, variant.workers, deadline), strict=True)
            except multiprocessing.TimeoutError:
                outcome = "not measured: out of time"
            except Exception as error:
                outcome, ran = f"FAILED: {type(error).__name__}: {error}", False
            else:
                rate = 3600 * sum(trials) / max(seconds)
                outcome = f"{rate:9,.0f}"
                if variant.speedups is None:
                    plain[protocol.name] = rate
                elif protocol.name in plain:
                    outcome += f"  {rate / plain[protocol.name]:5.1f}× (target {protocol.target})"
            print(f"  {protocol.name:30} {variant.name:22} {outcome}", flush=True)
    return ran


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 1 if an algorithm differs from its CPU result, or a variant fails."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="a few steps, whose rates mean nothing")
    args = parser.parse_args(argv)
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU; `--device cpu --tiny` runs without one")
    deadline = time.monotonic() + BUDGET_SECONDS
    print(
        torch.cuda.get_device_name() if args.device == "cuda" else "CPU", "torch", torch.__version__
    )

    protocols, variants, window = PROTOCOLS, VARIANTS, WINDOW_SECONDS
    if args.tiny:
        protocols = [Protocol("tiny", MNIST_CNN | TINY, 1)]
        variants, window = [VARIANTS[0], Variant("2 packed", UNCOMPILED, "bf16", 2)], 0
    try:
        [agreed] = in_workers(partial(agrees, args.device, args.tiny), 1, deadline)
    except Exception as error:
        agreed = False
        print(f"  FAILED: {type(error).__name__}: {error}")
    return 0 if measure(protocols, variants, args.device, window, deadline) and agreed else 1


if __name__ == "__main__":
    sys.exit(main())
