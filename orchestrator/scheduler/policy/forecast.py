"""How long trials will take, from those that have been timed.

A trial's time is its cost hint, times a factor for each of its parameter values. A setting that has
been timed under any seed takes its own mean instead.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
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
        if entry["seconds"] >= SETTLING_SECONDS and entry["step"] < entry["steps"]
    }


class Forecast:
    """The time left in a run, refitted as trials finish."""

    def __init__(self, to_run: pl.DataFrame, timed: pl.DataFrame) -> None:
        self._to_run = to_run.drop("seconds")
        self._timed = timed.select(*self._to_run.columns, "seconds")
        self._new: dict[str, float | None] = {}
        self._work_left: float | None = None
        self._refit_at = 0.0

    def finished(self, trial: str, seconds: float | None) -> None:
        """`seconds` is None for a trial that failed, or whose time is not typical."""
        self._new[trial] = seconds
        if self._work_left is not None:
            self._work_left -= seconds or 0

    def seconds_left(
        self, workers: int, spent: float, expected: Mapping[str, float]
    ) -> float | None:
        """`spent` is the time that the running trials have had so far.

        `expected` gives some of their whole lengths, which serve until a trial has been timed.
        """
        now = time.monotonic()
        if now >= self._refit_at and (
            self._new or not self._timed.height or self._work_left is None
        ):
            self._refit(expected)
            # Refitting takes the driver's attention, so it gets a hundredth of the time.
            self._refit_at = now + 100 * (time.monotonic() - now)
        if self._work_left is None:
            return None
        return max(0.0, self._work_left - spent) / max(1, workers)

    def _refit(self, expected: Mapping[str, float]) -> None:
        new, self._new = _timings(self._new), {}
        timed = self._to_run.join(new.drop_nulls(), on="trial")
        self._timed = pl.concat([self._timed, timed]).tail(MOST_TIMINGS)
        self._to_run = self._to_run.join(new, on="trial", how="anti")
        known = (
            self._timed if self._timed.height else self._to_run.join(_timings(expected), on="trial")
        )
        if known.height:
            self._work_left = float(predict_seconds(self._to_run, known).sum())


def _timings(seconds: Mapping[str, float | None]) -> pl.DataFrame:
    columns = {"trial": list(seconds), "seconds": list(seconds.values())}
    return pl.DataFrame(columns, schema={"trial": pl.String, "seconds": pl.Float64})
