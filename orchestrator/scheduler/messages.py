"""What the driver and its workers say to each other."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from orchestrator.dependencies.inputs import id_entry
from orchestrator.dependencies.record import Dependencies
from orchestrator.store.artifacts.checkpoints import State
from orchestrator.store.staleness.workload_notes import Stamp
from orchestrator.trial import KeepModels, Logged, Params, Trial

NODE_ENDING = "ORCH_NODE_ENDING"
"""The variable that names a file which a Slurm job creates at SIGTERM, for its workers to see.

Slurm's own signal misses them where it tracks processes without control groups. Passing the signal
on would, at other sites, interrupt a workload's own handler with a second one.
"""

Judge = Callable[[Trial, int], str | None]
"""Decides whether a trial goes on. The worker calls it whenever the trial has logged at a step,
and the trial waits for the answer: None to go on, or why it ends there, as with `stop_if`."""


class CellSpec(NamedTuple):
    """One cell of a trial, with the fingerprints that its result will carry."""

    id: str
    params: str
    """A JSON object."""
    code: str
    data: str | None


def params_of(cells: Sequence[CellSpec], inputs: Iterable[str] = ()) -> list[Params]:
    """The workload's own parameters, without the entries that name these inputs for the id."""
    params = [json.loads(cell.params) for cell in cells]
    for name in inputs:
        for each in params:
            each.pop(id_entry(name), None)
    return params


class InputSpec(NamedTuple):
    """An earlier result that a trial goes on from: a prerequisite's, or an earlier stage's.

    Its model and folder are named and not sent, so that neither passes through the driver.
    """

    model: State | None
    folder: str | None = None
    grid: str = ""
    """The earlier stage."""
    seed: int = 0
    params: Params | None = None
    metrics: dict[str, float | str] | None = None
    made_from: Dependencies | None = None
    """What a prerequisite read, on which the trial's result then depends too."""


@dataclass(slots=True)
class TrialSpec:
    """A trial that has to run: the missing cells of one training."""

    trial: str
    seed: int = 0
    cells: list[CellSpec] = field(default_factory=list)
    traits: tuple[str, ...] = ()
    """`name=value` for each training parameter that varies in the grid."""
    cost: float = 1.0
    is_prerequisite: bool = False
    stamps: tuple[Stamp, ...] = ()
    """Those of all the training's cells in the grid, done ones too."""
    attempts: int = 0
    retrain: bool = False
    """A rerun of it was cancelled, so the model that it kept before must not be used."""
    judge: Judge | None = None
    inputs: dict[str, InputSpec] = field(default_factory=dict)
    """What it gets from prerequisites or earlier stages, by name."""

    @property
    def label(self) -> str:
        return " ".join([*self.traits, f"seed={self.seed}"])


class Assignment(NamedTuple):
    """One attempt at a trial."""

    seed: int
    cells: list[CellSpec]
    checkpoint: State
    """Where this attempt saves."""
    restore: State | None
    keeps_model: KeepModels
    kept: State | None
    inputs: dict[str, InputSpec]
    folder: State | None = None
    """The folder that an earlier attempt left."""
    judge: Judge | None = None
    earlier: Dependencies | None = None
    """What the checkpoint, folder and models that it goes on from were made from."""


class Observed(NamedTuple):
    """What a finished attempt read and imported."""

    record: Dependencies
    texts: dict[str, bytes]
    """Those of its files' texts that this worker has not sent before, by `Read.source`."""
    packages: str
    """A JSON object of versions."""
    warning: str | None = None


class Stopped(BaseException):
    """Ends a trial early. Not an `Exception`, so that a workload's own handlers let it pass."""


class Stop(threading.Event):
    """Asks a trial to checkpoint and end."""

    signalled = False
    """What a signal handler sets, since `set` could wait for a lock that its own thread holds."""

    def is_set(self) -> bool:
        return self.signalled or super().is_set()

    def wait(self, timeout: float | None = None) -> bool:
        return self.signalled or super().wait(timeout) or self.signalled


class Ready(NamedTuple):
    """A lane's trials that can start, in order. They are read lazily."""

    specs: Iterable[TrialSpec]
    total: int


class Ending(StrEnum):
    """How an attempt ended."""

    DONE = "done"
    ERROR = "raised"
    CRASH = "crashed"
    TIMEOUT = "timed out"
    HOST_MEMORY = "out of memory"
    GPU_MEMORY = "out of GPU memory"
    LOST = "node lost"
    STOPPED = "stopped"
    BLOCKED = "blocked"
    """It never began, since a result that it needs is lacking."""


@dataclass(slots=True)
class Outcome:
    """How an attempt ended, and all that it produced."""

    ending: Ending
    seconds: float = 0.0
    cause: str = ""
    """One line."""
    site: str = ""
    """Equal for failures of one kind, whatever values their messages hold."""
    traceback: str = ""
    output: str = ""
    values: dict[Logged, float | str] = field(default_factory=dict)
    points: str | None = None
    model: State | None = None
    """Where the trial's kept model is, be it new or the assignment's."""
    saved: bool = False
    """The attempt wrote a checkpoint, or a file in its folder."""
    folder: State | None = None
    observed: Observed | None = None
    notes: tuple[str, ...] = ()
    """The names of the notes that it left beside its checkpoint and folder."""
    uses_checkpoints: bool = False
    signalled: bool = False
    """Its worker got SIGTERM."""
    warning: str | None = None
    stopped_early: str | None = None
    """Why `stop_if` or its judge ended it. It is done all the same."""
    worker_spent: bool = False
    """Its process must run no other trial."""
    peak_memory: int = 0
    peak_gpu_memory: int = 0

    def __reduce__(self) -> tuple[type[Outcome], tuple[object, ...]]:
        # Field by field and by name, pickling would take as long as a very short trial.
        return Outcome, _outcome_fields(self)

    @classmethod
    def of(cls, ending: Ending, cause: str, traceback: str = "") -> Outcome:
        return cls(ending, cause=cause, site=cause, traceback=traceback)

    @classmethod
    def timed_out(cls, seconds: float, traceback: str = "") -> Outcome:
        return cls.of(Ending.TIMEOUT, f"timed out after {seconds:g} s", traceback)


_outcome_fields = attrgetter(*(each.name for each in fields(Outcome)))


@dataclass(frozen=True)
class WorkerInfo:
    """What a worker says once it has started."""

    node: str
    host: str
    device: str = "cpu"
    gpu_memory: int = 0
    problem: str | None = None
    """Why no trial can run on this node."""
    gpu_problem: str | None = None
    """Why torch cannot use the GPU that it was given."""
    reaches_store: bool = True
    node_is_ending: bool = False
    """Its Slurm job has been warned of its end, so a trial would be stopped at once."""


class TrialProgress(NamedTuple):
    """What a busy worker writes down several times a second."""

    attempt: int = 0
    step: int | None = None
    steps: int | None = None
    seconds_left: float | None = None
    warning: str | None = None
    stopping: bool = False
    returned: bool = False
    """The workload has returned, and only its results are still to be sent."""
    uses_checkpoints: bool = False


class Cursor(NamedTuple):
    """How many bytes of an attempt's metrics and output have been read."""

    attempt: int = 0
    metrics: int = 0
    output: int = 0


MetricEntry = tuple[int | None, int | None, str, float | str]
"""The fields of a `Logged` key, and the value."""


class News(NamedTuple):
    """What a node's agent has found of a running attempt since it was last asked."""

    cursor: Cursor
    progress: TrialProgress
    metrics: list[MetricEntry]
    replaces: bool
    """Rows were withdrawn, so these metrics stand in place of all earlier ones."""
    output: bytes
