"""A grid file once it is read and checked."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from orchestrator.grid.file.keys.forms import (
    GPU,
    INPUTS,
    ISOLATION,
    SIZE,
    TIME,
    TIME_OR_NONE,
    TRACK,
)
from orchestrator.grid.file.keys.metric_sources import SOURCES, Source
from orchestrator.grid.file.keys.stop_conditions import STOP_IF, StopCondition
from orchestrator.grid.mistakes import Mistake, Place
from orchestrator.grid.values.node import Node
from orchestrator.grid.values.ranges import Range
from orchestrator.grid.values.search_spaces import Space
from orchestrator.keys import key
from orchestrator.trial import KeepModels, Rule

if TYPE_CHECKING:
    # Workers unpickle a grid, and this module would make them import polars.
    from orchestrator.description import AdaptiveSeeds, Derived

PARCELS = ".orch"
"""The folder beside a grid that holds the functions which were given from Python."""


@dataclass(frozen=True)
class Resources:
    """What one trial asks for."""

    cpu: float = key(1, "Cores for each trial.", above=0)
    gpu: float | Literal["auto"] | None = key(
        None,
        "GPUs for each trial, such as 0, 0.5 or 2. `auto` puts more trials on each GPU for as long "
        "as that is faster.",
        GPU,
        shown="1, if there are any",
    )
    memory: int = key(0, "Memory to reserve for each trial, such as `4GB`.", SIZE, shown="None")


@dataclass(frozen=True)
class Execution:
    """The grid keys that say how trials run. Times are in seconds."""

    resources: Resources = key(Resources(), "What one trial asks for.")
    timeout: float | None = key(
        None, "The time limit of each attempt, such as `90s`, `1h30m` or `2d`.", TIME_OR_NONE
    )
    retries: int = key(0, "How many times a failed trial is tried again.", least=0)
    fresh: bool = key(
        False,
        "`fresh` gives each trial a new process.",
        ISOLATION,
        name="isolation",
        shown="`reuse`",
    )
    keep_models: KeepModels = key(
        False,
        "`true` stores what the workload passes to `trial.keep`. With `selected`, `classify` also "
        "keeps the model of each step that a rule selects.",
    )
    checkpoint_every: float = key(
        300,
        "How often a trial is asked to save a checkpoint, and its folder is sent to S3.",
        TIME,
        shown="`5m`",
    )
    grace: float = key(
        9, "How long a stopped trial gets to finish or save a checkpoint.", TIME, shown="`9s`"
    )
    stop_if: tuple[StopCondition, ...] = key(
        (),
        "[Ends a trial early](guides/watching.md#stop-a-trial-early), as in `{loss: nan}`.",
        STOP_IF,
        shown="None",
    )
    workdir: str = key(
        "grid",
        "`trial` runs each trial in [its own folder](guides/scripts.md#the-trials-folder). A path "
        "from the grid's folder runs all trials there.",
    )
    inputs: tuple[str, ...] = key(
        (), "Paths from the grid's folder to link into each trial's folder.", INPUTS
    )
    track: tuple[str, ...] = key(
        (),
        "Files that [results depend on](stale-results.md#track) though orch cannot observe it, as "
        'in `[data/*.mdb, "!notes.yaml"]`. A pattern with `!` leaves files out.',
        TRACK,
    )
    metrics: tuple[Source, ...] = key(
        (), "[Where a script logs its metrics](metrics.md).", SOURCES, shown="None"
    )


@dataclass(frozen=True)
class Setting:
    """What the grid says of one parameter, before the workload's annotation is applied."""

    values: tuple[Node, ...] | Range
    place: Place
    flag: Node | None = None
    """What `--set` gave. Only the annotation can tell whether a list there is an axis."""
    bare: bool = False
    """An axis that is one value without brackets."""
    replaced_depth: int = 0
    """How deep in lists the value was that `--set` replaced, which serves if there is none."""


@dataclass(frozen=True)
class Case:
    """An entry of `cases`, with the outer `params`, `axes` and `search` merged in."""

    settings: dict[str, Setting]
    place: Place
    label: str | None = None
    spaces: dict[str, Space] = field(default_factory=dict)
    draws: int = 1
    limits: str | None = None
    """Its own `resources` and `timeout`, as `Grid.with_limits` takes them."""
    own_limits: tuple[str, ...] = ()
    """Which of the two it gives."""


@dataclass(frozen=True)
class NeededGrid:
    """One entry of `needs`."""

    name: str
    grid: str
    """A path from this grid's folder, or a name in the store."""
    wheres: tuple[str, ...]
    place: Place


@dataclass(frozen=True)
class Grid:
    name: str
    path: Path
    text: str
    sets: tuple[str, ...]
    wheres: tuple[str, ...]
    workload: str | None
    command: tuple[str, ...] | None
    """The arguments, with their placeholders."""
    places: dict[str, Place]
    """Where each top-level key stands."""
    summary: str
    cases: tuple[Case, ...]
    """A grid without the key `cases` has one."""
    needs: tuple[NeededGrid, ...]
    exclude: tuple[Node, ...]
    seeds: range | tuple[int, ...]
    adaptive: AdaptiveSeeds | None
    leave_one_out: bool
    execution: Execution
    select: str | Rule | None
    select_over: tuple[str, ...]
    derived: tuple[Derived, ...]
    labels: dict[str, str]
    views: tuple[dict[str, Node], ...]
    """For each view, its keys as nodes."""
    mistakes: tuple[Mistake, ...]
    """Found while reading, and raised together with those that only the workload shows."""

    @property
    def search(self) -> tuple[Case, ...]:
        """The cases that have search spaces."""
        return tuple(case for case in self.cases if case.spaces)

    @property
    def place(self) -> Place:
        """Where the workload or the command is named."""
        return self.places["command" if self.command else "workload"]

    @property
    def parcel(self) -> Path:
        return parcel_path(self.path)

    @property
    def start_folder(self) -> Path:
        """Where a command's paths start: the grid's folder, or the one that `workdir` names."""
        if self.execution.workdir in ("grid", "trial"):
            return self.path.parent
        return Path(os.path.normpath(self.path.parent / Path(self.execution.workdir).expanduser()))

    @property
    def subfolder(self) -> Path:
        """Where in its folder a trial runs: deep enough that an input `../data` is inside too."""
        depth = max((Path(name).parts.count("..") for name in self.execution.inputs), default=0)
        return Path(*self.path.parent.parts[1:][-depth:]) if depth else Path()

    def with_limits(self, limits: str | None) -> Grid:
        """As the trials of one case run. `limits` is a value of the cells' column of that name."""
        if limits is None:
            return self
        own = json.loads(limits)
        own["resources"] = Resources(**own["resources"])
        return replace(self, execution=replace(self.execution, **own))

    def without_seed_filters(self) -> Grid:
        """With all seeds and draws of its groups, which adaptive seeds are decided on."""
        kept = (w for w in self.wheres if w.partition("=")[0].strip() not in ("seed", "draw"))
        return replace(self, wheres=tuple(kept))


def parcel_path(grid: Path) -> Path:
    """The file that takes a function from a notebook or a running script to the grid's workers."""
    stem = re.sub(r"[^A-Za-z0-9_]", lambda odd: f"_{ord(odd[0]):x}_", grid.stem)
    return grid.parent / PARCELS / f"sent_{stem}.py"
