"""The workload contract. Standard library only, so that a workload runs wherever Python does."""

from __future__ import annotations

import functools
import hashlib
import importlib
import math
import numbers
import os
import pickle
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Literal, TypeVar

from orchestrator.metric_log.examples import Examples as Examples
from orchestrator.metric_log.log import RENUMBERED, MetricLog
from orchestrator.metric_log.rows import STEP, Row, Values, new_row, values_from
from orchestrator.metric_log.rows import Logged as Logged

_values_from = values_from
"""The name under which stored checkpoints from before `MetricLog` find it."""

Params = dict[str, Any]
KeepModels = bool | Literal["selected"]
F = TypeVar("F", bound=Callable[..., Any])
Check = Callable[..., Sequence[str] | None]

CODE_FOLDER = "ORCH_CODE"
"""The environment variable that names the grid's folder, where `file.py:name` is looked for."""
MOST_PARTS = 1000
"""Of one nested metric, each of which becomes a column."""

UNTESTED = "untested"
"""Log this metric at a step that training evaluated and a kept model cannot. A selection rule that
needs the step then leaves the cell out."""


class ParameterError(ValueError):
    """Raised by a hook to blame one parameter, so that the message carries its line."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(name, message)
        self.name = name
        self.message = message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Metric:
    """What a report cannot tell from a metric's values."""

    better: Literal["lower", "higher"] | None = None
    reads_target: bool = False
    """Choosing a model by this metric peeks at the target."""
    counts_pool: bool = False
    """The number of examples that were tested, which the report prints beside its intervals."""
    needs: str | None = None
    """It is logged only where this parameter is not zero, false, empty or None."""


@dataclass(frozen=True)
class Rule:
    """Selects the step and draw with the best `metric`, or without one the last step."""

    metric: str | None = None
    best: Literal["max", "min"] = "max"
    last_step: bool = False
    """Choose only the draw, by the metric at its last step."""
    extra_runs: bool = False
    """Score a step by the mean of the metric over the cell's leave-one-out runs."""


@dataclass(frozen=True)
class Contract:
    """What a signature cannot say. Every field is an argument of `workload`.

    `resolve` and `leave_one_out` take a cell's parameters as one dict, without the seed. The other
    hooks take by keyword the parameters that their own signature names, and run once for each
    distinct combination of those; one that `resolve` dropped has the workload's default. Any hook
    can also name `data`, the data folder. A hook refuses a cell by raising `ValueError`,
    `ParameterError` or `OSError`, or an `ExceptionGroup` of them.
    """

    name: str | None = None
    version: int | str = 1
    eval_only: Sequence[str] = ()
    """Parameters that do not affect training. Cells that differ only in these share a trial."""
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    """The first is the one that a report shows by default."""
    rules: Mapping[str, Rule] = field(default_factory=dict)
    default_rules: Sequence[str] = ()
    """A cell's default is the first of these whose metric it logged, and otherwise `last`."""
    resolve: Callable[..., Params] | None = None
    """Returns the canonical form of a cell, without the parameters that it ignores."""
    check: Check | Sequence[Check] | None = None
    """Checks parameters against the data, and returns warnings.

    There may be several, so that a slow one need not name all that the others do.
    """
    data_fingerprint: Callable[..., str] | None = None
    """Changes when the data that a cell reads changes, and not when it moves."""
    cost: Callable[..., float] | None = None
    """Proportional to a trial's running time, in any unit."""
    note: Callable[..., str | None] | None = None
    """A few words that a report sets beside the cell, such as "in-distribution"."""
    prerequisites: Callable[..., Mapping[str, Params]] | None = None
    """Trials of this workload that must run first, by name. Their `seed` is 0 unless given."""
    leave_one_out: Callable[..., Sequence[Params]] | None = None
    """The extra cells that the grid key `leave_one_out` adds for a cell, at the same seed."""
    advice: Callable[..., str | None] | None = None
    """A suggestion that `orch plan` prints, such as a faster setting."""

    @property
    def checks(self) -> Sequence[Check]:
        return [self.check] if callable(self.check) else self.check or ()

    @property
    def has_hooks(self) -> bool:
        return bool(self.checks) or any(map(callable, vars(self).values()))


def workload(**fields: Any) -> Callable[[F], F]:
    """Attaches a `Contract` to a function, which stays callable as it was."""
    contract = Contract(**fields)

    def attach(function: F) -> F:
        function.orch_contract = contract  # type: ignore[attr-defined]
        return function

    return attach


def contract_of(function: Callable[..., Any]) -> Contract:
    contract: Contract = getattr(function, "orch_contract", Contract())
    return contract


def stream_seed(seed: int, *purpose: object) -> int:
    """The seed of the random stream for one purpose, such as `stream_seed(seed, "batches")`."""
    digest = hashlib.blake2b(repr((seed, *purpose)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def import_reference(reference: str) -> Any:
    """Imports `module:name`, or `file.py:name` from the grid's folder."""
    module, _, name = reference.rpartition(":")
    if not module.endswith(".py"):
        return getattr(importlib.import_module(module), name)
    file = (Path(os.environ.get(CODE_FOLDER, ".")) / module).resolve()
    if str(file.parent) not in sys.path:
        sys.path.insert(0, str(file.parent))
    imported = importlib.import_module(file.stem)
    found = getattr(imported, "__file__", None) or "a part of Python"
    if Path(found).resolve() != file:
        raise ImportError(
            f'{file} was asked for, but the module "{file.stem}" is {found}; rename one of them, '
            "or correct the path"
        )
    return getattr(imported, name)


class Cell(Mapping[str, Any]):
    """One cell's evaluation-only parameters, as `cell["target"]` or `cell.target`."""

    def __init__(self, index: int, values: Params) -> None:
        self._index = index
        self._values = values

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(name)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(frozenset(self._values))

    def __repr__(self) -> str:
        return f"Cell({self._values})"


class Input:
    """An earlier result that a trial goes on from. A parameter named in `needs` receives one."""

    def __init__(
        self,
        *,
        params: Params | None = None,
        metrics: Mapping[str, float | str] | None = None,
        seed: int = 0,
        dir: Path = Path(),
        model: Any = None,
    ) -> None:
        """Make one yourself to test a later stage's function."""
        self.params = dict(params or {})
        self.metrics = dict(metrics or {})
        """At the step that the earlier grid selects."""
        self.seed = seed
        self._dir = dir
        self._model = model

    @property
    def dir(self) -> Path:
        """This trial's own copy of the earlier trial's folder. What it writes there is lost."""
        return self._dir

    def kept(self) -> Any:
        """What the earlier trial passed to `trial.keep`."""
        return self._model


class Trial:
    """What a workload's `trial` parameter receives.

    This class keeps everything in memory, which serves `orch try` and a workload's own tests. The
    scheduler's subclass puts checkpoints in the store.
    """

    def __init__(
        self,
        cells: Sequence[Params] = ({},),
        *,
        seed: int = 0,
        data: Path = Path("data"),
        gpu: bool = False,
        keeps_model: KeepModels = False,
        kept: bytes | None = None,
        prerequisites: Mapping[str, bytes] | None = None,
    ) -> None:
        self.cells = [Cell(index, values) for index, values in enumerate(cells)]
        self.seed = seed
        self.data = data
        self.device = "cuda" if gpu else "cpu"
        self.keeps_model = keeps_model
        self.metric_log = MetricLog()
        self.point_tables: dict[str, dict[str, list[float | str]]] = {}
        self.model = kept
        self.position: tuple[int, int | None] | None = None
        """The latest step, and the number of steps where `progress` gave it."""
        self.warning: str | None = None
        """For whoever watches the run."""
        self.needs_new_worker = False
        """Set it when the process is no longer fit for other trials. This one still counts."""
        self.after_record: Callable[[int | None], None] | None = None
        """Is told the step of whatever has just been logged."""
        self.inputs = {
            name: Input(model=pickle.loads(model)) for name, model in (prerequisites or {}).items()
        }
        """The earlier results that it goes on from, by name."""
        self._checkpoint: bytes | None = None

    @property
    def values(self) -> Values:
        """What has been logged, by cell, step and name."""
        return self.metric_log.values

    @functools.cached_property
    def dir(self) -> Path:
        """The trial's own folder. Here it is a temporary one; in a submit it lies in the store."""
        folder = Path(tempfile.mkdtemp(prefix="orch-trial-")).resolve()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def log(self, step: int | None = None, cell: Cell | None = None, **metrics: Any) -> None:
        """Records numbers or text. Without `cell` they hold for all of the trial's cells."""
        self.record(metrics, step, cell)

    def record(
        self, metrics: Mapping[str, Any], step: int | None = None, cell: Cell | None = None
    ) -> None:
        """Like `log`, for metrics in a mapping, whose names may be `step` or `cell`."""
        if step is not None and (type(step) is not int or step.bit_length() > 63):
            if step != int(step) or abs(step) >= 2**63:
                raise ValueError(f"step must be a whole number, not {step!r}")
            step = int(step)
        index = None if cell is None else cell._index
        row = new_row((step, flattened(metrics), index, STEP, "", False))
        self.logged(self.metric_log.add(row))

    def logged(self, step: int | None) -> None:
        """Is called with the step of each row that joins the log."""
        if step is not None and (self.position is None or self.position[1] is None):
            self.position = (step, None)
        if self.after_record is not None:
            self.after_record(step)

    def finish_log(self) -> None:
        """Settles the steps of what was logged. orch calls it once the workload has ended."""
        self.metric_log.finish()
        if self.metric_log.renumbered:
            self.warning = self.warning or RENUMBERED

    def points(self, name: str, **columns: Sequence[Any]) -> None:
        """Hands the report a scatter plot: `x`, `y`, and optionally `group`, drawn with hulls."""
        if not {"x", "y"} <= set(columns) or len({len(c) for c in columns.values()}) != 1:
            raise ValueError(f'points "{name}" need the columns x and y, and all of one length')
        self.point_tables[name] = {
            key: [_storable(key, value) for value in column] for key, column in columns.items()
        }

    def progress(self, step: int, steps: int) -> None:
        """Says that `step` of `steps` are done, for time estimates. Cheap enough for every step."""
        self.position = (step, steps)

    @property
    def checkpoint_due(self) -> bool:
        """True when it is time to `save`: by the clock, or because a stop was asked for."""
        return False

    def save(self, state: Any) -> None:
        """Checkpoints `state` and all that was logged. If a stop was asked for, ends the trial."""
        self._checkpoint = pickle.dumps((state, self.metric_log.saved(), self.point_tables))

    def restore(self) -> Any:
        """The state that was last saved, or None. What was logged up to then comes back too."""
        if self._checkpoint is None:
            return None
        state, rows, self.point_tables = pickle.loads(self._checkpoint)
        self.metric_log.restore(map(Row._make, rows))
        return state

    def keep(self, model: Any) -> None:
        """Offers the trained model, which is stored under `keep_models` or for a prerequisite."""
        if self.keeps_model:
            self.model = pickle.dumps(model)

    def kept(self) -> Any:
        """What an earlier run of this training kept, or None. With it, only evaluation is left."""
        return None if self.model is None else pickle.loads(self.model)

    def prerequisite(self, name: str) -> Any:
        """What the prerequisite of that name kept."""
        return self.inputs[name].kept()


def flattened(metrics: Mapping[str, Any]) -> dict[str, float | str]:
    """Numbers and text by dotted name, as in `val.acc` and `class_acc.0`. Raises `TypeError`."""
    flat: dict[str, float | str] = {}
    for name, value in metrics.items():
        if type(value) is float or isinstance(value, Examples):
            flat[str(name)] = value
        elif isinstance(value, numbers.Real):
            flat[str(name)] = float(value)
        elif len(parts := dict(islice(_parts(str(name), value), MOST_PARTS + 1))) <= MOST_PARTS:
            flat |= parts
        else:
            raise TypeError(
                f'cannot store "{name}": it holds over {MOST_PARTS:,} values. Log a curve step '
                "by step, and save an array in the trial's folder"
            )
    return flat


def _parts(name: str, value: Any) -> Iterator[tuple[str, float | str]]:
    if isinstance(value, Examples):
        yield name, value
    elif _spells_examples(value):
        try:
            yield name, Examples(value["examples"])
        except TypeError as error:
            raise TypeError(f'cannot store "{name}": {error}') from None
    elif isinstance(value, Mapping | list | tuple) or math.prod(getattr(value, "shape", ())) != 1:
        for key, item in value.items() if hasattr(value, "items") else enumerate(value):
            yield from _parts(f"{name}.{key}", item)
    elif value is not None:
        yield name, _storable(name, value)


def _spells_examples(value: Any) -> bool:
    """Whether it is `{"examples": [1, 0, 1]}`, which is how JSON gives `Examples`."""
    if not isinstance(value, Mapping) or list(value) != ["examples"]:
        return False
    items = value["examples"]
    if isinstance(items, list | tuple):
        # Samples of generated text go by that name too.
        return not items or not all(isinstance(item, str) for item in items)
    return bool(getattr(items, "shape", ()))


def _storable(name: str, value: Any) -> float | str:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, numbers.Real):
        return float(value)
    shape = getattr(value, "shape", None)
    if shape is not None and all(size == 1 for size in shape):
        return _storable(name, value.item())
    what = type(value).__name__ + ("" if shape is None else f" of shape {tuple(shape)}")
    raise TypeError(f'cannot store "{name}": it is a {what}, and a metric is a number or text')
