"""What each axis of a grid does, over all the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from orchestrator.analysis.groups import baselines, dividing
from orchestrator.analysis.stats.contrasts import Contrasts, Pairs, contrasts
from orchestrator.analysis.stats.intervals import Better, Estimate, Floats, moments
from orchestrator.analysis.summaries import seed_matrix
from orchestrator.grid.columns import name_of

Settings = dict[str, str]
"""Encoded values, by column."""


@dataclass(frozen=True)
class Reversal:
    """Where a value is significantly below its baseline, and where above."""

    below: Settings
    above: Settings

    @property
    def axes(self) -> list[str]:
        columns = dict.fromkeys((*self.below, *self.above))
        return [name_of(c) for c in columns if self.below.get(c) != self.above.get(c)]


@dataclass(frozen=True)
class Effect:
    value: str
    change: Estimate
    sign: int
    """After Holm's correction. 0 if undecided, and if the effect is reversed somewhere."""
    verdict: str
    reversal: Reversal | None
    settings: int
    """How many it is the mean over."""
    left_out: int
    """The settings in which no seed has a number on both sides."""
    by_seed: Floats


@dataclass(frozen=True)
class AxisEffects:
    column: str
    baseline: str
    others: tuple[str, ...]
    """The columns that it is averaged over."""
    effects: list[Effect]
    share: float
    """Of the variance between the groups' means."""


def axis_effects(
    groups: pl.DataFrame, samples: pl.DataFrame, given: Mapping[str, str], better: Better | None
) -> list[AxisEffects]:
    """The axes of the `encoded` groups, with the largest share first.

    An axis's baseline is `given` by column, or else its first value that has a number.
    """
    values = seed_matrix(samples, groups["group"])
    n, means, _ = moments(values)
    measured, columns = groups.filter(n > 0), dividing(groups)
    bases: Settings = {}
    for column in columns:
        present = measured[column].drop_nulls().cast(pl.String)
        if len(present):
            bases[column] = given[column] if given.get(column) in present else present[0]
    pairs, subjects = pair_up(groups, columns, bases)
    if not subjects:
        return []
    found = contrasts(pairs, values)
    totals = np.bincount(pairs.contrast)

    effects: dict[str, list[Effect]] = {}
    for index, (column, value) in enumerate(subjects):
        change, used = found.tests.differences.at(index), int(found.used[index])
        reversal = _reversal(groups, columns, pairs, found, index)
        sign = 0 if reversal else int(found.tests.sign[index])
        verdict = verdict_of(change, sign, better)
        if reversal:
            verdict = f"depends on {' and '.join(reversal.axes)}"
        left_out, by_seed = int(totals[index]) - used, found.by_seed[index]
        effects.setdefault(column, []).append(
            Effect(value, change, sign, verdict, reversal, used, left_out, by_seed)
        )

    # From the paired effects, so that settings which diverged do not shift a value's mean.
    with np.errstate(all="ignore"):
        spreads = {
            column: float(np.nanvar([0, *(effect.change.mean for effect in own)]))
            for column, own in effects.items()
        }
        total = max(float(means[n > 0].var()), sum(spreads.values())) or 1
    axes = [
        AxisEffects(c, bases[c], tuple(o for o in columns if o != c), own, spreads[c] / total)
        for c, own in effects.items()
    ]
    return sorted(axes, key=lambda axis: -axis.share)


def verdict_of(change: Estimate, sign: int, better: Better | None) -> str:
    """Of a paired difference, whose `sign` is 0 unless it is significant."""
    if not change.n:
        return "no value"
    if not sign:
        return "identical" if change.low == change.high == 0 else "undecided"
    way = "higher" if sign > 0 else "lower"
    return way if better is None else "better" if way == better else "worse"


def pair_up(
    groups: pl.DataFrame, columns: Sequence[str], bases: Settings
) -> tuple[Pairs, list[tuple[str, str]]]:
    """The pairs, and the column and value of each of their contrasts."""
    rows = groups.select("group").with_row_index("row")
    codes = np.zeros((groups.height, len(columns)), dtype=np.int64)
    for axis, column in enumerate(columns):
        codes[:, axis] = groups[column].cast(pl.String).rank("dense").cast(pl.Int64).fill_null(-1)
    subjects: list[tuple[str, str]] = []
    found = [np.zeros((0, 3 + len(columns)), dtype=np.int64)]
    for column, base in bases.items():
        paired = (
            baselines(groups, column, base)
            .join(rows, on="group", maintain_order="left")
            .join(rows, left_on="baseline", right_on="group", maintain_order="left")
        )
        paired = paired.with_columns(value=groups[column].cast(pl.String).gather(paired["row"]))
        paired = paired.drop_nulls("value")
        numbers = {v: len(subjects) + i for i, v in enumerate(dict.fromkeys(paired["value"]))}
        subjects += [(column, value) for value in numbers]
        ours, theirs = paired["row"].to_numpy(), paired["row_right"].to_numpy()
        context = np.maximum(codes[ours], codes[theirs])
        context[:, columns.index(column)] = -1
        contrast = np.array([numbers[value] for value in paired["value"]], dtype=np.int64)
        found.append(np.column_stack([ours, theirs, contrast, context]))
    table = np.concatenate(found)
    sizes = Counter(column for column, _ in subjects)
    weights = np.array([1 / sizes[column] for column, _ in subjects])
    return Pairs(table[:, 0], table[:, 1], table[:, 2], table[:, 3:], weights), subjects


def _reversal(
    groups: pl.DataFrame, columns: Sequence[str], pairs: Pairs, found: Contrasts, index: int
) -> Reversal | None:
    parts = next((parts for parts in found.parts if parts.opposite[index]), None)
    if parts is None:
        return None

    def where(sign: int) -> Settings:
        pair = parts.pair[(pairs.contrast[parts.pair] == index) & (parts.sign == sign)][0]
        sides = int(pairs.ours[pair]), int(pairs.theirs[pair])
        return {
            column: groups[column][sides[0]] or groups[column][sides[1]]
            for axis, column in enumerate(columns)
            if pairs.context[pair, axis] >= 0 and parts.axis in (axis, None)
        }

    return Reversal(where(-1), where(1))
