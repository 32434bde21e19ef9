"""Whether every path on a GPU gives the CPU's weights, and whether failures fall back."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.on_gpu.trials import MNIST, SGD, SYNTHETIC, Place, Stopped, Strict, in_turns, report
from orchestrator.trial import Params, Trial
from workloads.algorithms import ALGORITHMS
from workloads.classify import classify
from workloads.datasets import tensors
from workloads.speed import compiling
from workloads.speed.speedups import VARIABLE
from workloads.training import assembly
from workloads.training.chunks import Chunks

MOST_DEVIATION = 0.05
"""The distance between two runs' weights, as a share of how far training moved them."""

# With SGD and without TF32, since Adam would magnify the rounding of small gradients.
CELL = MNIST | SGD | {"E": 3, "per_domain": 20, "M": 2, "batch": 8, "steps": 8, "augment": "crop"}
CELL |= {"irm_anneal": 4, "irm_lambda": 2.0, "head_only": 0.125}

Row = tuple[str, bool]


class Interrupted(Strict):
    """Stops at a checkpoint after every third step."""

    @property
    def checkpoint_due(self) -> bool:
        return self.position is not None and self.position[0] % 3 == 0

    def save(self, state: object) -> None:
        super().save(state)
        raise Stopped


def trained(
    params: Params, device: str, speedups: str = "", kind: Callable[..., Trial] = Strict
) -> Tensor:
    os.environ[VARIABLE] = speedups
    torch.backends.cudnn.allow_tf32 = False
    trial = kind(gpu=device == "cuda", keeps_model=True)
    while trial.kept() is None:
        try:
            classify(trial, **params)
        except Stopped:
            continue
    return torch.cat([value.flatten() for value in trial.kept()["weights"]["features"].values()])


def _deviations(params: Params, expected: Tensor, found: list[Tensor]) -> Row:
    moved = (expected - trained(params | {"lr": 0.0, "steps": 1}, "cpu")).norm()
    deviations = [float((each - expected).norm() / moved) for each in found]
    good = all(deviation <= MOST_DEVIATION for deviation in deviations)
    return "".join(f"{each:<10.1e}" for each in deviations) + ("ok" if good else "DIFFERS"), good


def _algorithm(algorithm: str, place: Place) -> Iterator[Row | None]:
    params = place.sized(CELL) | {"algorithm": algorithm}
    if algorithm == "mldg":
        # Its inner Adam step is the sign of a gradient, which rounding decides near zero.
        torch.set_default_dtype(torch.float64)
        params["dataset"] = f"{SYNTHETIC}:Mnist64"
    run = partial(trained, params, place.device)
    found = [run("none"), run()]
    trained(params | {"seed": 1, "lr": 0.1}, place.device)
    found += [run(), run("", Interrupted), run("all")]
    row = _deviations(params, trained(params, "cpu"), found)
    yield None
    yield row


def _dropout(place: Place) -> Iterator[Row | None]:
    """Against the GPU's own ordinary steps, since a CPU draws other numbers."""
    params = place.sized(CELL) | {"dropout": 0.5, "model": "wrn-10-2"}
    run = partial(trained, params, place.device)
    expected = run("none")
    row = _deviations(
        params, expected, [run("none"), run(), run(), run("", Interrupted), run("all")]
    )
    yield None
    yield row


def _large_trial(place: Place) -> Iterator[Row | None]:
    """As DomainNet on a small card: from disk, in chunks, and with code for any batch size."""
    params = place.sized(CELL) | {"algorithm": "dann", "dann_steps": 2, "head_only": 0.0}
    params |= {"model": "wrn-10-2", "freeze_bn": True}
    run = partial(trained, params, place.device)
    with (
        patch.multiple(tensors, RESIDENT_BYTES=0, HOST_BYTES=0),
        patch.object(compiling, "FIXED_BATCH_SIZES", 0),
    ):
        found = [run("none"), run(), run(), run("", Interrupted)]
        with patch.object(assembly, "choose_chunks", return_value=Chunks(train=9, evaluate=16)):
            found.append(run("all"))
    row = _deviations(params, trained(params, "cpu"), found)
    yield None
    yield row


def _fallback(place: Place, model: str, speedups: str, environment: Params) -> Iterator[Row | None]:
    trials: list[Trial] = []

    def lenient(**arguments: bool) -> Trial:
        trials.append(Trial(**arguments))
        return trials[-1]

    with tempfile.TemporaryDirectory() as empty:
        os.environ.update({name: value.format(empty) for name, value in environment.items()})
        params = place.sized(CELL) | {"model": model, "dropout": 0.5}
        found = [trained(params, place.device, speedups, lenient) for _ in range(2)]
        text, good = _deviations(params, trained(params, place.device, "none"), found)
    said = [trial.warning for trial in trials if trial.warning]
    yield None
    yield f"{text}, and warned: {said}", good and len(said) == (place.device == "cuda")


def agreement(place: Place, deadline: float) -> bool:
    jobs = {name: partial(_algorithm, name, place) for name in ALGORITHMS}
    jobs["erm with dropout and batch norm"] = partial(_dropout, place)
    jobs["dann from disk"] = partial(_large_trial, place)
    for name in ("reading_model", "waiting_model"):
        jobs[name] = partial(_fallback, place, f"{SYNTHETIC}:{name}", "", {})
    no_compiler = {"CC": "{}/cc", "TORCHINDUCTOR_CACHE_DIR": "{}", "TRITON_CACHE_DIR": "{}"}
    jobs["no compiler"] = partial(_fallback, place, "tinyconv", "all", no_compiler)
    names = ["mixup", "dann from disk", "reading_model"] if place.tiny else list(jobs)
    print(f"Deviation from the CPU, at most {MOST_DEVIATION}; mldg is in float64")
    print(" " * 51 + "".join(f"{n:10}" for n in ("none", "defaults", "reused", "resumed", "all")))
    passed = True
    for index, result in in_turns([jobs[name] for name in names], deadline):
        text, good = (result, False) if isinstance(result, Exception) else result
        passed &= report(names[index], text) and good
    return passed
