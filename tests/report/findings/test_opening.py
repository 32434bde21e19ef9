"""The report's first sentences, and what it says of runs that went wrong."""

import math
import re

import pytest

from orchestrator.analysis.labels import value_label
from orchestrator.description import View
from orchestrator.report.wording import number
from orchestrator.trial import Rule
from tests.report import studies
from tests.report.studies import crossed
from tests.synthetic import build_results, summary_table

LOWER = (View(better="lower"),)


def test_a_grid_of_four_axes_opens_with_what_is_true_of_it(report):
    written = report(studies.language_models())
    best, *axes, trouble, direction = written.lines
    assert written.findings[:4] == written.lines[:4] and len(axes) == 2
    assert best.startswith("At tokens = 64M: loss is lowest with width = 512, optimizer = ")
    assert "lr = 0.001 (" in best and "best" not in best
    for truth in (
        "loss falls with tokens in all 16 settings that finished",
        "lower with optimizer = lion and",
        "higher with sgd (in 16 of 24 settings) than with adamw",
        "falls and then rises with lr on average",
        "from 0.0001 to 0.001 and by",
        "lower with width = 512 than with 128",
    ):
        assert truth in " ".join(axes)
    assert trouble == (
        "16 of 40 cells with optimizer = lion and lr = 0.01 failed (RuntimeError: exploded); "
        "all 40 cells with optimizer = sgd and lr = 0.01 diverged (NaN in loss from step 450)."
    )
    assert "add `report: {better: lower}`" in direction
    assert "64000000" not in written.text and "e+07" not in written.text
    assert "64M" in written.plots(1)[0]["layout"]["xaxis"]["ticktext"]

    assert "NaN in 5 of 5 seeds from step 450" in str(written.plots(1)[-1]["layout"])
    training = written.plots(5)
    assert any("NaN in 5 of 5 seeds from step 450" in str(plot["layout"]) for plot in training)
    assert "tokens = 1M, width = 128, optimizer = lion, lr = 0.01 failed 0 and 1" in written.text
    assert '<a href="#health"' in written.source.split("<details")[0]
    rows = re.findall(r"<tr>(<td>.*?)</tr>", written.source)
    gone = [row for row in rows if "5 NaN" in row or "lr = 0.01, optimizer = sgd" in row]
    assert gone and all("diverged" in row and "undecided" not in row for row in gone)


def test_many_axes_and_every_kind_of_trouble_still_take_five_sentences(report):
    def measure(cell, noise):
        level = sum(cell[name] for name in "abcdef") + noise / 100
        return {"loss": {1: level, 2: math.nan if cell["seed"] else -level}, "val": {1: 1, 2: 0}}

    rows = crossed(measure, 3, **{name: [0, 1] for name in "abcdef"})
    rows[0] = dict.fromkeys("abcdef", 0) | {"state": "cancelled"}
    lines = report(build_results(rows, select=Rule("val"))).lines
    assert len([line for line in lines if "left out" not in line]) == 5


def test_a_winner_that_depends_on_another_axis_is_not_named_overall(report):
    def measure(cell, noise):
        return {"loss": (cell["by"] == "b") * (3 if cell["lr"] == 1 else -1) + noise / 50}

    said = report(build_results(crossed(measure, by="ab", lr=[1, 2]), views=LOWER)).said
    assert "from by = a to b depends on lr: it falls at lr = 2 and rises at lr = 1" in said
    assert "higher with by = b" not in said


def test_a_fall_is_not_quoted_past_the_bottom_of_a_valley(report):
    levels = {1e-5: 1.4, 1e-4: 1.1, 1e-3: 1.0, 1e-2: 1.1}
    rows = crossed(lambda cell, noise: {"loss": levels[cell["lr"]] + noise / 50}, 3, lr=levels)
    best, effect = report(build_results(rows, views=LOWER)).lines
    assert best.startswith("lr = 0.001 has the best mean loss")
    assert "from 1e-05 to 0.001, and may turn outside that range" in effect


def test_one_seed_names_the_best_mean_and_claims_nothing_more(report):
    rows = crossed(lambda _, noise: {"loss": noise}, 1, by="abc", lr=[1, 2])
    best, axes = report(build_results(rows, views=LOWER)).lines
    assert "but one seed cannot tell it from any other setting" in best
    assert "it takes two to show an effect of" in axes


def test_divergence_after_the_selected_step_shows_in_training_and_a_passing_inf_does_not(report):
    def measure(cell, noise):
        late, passing = (math.nan, 1) if cell["k"] == "late" else (1, math.inf)
        return {"loss": {1: 2 + noise, 2: passing, 3: late}, "val": {1: 1, 2: 0, 3: 0}}

    views = (View(y="loss"), View("training", y="loss"))
    written = report(
        build_results(crossed(measure, k=["late", "fine"]), select=Rule("val"), views=views)
    )
    assert "All 5 cells with k = late diverged (NaN in loss from step 3)." in written.lines
    assert "NaN" not in str(written.plots(1)[0]["layout"])
    assert "late: NaN in 5 of 5 seeds from step 3" in str(written.plots(2)[0]["layout"])


def test_runs_that_were_stopped_early_are_named_marked_and_never_bold(report):
    rows = crossed(
        lambda cell, noise: {"loss": (cell["k"] == "whole") + noise / 50}, k=["cut", "whole"]
    )
    for row in rows[:2]:
        row["stopped_early"] = "loss below 0.5"
    results = build_results(rows, views=(View("table", better="lower"), View(x="k")))
    written = report(results)
    assert "with 2 stopped early" in written.lines[0]
    assert written.lines[-1] == "2 of 5 cells with k = cut were stopped early (loss below 0.5)."
    assert "k = cut stopped early 0 and 1 loss below 0.5" in written.text
    assert "2 of 5 seeds stopped early" in str(written.plots(2)[0]["layout"])
    assert "†" in written.text and "<td><b>" not in written.source
    assert summary_table(results)["stopped_early"].to_list() == [2, 0]


@pytest.mark.parametrize(
    ("encoded", "label"),
    [
        ("64000000", "64M"),
        ("16000000.0", "16M"),
        ("1500000000", "1.5B"),
        ("1048576", "1,048,576"),
        ("1280", "1,280"),
        ("0.30000000000000004", "0.3"),
        ("[1000,2000]", "[1000, 2000]"),
        ("true", "true"),
    ],
)
def test_a_number_has_one_spelling(encoded, label):
    assert value_label(encoded) == label
    assert number(64e6) == "64M"
