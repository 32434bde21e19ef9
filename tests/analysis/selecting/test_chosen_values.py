"""`select: {over: [lr]}`, from the grid file to the report."""

import math

import pytest

from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.study import Study
from orchestrator.planning.lookup.earlier_choices import _with_choices
from orchestrator.report.group_means import tallies
from tests.synthetic import build_results, cell_table, summary_table

RATES = (0.001, 0.01, 0.1)


def results(best):
    """`best` gives each method's best rate for each seed."""
    rows = [
        {"method": method, "lr": lr, "seed": seed}
        | {"metrics": {"val": {1: 5, 2: float(lr != own)}, "test": {1: 0, 2: lr}}}
        for method, rates in best.items()
        for seed, own in enumerate(rates)
        for lr in RATES
    ]
    return build_results(rows, searched=("lr",), select_over=("lr",), select="min:val")


def test_each_seed_takes_its_own_best_value_and_a_table_shows_which():
    found = results({"a": [0.01, 0.01, 0.001], "b": [0.01] * 3})
    summary = summary_table(found).filter(metric="test")
    assert summary["method"].to_list() == ["a", "b"] and summary["n"].to_list() == [3, 3]
    assert summary["mean"].to_list() == pytest.approx([0.007, 0.01])
    assert cell_table(found)["selected"].sum() == 6
    study = Study(select(found))
    first, _ = study.groups["group"]
    entry = tallies(study, "chosen_lr", [first])[first]
    assert (entry.text, entry.detail) == ("0.01", "in 2 of 3 seeds, 0.001 in 1")
    assert study.selection.warnings == ()


def test_a_choice_at_the_end_of_its_list_is_warned_of():
    [warning] = select(results({"a": [0.1, 0.1, 0.01], "b": [0.01] * 3})).warnings
    assert "In 1 of 2 groups" in warning and "largest lr that was tried (0.1)" in warning


def test_a_rule_without_a_metric_chooses_nothing_and_shows_every_value():
    summary = summary_table(results({"a": [0.1, 0.1]}), "last").filter(metric="test")
    assert summary.select("lr", "n").rows() == [(lr, 2) for lr in RATES]


def test_a_later_stage_is_told_what_was_chosen_and_how_badly():
    def candidate(seed, lr):
        if (seed, lr) == (1, 0.01):
            return {"seed": seed, "lr": lr, "state": "failed"}
        return {"seed": seed, "lr": lr, "metrics": {"val": math.nan if seed == 2 else lr}}

    rows = [candidate(seed, lr) for seed in range(3) for lr in (0.01, 0.1)]
    earlier = select(build_results(rows, searched=("lr",), select_over=("lr",), select="min:val"))
    group = earlier.cells["group"][0]
    later = build_results(
        {"seed": seed, "needs": f'{{"base":"{group}-{seed}"}}', "metrics": {"err": seed}}
        for seed in range(3)
    )
    found = _with_choices(later, "base", earlier)
    assert cell_table(found)["base.chosen_lr"].to_list() == ["0.01", "0.1", "0.1"]
    assert summary_table(found)["partial"].item() == 2
    partial, diverged, at_an_end = found.grid.notes
    assert "only some" in partial and "NaN" in diverged and "largest lr" in at_an_end
