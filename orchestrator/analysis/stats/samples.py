"""The numbers that an estimate rests on, and what keeps them from being compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

ALPHA = 0.05


class Reason(IntEnum):
    """Why a comparison has no verdict. Where several apply, the highest is given."""

    NONE = 0
    ONE_SEED = 1
    OTHER_SIDE = 2
    """In a ranking: it is sound itself, but the row that it would be tested against is not."""
    TIED = 3
    """Like `COPIES`, in a metric so coarse that it may be chance. It still counts in an average."""
    PREREQUISITE = 4
    """The sides do not rest on the same prerequisite run, and one of them has only one."""
    COPIES = 5
    """All seeds of a side gave the same number."""
    EXPLODED = 6
    OUTDATED = 7
    """A side is stale, and ran under another version of a file than newer results did."""
    NO_SHARED_SEED = 8
    NO_COUNTERPART = 9
    """The two values were never run in the same setting of the other axes."""


APART = (Reason.EXPLODED, Reason.OUTDATED)


@dataclass(frozen=True)
class Sample:
    """Groups, or differences between groups, by seed. Their axes are written as `...`."""

    table: Floats
    """[..., seeds, 1 + parts]: the value, and then its mean over each part of the test set."""
    flaw: Integers
    """[...]: the `Reason` that rules out any verdict on it."""
    origin: Integers
    """[...]: names the prerequisite runs that all its seeds share. 0 without any."""
    alpha: float = ALPHA
    """The error rate of its intervals and verdicts."""
    first_stage: int | None = None
    """Under Stein's rule, how many of the first seeds give the deviation."""

    @classmethod
    def of(cls, values: Floats, parts: Floats | None = None, alpha: float = ALPHA) -> Sample:
        """From [..., seeds], and [..., seeds, parts]."""
        table = values[..., None]
        if parts is not None:
            table = np.concatenate([table, parts], axis=-1)
        table = np.where(np.isfinite(table[..., :1]), table, np.nan)
        flaw = np.where(_agree(table), Reason.COPIES, Reason.NONE)
        return cls(table, flaw, np.zeros_like(flaw), alpha)

    @property
    def values(self) -> Floats:
        return self.table[..., 0]

    @property
    def n(self) -> Integers:
        return np.asarray(np.isfinite(self.values).sum(axis=-1))

    @property
    def constant(self) -> Flags:
        """Its seeds are one observation, since they all gave the same number."""
        return np.isin(self.flaw, (Reason.TIED, Reason.COPIES))

    @property
    def apart(self) -> Flags:
        """Its values are not on the same footing as the others', so it leads no ranking."""
        return np.isin(self.flaw, APART)

    def __getitem__(self, index: Any) -> Sample:
        """Indexes the first axes."""
        table, flaw, origin = self.table[index], self.flaw[index], self.origin[index]
        return replace(self, table=table, flaw=np.asarray(flaw), origin=np.asarray(origin))

    def take(self, rows: int | Sequence[int] | Integers) -> Sample:
        """Indexes the last axis before the seeds."""
        flaw, origin = (np.asarray(each[..., rows]) for each in (self.flaw, self.origin))
        return replace(self, table=self.table[..., rows, :, :], flaw=flaw, origin=origin)

    def minus(self, other: Sample) -> Sample:
        """Paired by seed and by part. A prerequisite run that both sides share cancels."""
        unlike = np.where(self.origin != other.origin, Reason.PREREQUISITE, Reason.NONE)
        flaw = np.asarray(np.maximum(np.maximum(self.flaw, other.flaw), unlike))
        return Sample(difference(self.table, other.table), flaw, np.zeros_like(flaw), self.alpha)

    def contrast(self, weights: Floats) -> Sample:
        """The weighted sum of the last rows, in the seeds that have all. Weights sum to zero."""
        changes = self.minus(self.take([0]))
        with np.errstate(all="ignore"):
            terms = changes.table * weights[:, None, None]
            gains, losses = terms.clip(min=0).sum(axis=-3), -terms.clip(max=0).sum(axis=-3)
        flaw = np.asarray(changes.flaw.max(axis=-1))
        return Sample(difference(gains, losses), flaw, np.zeros_like(flaw), self.alpha)

    def average(self) -> Sample:
        """Of the last rows, within each seed. A seed that lacks a row has no average.

        Nor do rows of which only some are outdated, since that would mix two versions.
        """
        outdated = self.flaw == Reason.OUTDATED
        table = (self.table / self.table.shape[-3]).sum(axis=-3)
        table[outdated.any(axis=-1) & ~outdated.all(axis=-1)] = np.nan
        flaw = np.where(self.apart.any(axis=-1), self.flaw.max(axis=-1), self.flaw.min(axis=-1))
        return replace(self, table=table, flaw=flaw, origin=np.asarray(self.origin.sum(axis=-1)))

    def shared_with(self, other: Sample) -> Sample:
        """Only the seeds that the other has too."""
        return replace(self, table=np.where(np.isfinite(other.table[..., :1]), self.table, np.nan))

    @property
    def identical(self) -> bool:
        """Whether several rows gave the very same number, seed for seed, in several seeds."""
        if len(self.table) < 2 or self.n[0] < 2:
            return False
        return all(np.array_equal(self.values[0], row, equal_nan=True) for row in self.values[1:])


def difference(values: Floats, baseline: Floats) -> Floats:
    """Rounding error counts as no difference, since without variance it would be significant."""
    with np.errstate(all="ignore"):
        change = values - baseline
        return np.where(np.abs(change) < 1e-12 * np.abs(baseline), 0, change)


def _agree(table: Floats) -> Flags:
    """Where several seeds agree in their value and in every part."""
    highest = np.fmax.reduce(table, axis=-2, initial=-np.inf)
    lowest = np.fmin.reduce(table, axis=-2, initial=np.inf)
    varies = (difference(highest, lowest) > 0).any(axis=-1)
    several = np.isfinite(table[..., 0]).sum(axis=-1) > 1
    return np.asarray(several & ~varies)
