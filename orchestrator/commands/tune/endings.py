"""How each candidate ended, as a search's store has it."""

from __future__ import annotations

import io
import math
import pickle
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import polars as pl

from orchestrator.commands.tune.rungs import Curve, Scores, score
from orchestrator.description import Description
from orchestrator.errors import OrchError
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.scheduler.messages import TrialSpec
from orchestrator.store.artifacts.checkpoints import list_states, read_state
from orchestrator.store.artifacts.reusable import ReusableStates
from orchestrator.store.files import Files
from orchestrator.store.reading.queries import read_results
from orchestrator.store.staleness.freshness import Freshness
from orchestrator.trial import Rule

_PICKLED = "ended"


class NoCurve(OrchError):
    """A whole run did not log the metric at any step."""


@dataclass(frozen=True)
class CandidateEnding:
    curve: Curve = field(default_factory=dict)
    stopped_at: int | None = None
    """The step at which ASHA or `stop_if` ended it."""
    failure: str | None = None
    cancelled: bool = False
    scores: Scores = field(default_factory=dict)
    """Only a pickled ending has them, in place of a stopped candidate's curve."""

    @property
    def has_result(self) -> bool:
        return not (self.failure or self.cancelled)

    @property
    def step(self) -> int:
        return max(self.curve, default=0) if self.stopped_at is None else self.stopped_at

    def final_score(self, rule: Rule) -> float:
        """NaN unless it ran to the end, and ended on a number."""
        return score(self.curve, rule) if self.stopped_at is None else math.nan

    def describe(self, rule: Rule) -> str:
        if self.cancelled:
            return "cancelled"
        if self.failure:
            return f"failed: {self.failure}"
        if self.stopped_at is not None:
            return f"stopped at step {self.step:,}"
        return f"{rule.metric} {self.final_score(rule):.6g}"


def read_endings(
    files: Files, grid: Description, cells: pl.DataFrame, metric: str
) -> dict[str, CandidateEnding]:
    """Those of the trials of these cells, which are done. A metric is averaged over their cells."""
    results = read_results(files, grid, cells, for_means=False)
    sized = results.cells.select("cell", "trial", size=pl.len().over("trial"))
    stepped = results.metrics.drop_nulls(["step", "value"]).join(sized, on="cell")
    last_steps = dict(stepped.group_by("trial").agg(pl.col("step").max()).iter_rows())
    means = (
        stepped.filter(pl.col("name") == metric)
        .filter(pl.len().over("trial", "step") == pl.col("size"))
        .group_by("trial", "step")
        .agg(pl.col("value").mean())
    )
    curves: dict[str, Curve] = {trial: {} for trial in sized["trial"]}
    for trial, step, value in means.iter_rows():
        curves[trial][step] = value
    stopped = set(results.cells.drop_nulls("stopped_early")["trial"])
    for trial, curve in curves.items():
        if not curve and trial not in stopped:
            logged = stepped.filter(trial=trial)["name"].unique(maintain_order=True)
            raise NoCurve(_why_no_curve(grid.workload.name, metric, logged.to_list()))
    return {
        trial: CandidateEnding(curve, last_steps.get(trial, 0) if trial in stopped else None)
        for trial, curve in curves.items()
    }


def _why_no_curve(workload: str, metric: str, logged: list[str]) -> str:
    if not logged:
        return (
            f"{workload} logged no steps, so nothing can be stopped early. Call "
            f"trial.log(step=..., {metric}=...) as it trains, or in a command add "
            '"step" to each line of ORCH_METRICS. `orch submit` searches without steps.'
        )
    return (
        f'{workload} never logged "{metric}" as a number at a step'
        f"{did_you_mean(metric, logged)} It logged {', '.join(logged)}."
    )


def pickled_endings(
    files: Files, grid: Description, specs: Iterable[TrialSpec]
) -> dict[str, CandidateEnding]:
    """Those that an earlier release stored as pickles, under the code and data of now."""
    states, reusable = list_states(files, _PICKLED), ReusableStates(Freshness(files, grid))
    endings = {}
    for spec in specs if states else ():
        usable = reusable.newest_usable(states.get(spec.trial, []), spec.stamps)
        content = read_state(files, usable.state) if usable else None
        if content:
            saved = _AttributeReader(io.BytesIO(content)).load()
            endings[spec.trial] = CandidateEnding(
                saved.curve, saved.stopped_at, scores=saved.scores
            )
    return endings


class _Attributes:
    def __new__(cls, *_: object) -> Self:
        return super().__new__(cls)


class _AttributeReader(pickle.Unpickler):
    """Reads objects as bare attributes, so that their classes need not exist any longer."""

    def find_class(self, module: str, name: str) -> Any:
        return _Attributes
