"""What each axis of a grid does, over all the others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from orchestrator.analysis.groups import baselines, dividing
from orchestrator.analysis.stats.comparisons import Claim
from orchestrator.analysis.stats.contrasts import Contrasts, Pairs, contrasts, variations
from orchestrator.analysis.stats.intervals import Estimate, interval
from orchestrator.analysis.stats.samples import Floats, Integers, Reason, Sample
from orchestrator.analysis.study import Study
from orchestrator.description import View
from orchestrator.grid.columns import column_of, name_of

Settings = dict[str, str]
"""Encoded values, by column."""


@dataclass(frozen=True)
class Dependence:
    """Two places in which a value's effect is not the same."""

    places: tuple[Settings, Settings]
    changes: tuple[Estimate, Estimate] | None = None
    """The weakest and the strongest. None if it is reversed: it falls first and rises second."""
    one_sided: bool = False
    """Only one of the two sides has those axes, so the other is the same group in both places."""

    @property
    def axes(self) -> list[str]:
        first, second = self.places
        return [name_of(c) for c in first | second if first.get(c) != second.get(c)]


@dataclass(frozen=True)
class Effect:
    value: str
    claim: Claim
    """On average. It has no sign if the effect is reversed somewhere."""
    verdict: str
    reversal: Dependence | None = None
    variation: Dependence | None = None
    """Where a significant effect differs so widely that its average is no answer."""
    suspected_variation: Dependence | None = None
    """The same, where that test falls short after correction, or the average is undecided."""
    settings: int = 0
    """How many it is the mean over."""
    left_out: int = 0
    """The settings that only one side has, or in which the two cannot be compared."""
    unshared: int = 0
    """Those of them in which the side with more settings has a number."""
    only_at: Settings = field(default_factory=dict)
    """The values that all its settings have, of axes along which a side has others too."""
    gap: float = 0
    """The difference between the groups' own means, where the claim is on their shared seeds."""
    fewest_seeds: int = 0
    """Of any of its settings. All of them count alike, whatever their number of seeds."""
    differences: Sample | None = None
    """By seed, if all its settings have the same seeds."""


@dataclass(frozen=True)
class AxisEffects:
    column: str
    baseline: str
    others: tuple[str, ...]
    """The columns that it is averaged over."""
    effects: list[Effect]
    share: float
    """Of the variance between the groups' means."""


def axis_effects(study: Study, view: View, groups: pl.DataFrame, metric: str) -> list[AxisEffects]:
    """The axes of these groups, with the largest share first.

    An axis's baseline is that of this view, or else of the first view that gives it one, or else
    its first value that can be compared.
    """
    views = reversed((view, *study.results.grid.views))
    given = {column_of(name): value for each in views for name, value in each.baseline.items()}
    sample, columns = study.sample(metric, groups["group"]), dividing(groups)
    measured = sample.n > 0
    tame = measured & ~sample.apart
    sound = measured & (sample.flaw == Reason.NONE)
    bases: Settings = {}
    for column in columns:
        values = groups[column].cast(pl.String)
        distinct = values.drop_nulls().unique(maintain_order=True)
        having = (distinct.is_in(values.filter(each).implode()) for each in (sound, tame, measured))
        present = pl.concat(map(distinct.filter, having))
        if len(present):
            bases[column] = given[column] if given.get(column) in present else present[0]
    pairs, subjects = pair_up(groups, columns, bases)
    means = interval(sample).mean
    found = _effects(study, groups, metric, sample, means, pairs, subjects)
    tested = dict(zip(subjects, found, strict=True))

    effects: dict[str, list[Effect]] = {}
    for column, base in bases.items():
        for value in groups[column].drop_nulls().cast(pl.String).unique(maintain_order=True):
            if value != base:
                alone = Effect(value, Claim.none(Reason.NO_COUNTERPART), "not compared")
                effects.setdefault(column, []).append(tested.get((column, value), alone))

    # From pairs of groups, so that settings which diverged do not shift a value's mean.
    with np.errstate(all="ignore"):
        spreads = {}
        for column, own in effects.items():
            sizes = [e.gap for e in own if e.claim.reason < Reason.EXPLODED]
            spreads[column] = float(np.var([0, *sizes]))
        between = means[tame].var() if tame.any() else 0
        total = max(float(between), sum(spreads.values())) or 1
    axes = [
        AxisEffects(c, bases[c], tuple(o for o in columns if o != c), own, spreads[c] / total)
        for c, own in effects.items()
    ]
    return sorted(axes, key=lambda axis: -axis.share)


def _effects(
    study: Study,
    groups: pl.DataFrame,
    metric: str,
    sample: Sample,
    means: Floats,
    pairs: Pairs,
    subjects: Sequence[tuple[str, str]],
) -> Iterator[Effect]:
    if not subjects:
        return
    found, columns = contrasts(pairs, sample), dividing(groups)
    varying = variations(pairs, found)
    members = np.split(np.argsort(pairs.contrast), np.cumsum(np.bincount(pairs.contrast))[:-1])
    measured = groups.filter(sample.n > 0)
    sizes = {column: Counter(dict(measured.group_by(column).len().rows())) for column in columns}

    def places(axis: int | None, two: tuple[int, int]) -> tuple[Settings, Settings]:
        first, second = (
            {
                column: groups[column][int(pairs.ours[pair])]
                or groups[column][int(pairs.theirs[pair])]
                for index, column in enumerate(columns)
                if pairs.context[pair, index] >= 0 and axis in (index, None)
            }
            for pair in two
        )
        return first, second

    def one_sided(axis: int | None, two: tuple[int, int]) -> bool:
        if axis is None:
            return False
        values = groups[columns[axis]]
        return any(values[int(side[two[0]])] is None for side in (pairs.ours, pairs.theirs))

    def only_at(column: str, kept: Integers) -> Settings:
        sides = [groups[rows[kept]] for rows in (pairs.ours, pairs.theirs)]
        ran = groups.filter(pl.col(column).is_in([side[column][0] for side in sides]))
        return {
            other: sides[0][other][0]
            for other in columns
            if other != column and ran[other].drop_nulls().n_unique() > 1
            if sides[0][other].n_unique() == 1 and sides[0][other][0] is not None
        }

    for index, (column, value) in enumerate(subjects):
        claim, own = found.claims.at(index), members[index]
        kept, baseline = own[found.kept[own]], groups[column][int(pairs.theirs[own[0]])]
        unshared = max(sizes[column][value], sizes[column][baseline], len(kept)) - len(kept)
        fewest = int(found.seeds[kept].min(initial=claim.change.n))
        gaps = means[pairs.ours[kept]] - means[pairs.theirs[kept]]
        effect = Effect(
            value,
            claim,
            claim.verdict(study.better(metric)),
            settings=len(kept),
            left_out=max(len(own) - len(kept), unshared),
            unshared=unshared,
            only_at=only_at(column, kept) if unshared and len(kept) else {},
            gap=float((gaps / len(gaps)).sum()),
            fewest_seeds=fewest,
            differences=found.claims.differences[index] if fewest == claim.change.n else None,
        )
        if opposite := _opposite(pairs, found, index):
            reversal = Dependence(places(*opposite), None, one_sided(*opposite))
            verdict = f"depends on {' and '.join(reversal.axes)}"
            effect = replace(
                effect, claim=replace(claim, sign=0), verdict=verdict, reversal=reversal
            )
        elif wide := varying.get(index):
            ends = Dependence(
                places(wide.axis, wide.pairs), wide.changes, one_sided(wide.axis, wide.pairs)
            )
            weak, strong = wide.changes
            if claim.sign and wide.significant:
                effect = replace(effect, variation=ends)
            elif claim.sign or (wide.significant and weak.sign * strong.sign < 0):
                effect = replace(effect, suspected_variation=ends)
        yield effect


def pair_up(
    groups: pl.DataFrame, columns: Sequence[str], bases: Settings
) -> tuple[Pairs, list[tuple[str, str]]]:
    """The pairs, and the column and value of each of their contrasts."""
    rows = groups.select("group").with_row_index("row")
    codes = np.zeros((groups.height, len(columns)), dtype=np.int64)
    for axis, column in enumerate(columns):
        values = groups[column].cast(pl.String)
        in_order = values.cast(pl.Enum(values.drop_nulls().unique().sort()))
        codes[:, axis] = in_order.to_physical().cast(pl.Int64).fill_null(-1)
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
        values = paired["value"].unique(maintain_order=True)
        contrast = paired["value"].cast(pl.Enum(values)).to_physical().to_numpy()
        contrast = len(subjects) + contrast.astype(np.int64)
        subjects += [(column, value) for value in values]
        ours, theirs = paired["row"].to_numpy(), paired["row_right"].to_numpy()
        context = np.maximum(codes[ours], codes[theirs])
        context[:, columns.index(column)] = -1
        found.append(np.column_stack([ours, theirs, contrast, context]))
    table = np.concatenate(found)
    sizes = Counter(column for column, _ in subjects)
    weights = np.array([1 / sizes[column] for column, _ in subjects])
    return Pairs(table[:, 0], table[:, 1], table[:, 2], table[:, 3:], weights), subjects


def _opposite(
    pairs: Pairs, found: Contrasts, index: int
) -> tuple[int | None, tuple[int, int]] | None:
    """An axis along which the contrast is reversed, with a pair that falls and one that rises."""
    for split in found.splits:
        if split.opposite[index]:
            own = pairs.contrast[split.pair] == index
            falls, rises = (int(split.pair[own & (split.sign == way)][0]) for way in (-1, 1))
            return split.axis, (falls, rises)
    return None
