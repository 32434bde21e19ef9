from math import isnan, nan

import pytest

from orchestrator.analysis.selecting.selection import select, usable_rules
from orchestrator.analysis.study import Study
from orchestrator.commands.export import say_caveats
from orchestrator.errors import InputError
from orchestrator.trial import Metric, Rule
from tests.synthetic import build_results

WORKLOAD = {
    "metrics": {"acc": Metric("higher", True), "peek": Metric("higher", True)},
    "rules": {
        "source_val": Rule("val"),
        "oracle": Rule("peek", last_step=True),
        "leave_one_out": Rule("acc", extra_runs=True),
    },
    "default_rules": ("source_val",),
}


def picked(rows, rule=None, metric="acc", **fields):
    return Study(select(build_results(rows, **fields), rule)).samples(metric)["value"].to_list()


def run(val, acc=(1, 2, 3), **columns):
    return {"metrics": {"val": dict(enumerate(val)), "acc": dict(enumerate(acc))}, **columns}


@pytest.mark.parametrize(
    "rule", ["max:val", "max=val", "{max: val}", '{"max": "val"}', Rule("val")]
)
def test_every_spelling_of_a_rule_picks_the_best_step(rule):
    assert picked([run([0, 9, 5])], rule) == [2]


def test_min_picks_the_lowest():
    assert picked([run([3, 9, 1])], "min:val") == [3]


def test_a_final_value_does_not_stand_in_for_a_curve_at_the_selected_step():
    rows = [{"metrics": {"val": {1: 9, 2: 5}, "acc": {2: 0.2, None: 0.2}, "size": {None: 7}}}]
    assert [picked(rows, "max:val", name) for name in ("acc", "size")] == [[None], [7]]


def test_last_takes_each_metrics_own_last_value():
    rows = [{"metrics": {"acc": {1: 0.1, 2: 0.2}, "loss": {5: 7}, "both": {9: 1, None: 2}}}]
    assert [picked(rows, metric=name) for name in ("acc", "loss", "both")] == [[0.2], [7], [2]]


def test_a_selected_step_has_its_own_values_and_those_without_a_step():
    logged = {"val": {1: 9, 2: 0}, "size": 4, "late": {2: 5}, "both": {1: 1, None: 2}}
    found = [picked([{"metrics": logged}], "max:val", name) for name in ("size", "late", "both")]
    assert found == [[4], [None], [1]]


def test_a_metric_that_only_other_steps_have_is_named_with_a_way_to_see_it(capsys):
    logged = {"val_acc": {49: 0.9, 99: 0.7}, "test_acc": {100: 0.8}, "size": 4}
    results = build_results([{"metrics": logged}])
    say_caveats(select(results, "max:val_acc"))
    said = capsys.readouterr().err
    assert said.startswith("warning: test_acc has no value at the selected step in 1 cell")
    assert "--steps" in said
    assert select(results, "last").warnings == ()


@pytest.mark.parametrize("rule", ["max:val", "min:val"])
def test_nan_never_wins_a_step_or_a_draw(rule):
    rows = [run([nan, 5, nan], draw=0), run([nan] * 3, (7, 8, 9), draw=1)]
    assert picked(rows, rule) == [2]


def test_a_cell_that_is_all_nan_stays_a_result():
    selection = select(build_results([run([nan] * 3, (1, 2, nan))]), "max:val")
    assert isnan(Study(selection).samples("acc")["value"].item())
    assert "NaN" in selection.notes[0]


def test_ties_go_to_the_earliest_step_and_the_last_draw():
    assert picked([run([1, 5, 5], (7, 8, 9), draw=1), run([5, 5, 5], draw=0)], "max:val") == [8]


def test_each_seed_picks_its_own_draw():
    rows = [run([int(d == s)], [10 * s + d], seed=s, draw=d) for s in (0, 1) for d in (0, 1)]
    assert picked(rows, "max:val") == [0, 11]


@pytest.mark.parametrize("name", ["oracle", "Oracle"])
def test_the_oracle_picks_a_draw_by_its_last_step(name):
    rows = [
        {"draw": 0, "metrics": {"peek": {0: 9, 1: 1}, "acc": {0: 1, 1: 2}}},
        {"draw": 1, "metrics": {"peek": {0: 5, 1: 2}, "acc": {0: 3, 1: 4}}},
    ]
    assert picked(rows, name, **WORKLOAD) == [4]


def test_defaults_apply_to_each_cell_and_yield_to_the_grids_rule():
    rows = [run([9, 0, 0], holdout=0.2), {"holdout": 0, "metrics": {"acc": {0: 5, 1: 6}}}]
    assert picked(rows, **WORKLOAD) == [1, 6]
    assert select(build_results(rows, **WORKLOAD)).name == "source_val or last"
    assert picked(rows, select="last", **WORKLOAD) == [3, 6]


def test_a_named_rule_leaves_out_the_cells_that_it_cannot_score():
    rows = [run([9, 0, 0], holdout=0.2), {"holdout": 0, "metrics": {"acc": 5}}]
    selection = select(build_results(rows), "max:val")
    assert Study(selection).summary("acc")["missing"].to_list() == [0, 1]
    assert "left out" in selection.notes[0]


@pytest.mark.parametrize("state", ["pending", "failed"])
def test_a_seed_with_an_unfinished_draw_is_marked(state):
    results = build_results([run([1], draw=0), {"draw": 1, "state": state}])
    summary = Study(select(results, "max:val")).summary("acc")
    assert summary.select("n", "partial", "failed").row(0) == (1, 1, 0)


def test_without_a_metric_each_draw_is_a_group():
    selection = select(build_results([run([1], draw=0), run([2], draw=1)]))
    assert selection.seeds["group"].n_unique() == 2
    assert "cannot choose a draw" in selection.notes[0]


def test_reading_the_target_or_the_reported_metric_is_peeking():
    results = build_results([{"metrics": {"val": 1, "peek": 1, "acc": 1}}], **WORKLOAD)
    assert select(results, "oracle").peeks("acc")
    assert select(results, "source_val").peeks("val")
    assert not select(results, "source_val").peeks("acc")
    assert not select(results, "last").peeks()


def test_leave_one_out_goes_by_the_mean_of_the_extra_runs():
    extras = [run([], (9, 6, 0), target="a"), run([], (0, 6, 9), target="b")]
    results = build_results([run([9, 0, 0], extras=extras)], **WORKLOAD)
    selection = select(results, "leave_one_out")
    assert Study(selection).samples("acc")["value"].to_list() == [2]
    assert not selection.peeks("acc")
    assert usable_rules(results) == ["last", "source_val", "leave_one_out"]


def test_unfinished_leave_one_out_runs_are_named():
    rows = [run([1], extras=[run([], target="a"), {"target": "b"}])]
    with pytest.raises(InputError, match=r'target="b" \(pending\).*Submit the grid again'):
        picked(rows, "leave_one_out", **WORKLOAD)
    running = select(build_results(rows, select="leave_one_out", **WORKLOAD))
    assert Study(running).summary("acc")["n"].item() == 0
    assert 'target="b"' in running.notes[0]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("orcale", 'did you mean "oracle"'),
        ("max:vall", 'did you mean "val"'),
        ("oracle", 'needs the metric "peek"'),
        ("leave_one_out", 'Add "leave_one_out: true"'),
    ],
)
def test_a_rule_that_cannot_be_served_says_what_to_do(rule, message):
    with pytest.raises(InputError, match=message):
        picked([run([1])], rule, **WORKLOAD)
