"""Grids as they really are: half finished, partly diverged, or with seeds that are no seeds."""

import csv
import json
import random
import re

import numpy as np
import pytest
from scipy import stats

from orchestrator.analysis.claims.best import best_settings
from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.study import Study
from orchestrator.description import AdaptiveSeeds, View
from orchestrator.report.export_file import export_frame
from orchestrator.trial import Examples, Rule
from tests.report.studies import crossed
from tests.synthetic import build_results, summary_table

LOWER = (View(better="lower"),)
TABLE = (View("table", rows="by", better="lower"),)


def bold(written):
    return re.findall(r"<tr><td>([^<]*)</td><td><b>", written.source)


def test_the_opening_says_which_real_curves_turn_and_which_level_off(report, shared):
    with (shared / "cases/paper-turn/errors.csv").open() as file:
        rows = [
            {"metrics": {"error": float(row.pop("error"))}} | {k: int(v) for k, v in row.items()}
            for row in csv.DictReader(file)
        ]
    written = report(build_results(rows, views=(View(x="N", color="target"),)))
    assert "falls and then rises with N at target = 120 and 135, turning at" in written.said
    assert "falls and then levels off at target = 30 and 45;" in written.said
    assert "with N on average" not in written.said
    assert "and then rises by 0.043 [0.024, 0.063]" in written.on("target = 135")


def test_a_target_that_does_not_improve_is_not_hidden_in_an_average(report):
    def measure(cell, noise):
        return {"loss": (cell["target"] != "f") / cell["N"] + noise / 1000}

    said = report(build_results(crossed(measure, N=[1, 2, 4], target="abcdef"), views=LOWER)).said
    assert "falls with N at target = a, b, c, d and e; it is flat at target = f" in said


def test_a_gain_that_differs_widely_is_given_where_it_is_least_and_most(report):
    def measure(cell, noise):
        return {"loss": (cell["by"] == "b") * {"x": 0.1, "y": 3}[cell["k"]] + noise / 100}

    said = report(build_results(crossed(measure, by="ab", k="xy"), views=LOWER)).said
    assert re.search(r"a to b depends on k: it is \+0\.\d+ .* at k = x and \+[23].* at k = y", said)


def test_each_value_is_named_beside_its_own_number(report):
    levels = {"a": 5, "b": 4, "c": 2}
    rows = crossed(lambda c, e: {"loss": levels[c["by"]] + e / 1e4}, by=levels)
    said = re.sub(r" \[.*?\]", "", report(build_results(rows, views=LOWER)).said)
    sizes = re.search(r"is (\S+) lower with by = c and (\S+) lower with b than with a", said)
    assert [round(float(size)) for size in sizes.groups()] == [3, 1]


def test_a_last_step_that_is_no_doubling_is_not_called_one(report):
    def measure(cell, noise):
        return {"loss": {1: cell["n"] ** -0.5 + noise / 1e3, 2: noise}, "val": {1: 1, 2: 0}}

    text = report(build_results(crossed(measure, n=[10, 30, 100, 300]), select=Rule("val"))).text
    assert "doubling" not in text and "Last step from 100 to 300" in text


@pytest.mark.parametrize(("metric", "known"), [("test_loss", True), ("test_acc", False)])
def test_a_selection_rule_gives_the_direction_of_its_metric_on_any_split(report, metric, known):
    rows = crossed(lambda _, noise: {"val_loss": noise, metric: noise}, by="ab")
    said = report(build_results(rows, select=Rule("val_loss", "min"))).said
    assert ("does not say whether" not in said) == (f"best mean {metric}" in said) == known


def test_copies_of_one_run_get_no_verdict_and_no_interval(report):
    results = build_results(crossed(lambda c, _: {"loss": ord(c["by"])}, by="ab"), views=TABLE)
    written = report(results)
    assert "significantly" not in written.said and not bold(written)
    assert "no verdict, because seeds that all gave the same number" in written.lines[0]
    assert summary_table(results).select("copied", "low").rows() == [(5, None)] * 2


def fine_tuned(base, seeds=6):
    """`base` names each cell's pre-training run."""
    rows = crossed(lambda c, e: {"loss": ord(c["by"]) + e / 100}, seeds, by="ab")
    rows = [row | {"needs": json.dumps({"base": base(row)})} for row in rows]
    return build_results(rows, views=TABLE)


def test_settings_that_each_rest_on_one_prerequisite_get_no_verdict(report):
    written = report(fine_tuned(lambda cell: cell["by"]))
    assert "no verdict, because seeds that start from one earlier run" in written.lines[0]
    assert "significantly" not in written.said and not bold(written)


def test_a_prerequisite_that_both_sides_share_is_a_condition_of_the_verdict(report):
    line = report(fine_tuned(lambda cell: "shared")).lines[0]
    assert "significantly better" in line and "given one earlier run" in line


def test_seeds_count_once_for_each_prerequisite_run():
    results = fine_tuned(lambda cell: f"{cell['by']}{cell['seed'] // 2}")
    values = results.metrics["value"].to_numpy()[:6].reshape(3, 2).mean(axis=1)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    found = summary_table(results).select("n", "low", "high", "missing").row(0)
    assert found == pytest.approx((3, *expected, 0))


def test_a_half_finished_grid_is_ranked_on_the_seeds_that_settings_share(report):
    def measure(cell, noise):
        return {"loss": (cell["seed"] > 2) - 0.02 * (cell["by"] == "b") + noise / 1000}

    rows = crossed(measure, 6, by="ab")
    for row in rows[3:6]:
        del row["metrics"]
    written = report(build_results(rows, views=TABLE))
    assert bold(written) == ["b"]
    assert written.lines[1].startswith("by = b has the best loss on the seeds that settings share")


def test_a_method_with_settings_of_its_own_is_named_as_not_compared(report):
    def measure(cell, noise):
        return {"loss": (cell["by"] != "sgd") + noise / 100}

    rows = crossed(measure, by=["adamw", "ours"], lr=[1, 2]) + crossed(measure, by=["sgd"], lr=[9])
    written = report(build_results(rows, views=(View("forest", baseline={"by": '"adamw"'}),)))
    assert (
        "by = sgd is not compared" in written.said and "no clear effect of by" not in written.said
    )
    assert "not compared" in written.on("sgd against adamw")


def test_nothing_beyond_the_data_is_said_without_its_condition(report):
    rows = crossed(lambda c, e: {"loss": 3 + c["N"] ** -0.5 + e / 1e3}, N=[1, 2, 4, 8, 16])
    written = report(build_results(rows, views=(View(better="lower", goal=2.3),)))
    assert "has not reached 2.3" in written.said and "would" not in written.said
    assert "If that law held beyond N = 16, no practical value" in written.on("loss falls")


@pytest.mark.parametrize(
    ("wild", "entry"),
    [
        (lambda seed: 10.0 ** (20 + 2 * seed), "2.02e+27 ± 5.54e+27"),
        (lambda seed: 1e200 * (1 + seed / 1e3), "1e+200 ± 1.96e+197"),
        (lambda seed: 1e12 if seed == 1 else 0.5 + seed, "200B ± 555B"),
    ],
)
def test_an_exploded_setting_keeps_its_numbers_and_decides_nothing(report, wild, entry):
    def measure(cell, noise):
        level = cell["by"] + 0.05 * cell["k"] + noise / 1000
        return {"loss": wild(cell["seed"]) if cell["by"] == 1 else level}

    rows = crossed(measure, by=[0.01, 0.1, 1], k=[0, 1])
    written = report(build_results(rows, views=TABLE))
    assert bold(written) == ["0.01"] and entry in written.text
    assert "higher with k = 1" in written.said and "with by = 1 exploded" in written.said


def test_values_that_are_large_by_nature_have_not_exploded():
    rows = crossed(lambda c, e: {"flops": c["N"] * (10 + e)}, N=[1, 10, 1000, 10**5])
    assert "exploded" not in summary_table(build_results(rows)).columns


def test_the_interval_of_a_picked_setting_is_wider_under_steins_rule_too():
    rows = crossed(lambda c, _: {"loss": [0.1, -0.1, 0, 0.05, -0.05][c["seed"] % 5]}, 10, k="ab")
    selection = select(build_results(rows, adaptive=AdaptiveSeeds(3, 10, 0.05, "loss")))
    plain = Study(selection).summary("loss")["high"][0]
    assert best_settings(selection).settings[0].estimate.high > plain


def test_an_undecided_best_setting_recommends_planned_looks(report):
    said = report(build_results(crossed(lambda _, e: {"loss": e}, by="ab"), views=LOWER)).said
    assert said.count("`seeds: {min: 5, max: 30, until: decided}`") == 1


def on_images(images, uncertainty="all", parts=Examples):
    """Two methods that are equally good, but not on the same images."""

    def measure(cell, _):
        hard, luck = random.Random(cell["by"]), random.Random(str(cell))
        return {"error": parts([hard.random() + luck.gauss(0, 0.03) < 0.3 for _ in range(images)])}

    view = View("table", rows="by", better="lower", uncertainty=uncertainty)
    return build_results(crossed(measure, 10, by="ac"), views=(view,))


def test_the_luck_of_a_small_test_set_gives_no_verdict_unless_seeds_alone_are_asked_for(report):
    written = report(on_images(100))
    assert bold(written) == ["a", "c"] and "of the seeds and of the test set" in written.text
    assert "no longer narrow this much, but more test examples would" in written.lines[0]
    asked, stored = report(on_images(100, "seeds")), report(on_images(100, parts=np.mean))
    assert asked.lines == stored.lines and "significantly better" in asked.said
    assert "over seeds alone." in asked.text
    assert "over seeds alone, since no parts of the test set were stored" in stored.text


def test_differences_on_the_same_images_stay_sharp(report):
    def measure(cell, _):
        hard, luck = random.Random(0), random.Random(str(cell))
        gain = 0.02 * (cell["by"] == "b")
        return {"loss": Examples(hard.random() - gain + luck.gauss(0, 0.02) for _ in range(100))}

    written = report(build_results(crossed(measure, by="ab"), views=TABLE))
    assert bold(written) == ["b"] and "allowing for the test set" in written.said


def benchmark(measure, without=None, **view):
    rows = crossed(lambda c, e: {"acc": measure(c, e)}, by="abc", dataset="xy")
    rows = [row for row in rows if (row["by"], row["dataset"]) != without]
    return build_results(rows, views=(View("table", rows="by", better="higher", **view),))


def test_a_setting_that_lacks_part_of_the_average_or_the_most_data_is_named(report):
    line = report(benchmark(lambda c, e: ord(c["by"]) + e / 99, ("c", "y"))).lines[0]
    assert "by = c is not compared, for lack of a result for every dataset" in line
    rows = crossed(lambda c, e: {"loss": ord(c["by"]) + 1 / c["N"] + e / 99}, by="abc", N=[1, 2, 4])
    said = report(build_results(rows[:10] + rows[15:], views=LOWER)).said
    assert "by = a is not compared, for lack of a result at N = 4" in said
    assert "in all 3 settings, on average over the 2 settings with every value" in said


def test_a_perfect_score_among_seeds_that_vary_is_a_result(report):
    def measure(cell, noise):
        return 1 if cell["dataset"] == "y" and cell["by"] != "c" else 0.5 + noise / 99

    written = report(benchmark(measure))
    assert len(re.findall("<b>1</b>|<b>1.0+</b>", written.source)) == 2
    assert "not compared" not in written.text


def test_only_the_setting_that_ignores_its_seed_is_said_to(report):
    rows = crossed(lambda c, e: {"loss": ord(c["by"]) + e / 99 * (c["by"] != "a")}, by="abc")
    written = report(build_results(rows, views=TABLE))
    assert re.findall(r"(\S+ = \S+ \w+) not compared", written.text) == ["by = a is"] * 2
    assert "higher with by = c than with b" in written.said


def test_an_effect_says_where_it_holds_if_the_values_share_only_some_settings(report):
    def measure(cell, noise):
        return {"loss": ord(cell["by"]) + cell["lr"] + noise / 99}

    rows = crossed(measure, by="a", lr=[1, 2, 3]) + crossed(measure, by="b", lr=[3, 4, 5])
    said = report(build_results(rows, views=LOWER)).said
    assert "with by = b (compared only at lr = 3) than with a" in said
    assert "with lr on average" not in said


def test_a_direction_from_the_asked_rule_holds_under_the_others(report):
    def measure(cell, noise):
        steps = {step: ord(cell["by"]) + noise / step for step in (50, 99)}
        return {"val_loss": steps, "loss": steps}

    assert (
        "changes from" not in report(build_results(crossed(measure, by="ab")), "min:val_loss").text
    )


def test_unequal_seeds_make_no_turn_and_a_zigzag_is_no_single_one(report):
    rows = crossed(lambda c, e: {"loss": c["k"] + 9 * c["seed"] + e / 99}, 6, k=[1, 2, 3, 4])
    assert "from 1 to 4 (" in report(build_results(rows[:-3], views=LOWER)).said
    levels = [80, 85, 70, 90, 60]
    rows = crossed(lambda c, e: {"loss": levels[c["k"]] + e / 9}, k=range(5))
    assert "both falls and rises" in report(build_results(rows)).on("loss both")


@pytest.mark.parametrize(
    ("usual", "seeds", "exploded"),
    [
        (1e-3, [1e-3, 2e-3, 50], 1),
        (1e-5, [1e-5, 2e-5, 0.5], 1),
        (1e-3, [5, 20, 80], 3),
        (1e-5, [0.05, 0.1, 0.4], 0),
        (1e-7, [2.3, 2.31, 2.29], 0),
        (0, [0, 0, 3], 0),
    ],
)
def test_a_small_metric_can_explode_but_a_poor_rate_has_not(usual, seeds, exploded):
    def measure(cell, noise):
        return {"loss": seeds[cell["seed"]] if cell["by"] == "c" else usual * (1 + noise / 20)}

    summary = summary_table(build_results(crossed(measure, 3, by="abc"), views=TABLE))
    assert summary.to_dict(as_series=False).get("exploded", [0, 0, 0]) == [0, 0, exploded]


def test_a_pair_that_only_correction_leaves_undecided_says_so_in_every_view(report):
    # Alone, b against a has p = 0.029, which three comparisons make 0.087.
    gains = {"a": [0, 0, 0], "b": [1.0, 1.3, 0.7], "c": [9, -3, 0], "d": [0, 9, -3]}
    rows = crossed(lambda c, _: {"loss": gains[c["by"]][c["seed"]] + c["seed"]}, 3, by=gains)
    view = View("table", rows="by", better="lower", baseline={"by": '"a"'})
    written = report(build_results(rows, views=(view,)))
    corrected = "after Holm's correction for 3 comparisons"
    for start in ("by = a has the best", "loss shows no clear effect", "b against a"):
        assert corrected in written.on(start)
    assert corrected not in written.on("c against a")
    assert "Tested alone, by = b would be significantly worse" in written.text


def test_the_best_average_names_the_place_where_another_setting_wins(report):
    def measure(cell, noise):
        return {"loss": cell["m"] * {15: -3, 45: 1}[cell["target"]] + noise / 10}

    rows = [row | {"note": "held out"} for row in crossed(measure, m=[0, 1], target=[15, 45])]
    written = report(build_results(rows, views=LOWER, eval_only=("target",)))
    assert written.lines[0].startswith("Averaged over target: m = 1 has the best mean loss")
    assert "; at target = 45, m = 0 is significantly better (" in written.lines[0]
    assert written.text.count("held out") == 1


def test_seeds_that_tie_in_one_metric_but_differ_in_another_stay_in_an_average(report):
    def measure(cell, noise):
        tied = (cell["by"], cell["k"]) == ("a", "x")
        return {"acc": 0.5 if tied else 0.7 + noise / 100, "loss": noise}

    results = build_results(crossed(measure, 2, by="ab", k="xy"), views=(View(y="acc"),))
    effects = export_frame(select(results), effects=True).filter(metric="acc").sort("axis")
    assert effects.select("baseline", "settings").rows() == [("a", 2), ("x", 2)]


def test_a_rule_that_cannot_choose_a_listed_value_changes_no_conclusion(report):
    def measure(cell, noise):
        return {"acc": (cell["m"] == "b") + noise / 100, "val": cell["lr"] + noise}

    rows = [
        row | {"group": row["m"], "case": row["m"]} for row in crossed(measure, m="ab", lr=[1, 2])
    ]
    keys = {
        "select": Rule("val"),
        "select_over": ("lr",),
        "labels": {"case": "Method", "b": "Base"},
    }
    said = report(build_results(rows, views=(View(y="acc", better="higher"),), **keys)).said
    assert "Base has the best" in said and "changes" not in said and "labels" not in said


def test_a_setting_that_left_a_race_early_keeps_its_weight_in_an_effect(report):
    def measure(cell, noise):
        return {"loss": (cell["k"] == "y") * {"a": 3, "b": 9, "c": 12}[cell["by"]] + noise / 1e3}

    rows = [r for r in crossed(measure, 8, by="abc", k="xy") if r["by"] != "a" or r["seed"] < 3]
    race = AdaptiveSeeds(3, 8, until="decided")
    results = build_results(rows, earlier_adaptive=race)
    effect = export_frame(select(results), effects=True).filter(axis="k")
    assert effect["mean"].item() == pytest.approx(8, abs=0.01)
    text = report(results).text
    assert "n = 3 to 8" in text and "the 3 looks that decided" in text


def test_an_average_never_mixes_two_versions(report):
    rows = crossed(lambda _, noise: {"loss": 1 + noise / 100}, by="ab", k="xy")
    old = {"stale": True, "outdated": True}
    rows = [row | old if (row["by"], row["k"]) == ("b", "y") else row for row in rows]
    for keys in ({"columns": "k", "average": True}, {"average_over": ("k",)}):
        written = report(build_results(rows, views=(View("table", rows="by", **keys),)))
        assert re.search(r"<tr><td>b</td>.*<td>no value†\s*</td></tr>", written.source)
