import json
import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats

from orchestrator.description import View
from orchestrator.errors import InputError
from orchestrator.report.page import sections
from orchestrator.report.page.assembly import write_report
from orchestrator.report.page.views import KINDS
from tests.report import studies
from tests.report.studies import crossed
from tests.synthetic import build_results


def noisy(_, noise):
    return {"loss": noise}


def test_a_band_is_the_t_interval_on_a_log_axis_with_a_dashed_extrapolation(report):
    rows = crossed(lambda cell, noise: {"loss": cell["N"] ** -0.5 + noise / 1e3}, N=studies.SIZES)
    plot = report(build_results(rows)).plots()[0]
    first = [row["metrics"]["loss"] for row in rows[:5]]
    [band] = [trace for trace in plot["data"] if "fill" in trace]
    drawn = sorted(y for x, y in zip(band["x"], band["y"], strict=True) if x == 20)
    assert drawn == pytest.approx(stats.t.interval(0.95, 4, np.mean(first), stats.sem(first)))
    assert plot["layout"]["xaxis"]["type"] == "log"
    [dashed] = [trace for trace in plot["data"] if trace.get("line", {}).get("dash") == "dash"]
    assert (dashed["x"][0], dashed["x"][-1]) == (1280, 5120)


def test_six_axes_show_every_group_and_average_none(report):
    axes = {name: [1, 2] for name in "abc"} | {name: ["x", "y"] for name in "def"}
    rows = crossed(noisy, 1, **axes)
    plots = report(build_results(rows)).plots()
    drawn = [y for plot in plots for trace in plot["data"] if "name" in trace for y in trace["y"]]
    assert sorted(drawn) == pytest.approx(sorted(row["metrics"]["loss"] for row in rows))


def test_no_axis_gives_the_mean(report):
    [line] = report(build_results(crossed(lambda cell, _: {"loss": cell["seed"]}, 3))).lines
    assert line == "loss is 1.00 [−1.48, 3.48] (n = 3)."


def test_a_baseline_stays_in_sight_for_each_value_that_it_ignores(report):
    rows = crossed(noisy, N=[1, 2], by=["erm"]) + crossed(
        noisy, N=[1, 2], by=["irm"], weight=range(8)
    )
    plots = report(build_results(rows, views=(View(x="N", color="by"),))).plots()
    assert [[t["name"] for t in plot["data"] if "name" in t] for plot in plots] == [
        ["erm", "irm"]
    ] * 8


def test_a_value_keeps_its_colour_in_every_view(report):
    written = report(studies.sample_size(views=(View(), View(where={"target": ("45", "90")}))))
    colours = [written.curves(view)["90"]["line"]["color"] for view in (1, 2)]
    assert colours[0] == colours[1] != written.curves(2)["45"]["line"]["color"]


def test_views_that_flags_emptied_or_made_constant_degrade(report):
    rows = crossed(noisy, N=[8], target=[1, 2])
    views = (View(where={"N": ("4",)}), View(x="N", y="los", color="target", baseline={"N": "4"}))
    written = report(build_results(rows, views=views))
    assert written.lines[:3] == [
        "View 1: no cell has N = 4, so it is left out.",
        'View 2: "los" is not among loss, so it shows loss.',
        "View 2: there is nothing to compare with N = 4.",
    ]
    assert list(written.curves()) == ["1", "2"]


def test_a_table_averages_within_seeds_and_bolds_what_is_not_worse(report):
    source = report(studies.algorithms()).source
    rows = re.findall(r"<tr><td>(erm|irm|coral)</td>(.*?)</tr>", source)[:3]
    assert [(name, cells.count("<b>")) for name, cells in rows] == [
        ("erm", 5),
        ("irm", 0),
        ("coral", 5),
    ]
    *means, average = map(float, re.findall(r"<b>(.*?)</b>", rows[0][1]))
    assert average == pytest.approx(np.mean(means), abs=1e-3)


def test_training_curves_and_hulls_appear_unasked(report):
    written = report(studies.with_points(studies.algorithms()))
    assert written.curves(5)["erm"]["x"] == [100, 200, 300, 400]
    hull = next(
        t for t in written.plots(6)[0]["data"] if "fill" in t and t["legendgroup"] == "kept"
    )
    assert set(zip(hull["x"], hull["y"], strict=True)) == {(-1, -1), (-1, 1), (1, -1), (1, 1)}


def test_points_on_a_line_have_no_hull(report):
    results = build_results(crossed(noisy, 1))
    table = json.dumps({"line": {"x": [0, 1, 2, float("nan")], "y": [0, 1, 2, 3]}})
    [trace] = report(replace(results, points={results.cells["cell"][0]: table})).plots(2)[0]["data"]
    assert trace["x"] == [0, 1, 2]


def test_published_values_are_those_of_the_rule_within_our_range(report, shared):
    rows = crossed(
        lambda _, noise: {"accuracy": 0.7 + noise / 100}, E=[4, 8], algorithm=["erm", "irm"]
    )
    view = View(x="E", published="colored_mnist_published.csv")
    written = report(build_results(rows, views=(view,), path=str(shared / "reference/grid.yaml")))
    traces = written.plots()[0]["data"]
    [irm] = [t for t in traces if "irm published (source_val)" in t.get("hovertext", [""])[0]]
    assert (irm["x"], irm["y"]) == ([4, 6, 8], [0.55, 0.591, 0.6278])
    assert "0.6278 ± 0.0031" in written.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "is missing"),
        ("", "it is empty"),
        ("N,loss\n1,low\n", 'line 2: "low" in the column loss is no number'),
        ("N,error\n1,0.5\n", 'has no column "loss"'),
        ("N,loss\n1,0.5\n1,0.4\n", "several rows for one group, such as lines 2 and 3"),
        ("size,loss\n1,0.5\n", '"size" is no parameter or metric'),
        ("N,dataset,loss\n1,other,0.5\n", "no row with this grid's parameters"),
    ],
)
def test_an_unusable_published_file_is_named_with_its_cause(report, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "paper.csv").write_text(content)
    rows, view = crossed(noisy, N=[1, 2], dataset=["ours"]), View(published="paper.csv")
    notice = report(build_results(rows, views=(view,), path=str(tmp_path / "grid.yaml"))).lines[0]
    assert str(tmp_path / "paper.csv") in notice
    assert cause in notice


def test_another_grids_metrics_stand_beside_each_target(report):
    views = (View(x="N", y="error", color="target", beside="distances"),)
    assert "orch submit distances.yaml" in report(studies.sample_size(views=views)).lines[0]

    def measure(cell, _):
        return {
            "distance": cell["target"] / 50 + (cell["seed"] - 0.5) / 100,
            "verdict": "outside" if cell["target"] > 30 else "inside",
        }

    other = build_results(crossed(measure, 2, target=[15, 90]), name="distances")
    text = report(studies.sample_size(views=views, beside={"distances": other})).text
    ours = r"90 0\.76\d \S+ \S+ n = 5, 359 test examples"
    assert re.search(ours + r" 1\.80\d? \S+ \S+ n = 2 outside in 2 of 2 seeds", text)


def test_a_workload_with_only_text_gets_a_table(report):
    rows = crossed(lambda cell, _: {"verdict": "no" if cell["seed"] else "yes"}, 3, N=[1])
    assert report(build_results(rows)).lines == ['verdict is "no" (in 2 of 3 seeds, yes in 1).']


def test_a_large_grid_says_what_it_left_out(report, monkeypatch):
    monkeypatch.setattr(sections, "MOST_WORK", 100)
    rows = crossed(lambda _, noise: {"loss": noise, "time": 1}, 1, x=range(250), h=range(14))
    written = report(build_results(rows, views=(View(x="x"),)))
    assert "all but 200 evenly spaced values of x, which has 250" in written.text
    assert "all but 12 of 14 choices of h" in written.text
    assert "to keep the page small: time" in written.text
    assert "left out" in written.lines[0]


def test_a_path_that_cannot_be_written_is_the_users_mistake(tmp_path):
    with pytest.raises(InputError, match="cannot write the report"):
        write_report(studies.budget(), tmp_path)


NAMES = st.sampled_from([None, "N", "E", "by", "case"])
NUMBERS = st.sampled_from([0.0, 0.5, -3.0, 1e12, float("nan"), float("inf")])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    cells=st.lists(
        st.fixed_dictionaries(
            {"seed": st.integers(0, 2)},
            optional={
                "N": st.sampled_from([0, 1, 8, 64]),
                "E": st.sampled_from([2, 4, None]),
                "by": st.sampled_from(["a", "", [0, 30]]),
            },
        ),
        min_size=1,
        max_size=25,
        unique_by=lambda cell: json.dumps(cell, sort_keys=True),
    ),
    view=st.builds(
        View,
        st.sampled_from(list(KINDS)),
        x=NAMES,
        color=NAMES,
        average=st.booleans(),
        baseline=st.sampled_from([{}, {"by": '"a"'}, {"N": "8"}]),
        better=st.sampled_from([None, "lower"]),
        goal=st.sampled_from([None, 0.1]),
        log_x=st.none() | st.booleans(),
        log_y=st.none() | st.booleans(),
    ),
    data=st.data(),
)
def test_any_ragged_results_give_figures_of_valid_json(report, cells, view, data):
    logged = st.just({}) | NUMBERS.map(lambda v: {"metrics": {"loss": {0: 1.0, 5: v}}})
    written = report(build_results([cell | data.draw(logged) for cell in cells], views=(view,)))
    assert written.lines
    for text in re.findall(r'json">(.*?)</script>', written.source):
        json.loads(text, parse_constant=pytest.fail)


def test_a_note_that_holds_in_one_panel_is_a_line_style_and_no_second_colour(report):
    rows = crossed(noisy, N=[1, 2], source=["a", "b"], target=["a", "b"])
    rows = [row | {"note": "seen" if row["source"] == row["target"] else None} for row in rows]
    view = View(x="N", color="target", facet=("source",))
    traces = report(build_results(rows, views=(view,))).plots()[0]["data"]
    assert [trace["name"] for trace in traces if trace["showlegend"]] == ["a", "b", "seen"]
    assert [t["line"]["dash"] for t in traces if t.get("name") == "a"] == ["dot", "solid"]


def test_a_view_that_filters_by_seed_is_told_that_it_cannot(report):
    written = report(build_results(crossed(noisy, N=[1, 2]), views=(View(where={"seed": ("0",)}),)))
    assert '"seed" varies within a group' in written.lines[0]


def test_a_parameter_that_is_called_case_is_an_axis_like_any_other(report):
    rows = crossed(noisy, N=[1, 2], **{"param.case": "abc"})
    assert "b against a" in report(build_results(rows)).text
    view = View(x="N", color="param.case", where={"param.case": ('"a"', '"c"')})
    assert list(report(build_results(rows, views=(view,))).curves()) == ["a", "c"]


def test_beside_keeps_its_views_percent_and_average(report):
    def rows(metric):
        return crossed(lambda p, _: {metric: p["target"] / 10}, method=["a", "b"], target=[1, 2])

    view = View("table", y="acc", percent=True, average_over=("target",), beside="other")
    results = build_results(
        rows("acc"), views=(view,), beside={"other": build_results(rows("gap"))}
    )
    table = report(results).text.partition("acc (%) beside other")[2]
    assert re.search(r"method acc \(%\) gap a 15\b.*? 0\.15", table)
