"""The trials that the GPU benchmarks run, and the processes that they run in."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch

from orchestrator.trial import Params, Trial
from workloads.classify import classify
from workloads.speed.speedups import VARIABLE

PART_SECONDS = 230
SYNTHETIC = Path(__file__).resolve().with_name("synthetic.py")

ADAM = {"optimizer": "adam", "lr": 1e-3, "weight_decay": 0.0, "schedule": "constant"}
SGD = {"optimizer": "sgd", "lr": 0.01, "weight_decay": 1e-5, "schedule": "cosine"}
CIFAR = {"dataset": f"{SYNTHETIC}:Cifar", "sources": [0, 60], "target": 135, "M": 400, "N": 1600}
CIFAR |= SGD | {"model": "wrn-10-2", "batch": 64, "augment": "none", "steps": 1300}
MNIST = {"dataset": f"{SYNTHETIC}:Mnist", "split": "domainbed", "target": 0.5, "eval_every": 100}
MNIST |= ADAM | {"model": "mnist-cnn", "batch": 64, "augment": "none"}
PACS = {"dataset": f"{SYNTHETIC}:Pacs", "sources": ["art_painting", "cartoon"], "target": "photo"}
PACS |= SGD | {"model": "wrn-16-4", "batch": 8, "augment": "none", "normalize": [0.5, 0.25]}
PACS |= {"M": 25, "N": 256, "steps": 1600}
"""A trial of `grids/pacs.yaml`."""


class Place(NamedTuple):
    device: str
    tiny: bool
    """Shrinks every trial to a few small steps, whose rates mean nothing."""

    def sized(self, params: Params) -> Params:
        if not self.tiny:
            return params
        few = {"N": None, "per_domain": 5, "M": 2, "batch": 2, "steps": 4, "size": 12}
        return params | few | ({"E": 2} if "E" in params else {})

    def wait(self) -> float:
        """The time, once the device has done all that it was given."""
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()


class Stopped(Exception):
    pass


class Strict(Trial):
    """Fails at a fallback, which would otherwise pass for the fast path."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "warning" and value:
            raise RuntimeError(value)
        super().__setattr__(name, value)


class Watched(Strict):
    """Calls `watch` with the number of each finished step."""

    def __init__(self, device: str, watch: Callable[[int], object] = lambda _: None) -> None:
        super().__init__(gpu=device == "cuda", keeps_model=True)
        self._watch = watch

    def progress(self, step: int, steps: int) -> None:
        self._watch(step)


def begin_long_trial(params: Params, device: str, steps: int = 2) -> None:
    """Leaves the process as a worker is that has hours of this shape of trial to do."""

    def stop(step: int) -> None:
        if step == steps:
            raise Stopped

    with contextlib.suppress(Stopped):
        classify(Watched(device, stop), **params | {"steps": 10**7})


Job = Callable[[], Iterator[Any]]
"""A generator, which gets ready up to its first `yield` and then yields its results."""


def in_turns(jobs: Sequence[Job], deadline: float) -> Iterator[tuple[int, Any]]:
    """Each job's results, or its error. Jobs get ready side by side, and then run alone.

    Each has a process, so that a failure or a slow compilation ends only itself.
    """
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "2"
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in jobs]
    processes = [
        context.Process(target=_serve, args=(job, theirs))
        for job, (_, theirs) in zip(jobs, pipes, strict=True)
    ]

    def answer(pipe: Connection) -> Any:
        if not pipe.poll(max(deadline - time.monotonic(), 0)):
            return TimeoutError("out of time")
        try:
            return pipe.recv()
        except EOFError:
            return RuntimeError("the process died")

    try:
        for process, (_, theirs) in zip(processes, pipes, strict=True):
            process.start()
            theirs.close()
        for index, result in enumerate([answer(ours) for ours, _ in pipes]):
            while not isinstance(result, Exception):
                pipes[index][0].send(None)
                result = answer(pipes[index][0])
                if not isinstance(result, Exception):
                    yield index, result
            if not isinstance(result, StopIteration):
                yield index, result
            processes[index].kill()
    finally:
        for process in processes:
            process.kill()


def _serve(job: Job, pipe: Connection) -> None:
    torch.set_num_threads(1)
    os.environ.pop(VARIABLE, None)
    try:
        for result in job():
            torch.cuda.empty_cache()
            pipe.send(result)
            pipe.recv()
        pipe.send(StopIteration())
    except Exception as error:
        pipe.send(RuntimeError(f"{type(error).__name__}: {error}"))
        raise


def report(name: str, result: Any) -> bool:
    """Prints a line, and returns whether it is a result."""
    failed = isinstance(result, Exception)
    print(f"  {name:48} {'FAILED: ' * failed}{result}", flush=True)
    return not failed
