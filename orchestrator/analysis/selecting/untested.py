"""Cells that were evaluated later from kept models, and lack a step that a rule needs."""

from __future__ import annotations

import polars as pl

from orchestrator.trial import UNTESTED, Rule


def untested_rows(
    cells: pl.DataFrame, logged: pl.DataFrame, choice: pl.DataFrame, rule: Rule
) -> pl.Series:
    """The rows of `choice` that the rule might have read at another step, had they been trained."""
    if rule.metric is None or rule.last_step:
        return choice["row"].clear()
    name = pl.col("name")
    marks = logged.filter(name == UNTESTED).select("row", "step").join(choice, "row", "semi")
    found = [marks.join(choice, ["row", "step"], "semi")]
    if not rule.extra_runs:
        scores = logged.filter(name == rule.metric).select("row", "step")
        found.append(marks.join(scores, ["row", "step"], "anti"))
        if scores.height > choice.height:
            found.append(_unlike_their_trial(cells, scores, choice))
    return pl.concat(each["row"] for each in found).unique()


def untested_note(count: int) -> str:
    return (
        "Cells that are left out, since they were evaluated later from a kept model and the rule "
        f"needs a step that was not kept: {count:,}. To train them again, submit with "
        "--rerun all and a --where that names them. --select last reads them as they are."
    )


def _unlike_their_trial(
    cells: pl.DataFrame, scores: pl.DataFrame, choice: pl.DataFrame
) -> pl.DataFrame:
    """Finds the unmarked: they have one step, where another cell of their trial chose otherwise."""
    counted = choice.join(scores.group_by("row").len(), "row").join(
        cells.select("row", "trial"), "row"
    )
    steps = pl.col("len")
    single = counted.filter(steps == 1)
    whole = counted.filter(steps > 1).filter(steps == steps.max().over("trial"))
    return single.join(whole, "trial", "semi").join(
        whole, ["trial", "step", "score"], "anti", nulls_equal=True
    )
