import math
import re

import pytest

from orchestrator.analysis.stats.intervals import Estimate
from orchestrator.description import AdaptiveSeeds, View
from orchestrator.errors import InputError
from orchestrator.report.wording import estimate
from orchestrator.trial import Rule
from tests.report import studies
from tests.report.studies import crossed
from tests.synthetic import build_results


def falling(cell, noise):
    return {"loss": 1 / cell["N"] + noise / 1000}


def test_a_fall_is_given_in_numbers_with_its_floor(report):
    written = report(studies.sample_size())
    assert "error falls from 0.41" in written.on("target = 15:")
    far = written.on("target = 90:")
    assert "error falls from 0.799 at N = 20 to 0.764 at N = 1,280" in far
    assert "n = 5, 359 test examples" in far
    low, high = map(float, re.search(r"floor would be \S+ \[(\S+), (\S+)\]", far).groups())
    assert 0.7 < low <= 0.76 <= high


def test_a_fall_that_the_ends_do_not_confirm_is_not_claimed_of_them(report):
    def measure(cell, noise):
        first = [0.95, 0.7, 0.9, 0.75, 0.85][cell["seed"]]
        return {"loss": {1: first, 2: 0.85, 4: 0.82, 8: 0.8}[cell["N"]] + noise / 1000}

    written = report(build_results(crossed(measure, N=[1, 2, 4, 8])))
    assert "no clear change from 0.8300 at N = 1 to 0.8000 at N = 8" in written.said
    assert "though it does fall between N = 2 and 8" in written.said
    assert "<td>partly falling, with no clear change overall</td>" in written.source


def test_a_negative_floor_is_not_quoted_for_a_positive_curve(report):
    def measure(cell, noise):
        floor = -0.02 + 0.02 * (cell["seed"] - 2)
        return {"loss": floor + cell["N"] ** -0.5 + noise / 10_000}

    written = report(build_results(crossed(measure, N=[1, 2, 4, 8, 16, 32])))
    assert "does not show a floor above zero" in written.text
    assert "floor would be" not in written.text


def test_a_floor_that_the_curve_has_passed_is_not_quoted(report):
    means = {4: 0.28, 16: 0.048, 64: 0.02, 256: 0.003}
    rows = crossed(lambda cell, noise: {"loss": means[cell["N"]] * (1 + noise / 50)}, N=means)
    line = report(build_results(rows, views=(View(goal=0.004),))).on("loss")
    assert "already passed its floor" in line
    assert "will not reach" not in line


def test_a_goal_gets_a_range_or_a_refusal(report):
    written = report(studies.sample_size(views=(View(x="N", y="error", goal=0.05),)))
    assert "no practical value of N would reach 0.05" in written.on("target = 90:")
    near = re.search(r"about \S+ \[(\S+), (\S+)\]", written.on("target = 15:"))
    low, high = (float(end.replace(",", "")) for end in near.groups())
    assert low <= 20 * (0.4 / 0.04) ** (1 / 0.7) <= high


def test_doubling_domains_is_compared_with_doubling_their_size(report):
    line = report(studies.budget()).lines[0]
    assert "doubling the domains is better" in line
    low, high = map(float, re.search(r"difference \S+ \[(\S+), (\S+)\]", line).groups())
    assert low <= 0.02 <= high


def test_the_report_counts_the_conclusions_that_another_rule_changes(report):
    written = report(studies.algorithms())
    assert "worse in 4 of 4" in written.on("irm against erm")
    assert "do not tell it from algorithm = erm" in written.on("Averaged over target")
    assert "With the selection rule oracle_step (peeks at the target), the best" in written.said
    assert "11 of 19 conclusions depend on the rule" in written.said


def test_a_peeking_rule_is_named_before_any_finding(report):
    assert "peeks at the target" in report(studies.algorithms(), "oracle_step").lines[0]


def test_selecting_by_the_reported_metric_counts_as_peeking(report):
    rows = crossed(lambda _, noise: {"loss": {1: noise, 2: 0}}, N=[1, 2])
    assert "peeks at loss" in report(build_results(rows), "min:loss").lines[0]


def test_an_unknown_rule_is_the_users_mistake(report):
    with pytest.raises(InputError, match="source_val"):
        report(studies.algorithms(), "sourceval")


@pytest.mark.parametrize(
    ("better", "word"), [(None, "lower"), ("lower", "better"), ("higher", "worse")]
)
def test_a_direction_is_never_guessed_from_a_name(report, better, word):
    rows = crossed(lambda cell, noise: {"loss": len(cell["by"]) + noise / 10}, by=["adam", "sgd"])
    written = report(build_results(rows, views=(View(baseline={"by": '"adam"'}, better=better),)))
    assert written.on("sgd against adam").startswith(f"sgd against adam: loss is {word} (")
    assert ("has the best mean" in written.said) == bool(better)
    assert ("add `better: lower`" in written.said) == (not better)


def test_holms_correction_covers_the_slices_that_selectors_hide(report):
    def measure(cell, _):
        # Alone, this difference has p = 0.029.
        return {"loss": [1.0, 1.3, 0.7][cell["seed"]] * (cell["by"] == "b") + cell["seed"]}

    def results(settings):
        rows = crossed(measure, 3, by=["a", "b"], k=range(settings))
        return build_results(rows, views=(View("forest", baseline={"by": '"a"'}),))

    assert "loss is higher" in report(results(1)).text
    assert "loss is higher" not in report(results(30)).text


def test_one_seed_gives_no_trend_and_no_interval(report):
    [line] = report(build_results(crossed(falling, 1, N=[1, 2, 4, 8]))).lines
    assert "takes two seeds" in line
    assert "[" not in line


def test_no_variance_is_said_to_be_none(report):
    [line] = report(build_results(crossed(lambda *_: {"loss": 0.1}, 3, N=[1, 2, 4]))).lines
    assert "loss is identical" in line
    assert "the same in every seed" in line


def test_all_nan_is_counted_and_nothing_is_concluded(report):
    finding, trouble = report(build_results(crossed(lambda *_: {"loss": math.nan}, N=[1, 2]))).lines
    assert trouble == "All 10 cells diverged (NaN in loss)."
    assert finding.startswith("loss has no finite value")


def test_groups_that_lost_seeds_or_have_stale_results_are_marked(report):
    rows = crossed(falling, N=[1, 2, 4, 8])
    rows[0] = {"N": 1, "seed": 0, "state": "failed", "cause": "ValueError: no luck"}
    rows[1] = {"N": 1, "seed": 1}
    rows[5] = {"N": 2, "seed": 0, "state": "stale", "stale": True, "changed": '["a.py changed"]'}
    rows[6]["packages"], rows[7]["packages"] = '{"lib": "1.0"}', '{"lib": "2.0"}'
    written = report(build_results(rows, sets=("N=[1, 2, 4, 8]",), text="workload: train"))
    assert [line.split()[0] for line in written.lines[:2]] == ["Unfinished:", "Stale:"]
    assert "(a.py changed). Means leave out 1 of them" in written.lines[1]
    assert written.lines[2] == "These results ran under different versions of lib (1.0 and 2.0)."
    assert "n = 3; † 2 groups are marked" in written.lines[3]
    assert written.lines[4] == "1 of 5 cells with N = 1 failed (ValueError: no luck)."
    for expected in (
        "1 failed, 1 missing",
        "1 stale and left out",
        "1 ValueError: no luck N = 1, seed = 0",
        "orch submit study.yaml --set 'N=[1, 2, 4, 8]' workload: train",
    ):
        assert expected in written.text
    hollow = written.plots()[0]["data"][-1]
    assert (hollow["marker"]["color"], hollow["x"]) == ("white", [1, 2])


def test_a_group_at_the_adaptive_maximum_is_marked(report):
    rows = crossed(lambda cell, noise: {"loss": noise * cell["spread"]}, 6, spread=[1e-4, 1])
    written = report(build_results(rows, adaptive=AdaptiveSeeds(4, 6, 0.01, "loss")))
    assert "† stopped at the maximum of seeds)" in written.on("loss shows")
    assert "Stein" in written.text


def test_a_metric_that_some_cells_lack_is_judged_where_it_exists(report):
    def measure(cell, noise):
        return {"other": 1} | (falling(cell, noise) if cell["kind"] == "a" else {})

    written = report(build_results(crossed(measure, N=[1, 2, 4], kind=["a", "b"])))
    assert "loss falls" in written.on("kind = a")
    assert "no finite value" in written.on("kind = b")


def test_a_grid_without_results_says_so(report):
    written = report(build_results([{"N": 1}, {"N": 2}]))
    assert written.lines[0].startswith("Unfinished: 0 of 2 cells done")
    assert "nothing to conclude" in written.text


def test_a_search_reports_the_selected_draw_and_other_rules_show_each(report):
    rows = crossed(
        lambda cell, noise: {"val": cell["draw"], "test": cell["draw"] * 10 + noise / 100},
        draw=[0, 1, 2],
    )
    rows = [row | {"lr": row["draw"] + row["seed"] / 10} for row in rows]
    written = report(build_results(rows, searched=("lr",), select=Rule("val")))
    assert float(written.lines[0].split()[2]) == pytest.approx(20, abs=0.05)
    assert "so each is a group" in written.text


def test_the_terminal_gets_a_screenful_without_control_characters(report):
    rows = crossed(falling, 2, N=[1, 2], name=[f"\x1b[2J{i}" for i in range(30)])
    written = report(build_results(rows, views=(View(x="N"),)))
    assert len(written.lines) <= 5
    assert "\\x1b[2J" in written.said
    assert "\x1b" not in written.said


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ((0.41234, 0.39, 0.43468), "0.412 [0.390, 0.435]"),
        ((0.70012, 0.7, 0.70024), "0.70012 [0.70000, 0.70024]"),
        ((-12345.6, -13000, -11691.2), "−12,346 [−13,000, −11,691]"),
        ((2e-7, 1e-7, 3e-7), "2e-07 [1e-07, 3e-07]"),
        ((0.1, 0.1, 0.1 + 1e-17), "0.100"),
        ((0.25,), "0.250"),
        ((-0.0001, -0.02, 0.0198), "0.000 [−0.020, 0.020]"),
    ],
)
def test_an_estimate_has_the_digits_that_its_interval_warrants(values, text):
    assert estimate(Estimate(3, *values)) == text


def test_a_change_says_so_when_it_rests_on_fewer_seeds_than_its_ends(report):
    def measure(cell, noise):
        return {"loss": math.nan} if (cell["N"], cell["seed"]) == (8, 0) else falling(cell, noise)

    written = report(build_results(crossed(measure, N=[1, 2, 4, 8])))
    assert any("in the 4 seeds that both ends have" in line for line in written.lines)


def test_the_means_that_a_trend_quotes_move_with_its_change(report):
    losses = {1: [5, 6, 7], 2: [4, 5.01, 6, 20, 21, 22]}
    rows = crossed(lambda cell, _: {"loss": losses[2][cell["seed"]]}, 6, N=[2])
    rows += crossed(lambda cell, _: {"loss": losses[1][cell["seed"]]}, 3, N=[1])
    said = report(build_results(rows)).said
    assert "from 6.00 at N = 1 to 5.00 at N = 2, in the 3 seeds that both ends have" in said
