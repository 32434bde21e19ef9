"""A group's mean in one metric, or its commonest text, and the flaws that mark it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from orchestrator.analysis.stats.intervals import Estimate
from orchestrator.analysis.study import Study
from orchestrator.analysis.summaries import LOSSES
from orchestrator.report.sheet import Entry
from orchestrator.report.wording import estimate, joined, span
from orchestrator.words import counted

_LONGEST_TEXT = 200
MARK = "†"
FLAWS = {
    "failed": ("failed", "failed seeds"),
    "nan": ("NaN", "seeds that are NaN or infinite"),
    "cancelled": ("cancelled", "cancelled seeds"),
    "stopped_early": ("stopped early", "seeds that were stopped early"),
    "missing": ("missing", "missing seeds"),
    "unscored": ("left out by the selection rule", "seeds that the selection rule leaves out"),
    "partial": ("with draws missing", "seeds chosen from only some draws"),
    "stale": ("stale", "stale results"),
    "left_out": ("stale and left out", "stale results that are left out"),
    "exploded": ("exploded", "values over 100 times the usual size"),
    "copied": ("gave the same number", "the same number in every seed"),
    "pooled": ("pooled by earlier run", "seeds that start from one earlier run and count once"),
    "capped": ("stopped at the maximum of seeds", "a stop at the most seeds allowed"),
}
"""The summary's columns that mark a group: their words after a count, and in a caption."""


@dataclass(frozen=True, kw_only=True)
class Summary(Estimate):
    flaws: dict[str, int]
    """The counts of `FLAWS` that are not zero."""
    one_prerequisite: bool = False
    test_examples: float | None = None

    @classmethod
    def of(cls, row: dict[str, Any], test_examples: float | None = None) -> Summary:
        """From a row of `summarize_seeds`."""
        counts = row | {
            "missing": row["missing"] - row["unscored"],
            "stale": row["stale"] - row["left_out"],
        }
        mean, low, high = (math.nan if row[k] is None else row[k] for k in ("mean", "low", "high"))
        return cls(
            *(row["n"], mean, low, high, row["test_set"], row["test_bound"]),
            flaws={flaw: counts[flaw] for flaw in FLAWS if counts[flaw] > 0},
            one_prerequisite=row["one_prerequisite"],
            test_examples=test_examples,
        )

    @property
    def caveat(self) -> str:
        """Why the group is marked, such as "2 failed". Empty if it has no flaw."""
        return joined(
            FLAWS[flaw][0] if flaw in ("stale", "capped") else f"{count} {FLAWS[flaw][0]}"
            for flaw, count in self.flaws.items()
        )

    @property
    def may_be_bold(self) -> bool:
        """Divergence and early stops are not random, so the seeds that are left flatter a group."""
        return not self.lost and "stopped_early" not in self.flaws

    @property
    def lost(self) -> int:
        """The seeds that failed, were cancelled, or gave NaN or infinity."""
        return sum(self.flaws.get(flaw, 0) for flaw in LOSSES)

    def __str__(self) -> str:
        return estimate(self) if self.n else self.absence

    @property
    def absence(self) -> str:
        """What stands for the mean where there is none."""
        lost = [word for word in LOSSES if word in self.flaws]
        return {"nan": "diverged"}.get(lost[0], lost[0]) if lost else "no value"

    @property
    def basis(self) -> str:
        text = joined([f"n = {self.n}", tested_on([self])])
        return f"{text} {MARK} {self.caveat}" if self.caveat else text


def examples_tested(summaries: Sequence[Summary]) -> str:
    """Such as "250 to 359". Empty if the workload does not count its test examples."""
    counts = [summary.test_examples for summary in summaries if summary.test_examples]
    return span(counts) if counts else ""


def tested_on(summaries: Sequence[Summary]) -> str:
    count = examples_tested(summaries)
    return f"{count} test examples" if count else ""


def summaries_of(study: Study, metric: str, groups: Sequence[str]) -> dict[str, Summary]:
    wanted = pl.col("group").is_in(groups)
    test_examples = {}
    if study.test_count_metric and study.is_test_metric(metric):
        counts = study.summary(study.test_count_metric).filter(wanted)
        test_examples = dict(counts.select("group", "mean").rows())
    rows = study.summary(metric).filter(wanted).to_dicts()
    return {row["group"]: Summary.of(row, test_examples.get(row["group"])) for row in rows}


def tallies(study: Study, metric: str, groups: Sequence[str]) -> dict[str, Entry]:
    """By group: its commonest text, and in how many seeds."""
    entries = {}
    for group, texts, times, seeds in study.commonest_texts(metric, groups).rows():
        first, *others = (t if len(t) <= _LONGEST_TEXT else t[:_LONGEST_TEXT] + "…" for t in texts)
        also = [f"{text} in {count}" for text, count in zip(others, times[1:], strict=True)]
        entries[group] = Entry(first, joined([f"in {times[0]} of {counted(seeds, 'seed')}", *also]))
    return entries


def marked(text: str, flaw: object) -> str:
    return text + MARK if flaw else text
