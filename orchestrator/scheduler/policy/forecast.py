"""How long trials will take, from those that have been timed.

A trial's time is its cost hint, times a factor for each of its parameter values. A setting that has
been timed under any seed takes its own mean instead.
"""

from __future__ import annotations

import heapq
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from orchestrator.description import PARAM

SHRINKAGE = 0.2
"""A value's factor is pulled towards 1 as if by this many timings that showed no effect."""
ROUNDS = 8
MOST_TIMINGS = 5000
SETTLING_SECONDS = 5
"""A trial's pace says little until it has run this long."""
MOST_DOUBT = 1.5
"""There is no estimate if overdue trials, by taking as long again, would stretch it this much."""
MOST_SIMULATED = 1000


def predict_seconds(trials: pl.DataFrame, timed: pl.DataFrame) -> pl.Series:
    """`timed` has the trials' `cost` and parameter columns, and `seconds`. It is not empty."""
    traits = [column for column in trials.columns if column.startswith(PARAM)]
    timed = timed.tail(MOST_TIMINGS).with_columns(pl.col("seconds", "cost").clip(1e-6))
    residual = np.log((timed["seconds"] / timed["cost"]).to_numpy())
    residual = residual - residual.mean()
    values = {trait: timed[trait].cast(pl.String).fill_null("") for trait in traits}
    levels = {t: np.unique(values[t].to_numpy(), return_inverse=True) for t in traits}
    effects = {trait: np.zeros(len(names)) for trait, (names, _) in levels.items()}
    for _ in range(ROUNDS):
        for trait, (_, index) in levels.items():
            residual += effects[trait][index]
            effects[trait] = np.bincount(index, residual) / (np.bincount(index) + SHRINKAGE)
            residual -= effects[trait][index]

    def unscaled(rows: pl.DataFrame) -> pl.Series:
        total = sum(_effect(rows[t], list(levels[t][0]), effects[t]) for t in traits)
        return rows["cost"] * np.exp(total)

    modelled = unscaled(trials) * float(timed["seconds"].sum()) / float(unscaled(timed).sum())
    if not traits:
        return modelled.alias("seconds")
    means = timed.group_by(traits).agg(pl.col("seconds").mean())
    own = trials.select(traits).join(
        means, on=traits, how="left", nulls_equal=True, maintain_order="left"
    )
    return own["seconds"].fill_null(modelled)


def _effect(column: pl.Series, names: list[str], effects: np.ndarray) -> np.ndarray:
    """Each row's effect. A number that was never timed takes its neighbours'."""
    text = column.cast(pl.String).fill_null("")
    effect = text.replace_strict(names, effects, default=None, return_dtype=pl.Float64)
    known = pl.DataFrame({"x": pl.Series(names).cast(pl.Float64, strict=False), "y": effects})
    known = known.filter(pl.col("x") > 0, pl.col("x").is_finite()).sort("x")
    if effect.has_nulls() and known.height:
        x = text.cast(pl.Float64, strict=False).log().to_numpy()
        between = np.interp(x, known["x"].log().to_numpy(), known["y"].to_numpy())
        effect = effect.fill_null(pl.Series(between).fill_nan(None))
    return effect.fill_null(0.0).to_numpy()


def lengths_by_pace(running: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """The whole lengths of running trials that have a pace, from their entries in `claims.Run`.

    The time before the first step is left out: a worker's first trial spends it on imports and
    data, which the later ones find loaded.
    """
    return {
        entry["trial"]: entry["seconds_left"] * entry["steps"] / (entry["steps"] - entry["step"])
        for entry in running
        if entry["seconds_left"] and entry["seconds"] >= SETTLING_SECONDS
        if entry["step"] < entry["steps"]
    }


def time_left(
    to_run: pl.DataFrame, timed: pl.DataFrame, running: Sequence[Mapping[str, Any]], workers: int
) -> float | None:
    """Seconds until `to_run`, which includes the running trials, has ended. None if unknown."""
    paced = lengths_by_pace(running)
    spent = {entry["trial"]: entry["seconds"] for entry in running}
    paced_left = [entry["seconds_left"] for entry in running if entry["trial"] in paced]
    unpaced = to_run.filter(~pl.col("trial").is_in(list(paced)))

    def lengths(assumed: Mapping[str, float]) -> pl.DataFrame:
        known = pl.concat([timed, to_run.join(_timings({**paced, **assumed}), on="trial")])
        trial = pl.col("trial")
        return unpaced.select(
            "trial",
            seconds=trial.replace_strict(assumed, default=predict_seconds(unpaced, known)),
            spent=trial.replace_strict(spent, default=None, return_dtype=pl.Float64),
        )

    def end_of(trials: pl.DataFrame) -> float:
        left = (trials["seconds"] - trials["spent"]).drop_nulls().clip(0)
        waiting = trials.filter(pl.col("spent").is_null())["seconds"]
        return _last_end([*paced_left, *left], waiting, workers)

    if timed.is_empty() and to_run.height == unpaced.height:
        return None
    expected = lengths({})
    overdue = expected.filter(pl.col("spent") > pl.col("seconds"))["trial"]
    if overdue.is_empty():
        return end_of(expected)
    # Of an overdue trial and those like it, only a lower bound is known.
    soonest = end_of(lengths({trial: spent[trial] for trial in overdue}))
    later = end_of(lengths({trial: 2 * spent[trial] for trial in overdue}))
    return soonest if later <= MOST_DOUBT * soonest else None


def _last_end(running: list[float], waiting: pl.Series, workers: int) -> float:
    """When the last trial ends, if each worker takes the longest one as it comes free."""
    free_at = sorted([*running, *[0.0] * (max(1, workers) - len(running))])
    longest = waiting.top_k(MOST_SIMULATED).sort(descending=True)
    for seconds in longest:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(*free_at, (sum(running) + float(waiting.sum())) / len(free_at))


class Forecast:
    """The time left in a run, worked out anew as trials finish or overrun."""

    def __init__(self, to_run: pl.DataFrame, timed: pl.DataFrame) -> None:
        self._to_run = to_run.drop("seconds")
        self._timed = timed.select(*self._to_run.columns, "seconds")
        self._new: dict[str, float | None] = {}
        self._cold: dict[str, float] = {}
        self._timed_cold = self._timed.clear()
        self._ends_at: float | None = None
        self._refit_at = 0.0

    def finished(self, trial: str, seconds: float | None, *, cold: bool = False) -> None:
        """`seconds` is None for a trial that failed or ran only in part.

        A `cold` one includes a worker's warm-up, and serves until its setting has a better timing.
        """
        self._new[trial] = None if cold else seconds
        if cold and seconds is not None:
            self._cold[trial] = seconds

    def seconds_left(self, workers: int, running: Sequence[Mapping[str, Any]]) -> float | None:
        """`running` is as in `claims.Run`."""
        now = time.monotonic()
        if now >= self._refit_at:
            self._take_timings()
            left = time_left(self._to_run, self._best_timings(), running, workers)
            self._ends_at = None if left is None else now + left
            # Refitting takes the driver's attention, so it gets a hundredth of the time.
            pause = 100 * (time.monotonic() - now)
            # With few trials, a slow refit says only that the machine is busy.
            self._refit_at = now + (
                min(pause, 2) if self._to_run.height < MOST_SIMULATED else pause
            )
        if self._ends_at is None or self._ends_at <= now:
            return None
        return self._ends_at - now

    def _take_timings(self) -> None:
        new, self._new = _timings(self._new), {}
        timed = self._to_run.join(new.drop_nulls(), on="trial")
        self._timed = pl.concat([self._timed, timed]).tail(MOST_TIMINGS)
        cold, self._cold = self._to_run.join(_timings(self._cold), on="trial"), {}
        self._timed_cold = pl.concat([self._timed_cold, cold]).tail(MOST_TIMINGS)
        self._to_run = self._to_run.join(new, on="trial", how="anti")

    def _best_timings(self) -> pl.DataFrame:
        setting = ["cost", *(name for name in self._timed.columns if name.startswith(PARAM))]
        cold = self._timed_cold.join(self._timed, on=setting, how="anti", nulls_equal=True)
        return pl.concat([cold, self._timed])


def _timings(seconds: Mapping[str, float | None]) -> pl.DataFrame:
    columns = {"trial": list(seconds), "seconds": list(seconds.values())}
    return pl.DataFrame(columns, schema={"trial": pl.String, "seconds": pl.Float64})
