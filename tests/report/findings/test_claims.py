"""A sentence says no more than its seeds show, and no less."""

import math
import re

import pytest

from orchestrator.analysis.labels import value_label
from orchestrator.description import View
from orchestrator.trial import Rule
from tests.report.studies import crossed
from tests.synthetic import build_results

AGAINST_A = {"by": '"a"'}
TABLE = View("table", rows="by", columns="k", better="lower", baseline=AGAINST_A, average=True)


def lucky_survivors(how):
    rows = crossed(
        lambda cell, noise: {"error": (cell["by"] == "a") + noise / 1e4}, by="ab", k=[1, 2]
    )
    for row in rows:
        if row["by"] == "b" and row["seed"] > 1:
            del row["metrics"]
            row |= {"metrics": {"error": math.nan}} if how == "nan" else {"state": "failed"}
    return build_results(rows, views=(TABLE,))


@pytest.mark.parametrize("how", ["nan", "failed"])
def test_a_winner_that_lost_seeds_is_named_only_with_that_loss(report, how):
    claims = [
        line for line in report(lucky_survivors(how)).findings if re.search("best|better", line)
    ]
    assert len(claims) == 2
    assert all("only among the 2 of 5 seeds that gave a number" in line for line in claims)


def test_the_first_result_returned_is_reported_and_not_a_constant_or_a_counter(report):
    def measure(cell, noise):
        counters = {"big": 7, "best_epoch": cell["seed"], "N": cell["N"]}
        return {"batch_loss": {1: noise}, **counters, "score": noise, "also": noise}

    assert "score" in report(build_results(crossed(measure, N=[1, 2]))).lines[0]


def test_the_selected_metric_is_reported_as_peeking_if_nothing_else_varies(report):
    rows = crossed(lambda cell, noise: {"acc": noise, "big": 7, "seed": cell["seed"]}, N=[1, 2])
    warning, finding = report(build_results(rows), "max:acc").lines
    assert "peeks at acc" in warning
    assert "acc" in finding


def under_two_rules(report, best, last):
    """`best` and `last` give the loss at each N, at the selected step and at the last."""

    def measure(cell, _):
        wobble = (cell["seed"] - 2) * (-1) ** cell["N"].bit_length() / 20
        steps = {1: best[cell["N"]] + wobble, 2: last[cell["N"]] + wobble}
        return {"loss": steps, "val": {1: 1, 2: 0}}

    return report(build_results(crossed(measure, N=best), select=Rule("val")))


def test_undecided_questions_do_not_pass_for_conclusions_that_survive(report):
    level = {1: 1, 2: 1, 3: 1}
    text = under_two_rules(report, level, level).text
    assert "no conclusion to compare" in text
    assert "Undecided under every rule: 1 question." in text


def test_a_conclusion_that_changes_with_the_rule_is_named_and_each_rule_is_explained(report):
    written = under_two_rules(report, {2: 9, 4: 6, 8: 3, 16: 1}, {2: 9, 4: 6, 8: 3, 16: 3})
    assert written.lines[-1] == (
        "With the selection rule last, the last doubling for loss in N changes from "
        '"falling" to "undecided".'
    )
    assert "max:val picks the step, and in a search the draw, with the highest val." in written.text
    assert "last reads each run at its last step." in written.text


@pytest.mark.parametrize(
    ("values", "view"),
    [
        ([1, 2, 3], View()),
        ("ab", View()),
        ("ab", View("forest", baseline=AGAINST_A)),
        ("ab", View("table", rows="by", better="lower")),
    ],
)
def test_results_that_are_identical_in_every_seed_are_called_so(report, values, view):
    rows = crossed(lambda cell, _: {"loss": cell["seed"]}, by=values)
    [line] = [line for line in report(build_results(rows, views=(view,))).lines if "ident" in line]
    assert "loss is identical, seed for seed" in line
    assert "ignoring" in line


def test_a_text_that_never_changes_is_a_finding_only_when_asked_for(report):
    rows = crossed(lambda _, noise: {"loss": noise, "optimizer": "adam"}, N=[1, 2])
    assert "adam" not in report(build_results(rows)).said
    assert "adam" in report(build_results(rows, views=(View(y="optimizer"),))).said


def test_a_list_of_numbers_does_not_read_as_a_sum():
    assert [value_label(text) for text in ("[1,2]", '["a","b"]', "[]")] == ["[1, 2]", "a + b", "[]"]


def test_the_ends_of_a_curve_have_the_same_decimals(report):
    means, spreads = {1: 0.057, 2: 0.0616}, {1: 0.01, 2: 0.0005}
    rows = crossed(
        lambda c, _: {"loss": means[c["N"]] + spreads[c["N"]] * (c["seed"] - 2)}, N=means
    )
    assert "from 0.0570 at N = 1 to 0.0616 at N = 2" in report(build_results(rows)).said


def test_an_undecided_trend_whose_ends_differ_says_why(report):
    # Alone, the difference between the ends has p = 0.029.
    gains = {1: [0, 0, 0], 2: [3, -3, 0], 3: [1.0, 1.3, 0.7]}
    rows = crossed(
        lambda cell, _: {"gain": gains[cell["N"]][cell["seed"]] + cell["seed"]}, 3, N=gains
    )
    assert "undecided after correcting for all pairs" in report(build_results(rows)).said
