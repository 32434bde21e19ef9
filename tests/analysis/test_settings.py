"""The best setting, the effects of axes, and averages over an axis."""

from dataclasses import replace
from math import nan

import pytest

from orchestrator.analysis.averaging import averaging
from orchestrator.analysis.claims.best import best_settings
from orchestrator.analysis.claims.effects import axis_effects
from orchestrator.analysis.groups import encoded, group_frame
from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.study import Study
from orchestrator.description import View
from tests.report.studies import benchmark, crossed, language_models
from tests.synthetic import build_results

pytestmark = pytest.mark.filterwarnings("error")


def effects_of(results, metric="loss", given=None):
    study = Study(
        select(replace(results, grid=replace(results.grid, views=(View(better="lower"),))))
    )
    axes = axis_effects(study, View(baseline=given or {}), study.groups, metric)
    return {axis.column.removeprefix("param."): axis for axis in axes}


def test_the_best_setting_is_found_at_the_most_data_with_its_rivals():
    best = best_settings(select(language_models()), better="lower")
    assert (best.held, best.left_out) == ({"param.tokens": "64000000"}, 2)
    rivals = [list(setting.values.values()) for setting in best.settings if setting.rival]
    assert ["512", '"lion"', "0.001"] in rivals
    assert all(width == "512" and optimizer != '"sgd"' for width, optimizer, _ in rivals)


def test_a_batch_size_is_a_setting_and_no_amount_of_data():
    rows = crossed(
        lambda c, e: {"loss": abs(c["batch"] - 32) + e / 9}, batch=[8, 32, 128], N=[1, 9]
    )
    best = best_settings(select(build_results(rows)), better="lower")
    assert (best.held, best.settings[0].values) == ({"param.N": "9"}, {"param.batch": "32"})


def test_one_seed_tells_no_setting_from_the_first():
    best = best_settings(select(build_results(crossed(lambda _, e: {"loss": e}, 1, k="abc"))))
    assert [setting.beaten for setting in best.settings] == [False] * 3


def test_the_best_algorithm_is_judged_over_datasets_that_count_alike():
    first = best_settings(select(benchmark(noise=0))).settings[0]
    assert (first.values, len(first.groups)) == ({"param.algorithm": '"coral"'}, 5)
    assert first.estimate.mean == pytest.approx((0.875 + 0.67) / 2)


@pytest.mark.parametrize("lack", ["failed", "excluded"])
def test_an_average_that_lacks_a_target_has_no_value(lack):
    rows = crossed(lambda *_: {"loss": 1}, 1, by="ab", target="xy")[:-1]
    rows += [{"by": "b", "target": "y", "state": "failed"}] * (lack == "failed")
    selection = select(build_results(rows))
    merged = averaging(selection.grid, encoded(group_frame(selection)), ["param.target"])
    assert merged.of(Study(selection).samples("loss"))["value"].to_list() == [1, None]


def test_a_gain_too_small_for_any_one_setting_is_found_over_all_of_them():
    axes = effects_of(language_models())
    assert list(axes)[-1] == "lr"
    lion, sgd = axes["optimizer"].effects
    assert (lion.verdict, sgd.verdict) == ("better", "worse")
    assert lion.claim.change.low < -0.02 < lion.claim.change.high
    assert (sgd.settings, sgd.left_out) == (16, 8)


@pytest.mark.parametrize(
    ("gain", "verdict"),
    [
        (lambda cell: 3 if cell["b"] else -1, "depends on b"),
        (lambda cell: 1 if cell["b"] == cell["c"] else -1, "depends on"),
        (lambda cell: 3 * cell["b"], "worse"),
        (lambda cell: nan, "no value"),
    ],
)
def test_an_effect_that_is_reversed_somewhere_names_no_winner(gain, verdict):
    def measure(cell, noise):
        return {"loss": (gain(cell) if cell["a"] else 0) + noise / 50}

    [effect] = effects_of(build_results(crossed(measure, a=[0, 1], b=[0, 1], c=[0, 1])))[
        "a"
    ].effects
    assert effect.verdict.startswith(verdict)


def test_the_baseline_is_the_given_one_or_the_first_that_did_not_diverge():
    results = build_results(crossed(lambda c, e: {"loss": e if c["k"] < 3 else nan}, k=[3, 2, 1]))
    assert effects_of(results)["k"].baseline == "2"
    assert effects_of(results, given={"k": "1"})["k"].baseline == "1"


def test_one_wild_value_does_not_hide_the_effect_of_another():
    def measure(cell, noise):
        return {"loss": {1: noise / 50, 2: 0.1 + noise / 50, 3: 1e6 * noise}[cell["lr"]]}

    tame, wild = effects_of(build_results(crossed(measure, lr=[1, 2, 3])))["lr"].effects
    assert (tame.verdict, wild.verdict) == ("worse", "not compared")
