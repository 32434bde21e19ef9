"""Labels, several metrics, metrics along x, included grids, and keys that a kind cannot use."""

import re
import subprocess
from dataclasses import fields, replace

import numpy as np
import pytest

from orchestrator.analysis.selecting.selection import select
from orchestrator.description import View
from orchestrator.errors import InputError
from orchestrator.grid.cells.checks.view_keys import view_of
from orchestrator.report.export_file import write_export
from orchestrator.report.page.views import KINDS
from orchestrator.report.paper.single_figure import figure_of
from orchestrator.trial import Rule
from orchestrator.view_kinds import COMMON_KEYS
from tests.report.studies import crossed
from tests.synthetic import build_results


def scaling(*views, **described):
    """Flops are size × tokens. At equal flops, the larger size is 0.2 worse."""

    def measure(cell, noise):
        flops = cell["size"] * cell["tokens"]
        loss = 9 / flops + 0.2 * (cell["size"] > 1) + noise / 100
        curve = {"train": {1: 2 + noise, 2: 1 + noise}, "seen": {1: flops / 2, 2: flops}}
        return {"test_loss": loss, "acc": 0.5 - loss / 100, "flops": flops, "lr": "high", **curve}

    return build_results(crossed(measure, size=[1, 2], tokens=[1, 2, 4]), views=views, **described)


def exported(results, path, **flags):
    write_export(select(results), path, **(flags or {"summary": True}))
    return path.read_text()


def test_labels_replace_names_in_all_that_people_read_and_in_nothing_that_programs_do(
    report, tmp_path
):
    def measure(cell, noise):
        loss = 1 / cell["num_x"] + (cell["algo"] == "erm_v2") + noise / 100
        return {"test_loss": {1: 3 + noise, 2: np.nan if cell["seed"] == 4 else loss}}

    rows = crossed(measure, algo=["erm_v2", "ours_v2"], num_x=[1, 2, 4, 8], wd=[0.001, 1])
    labels = {"test_loss": "Test loss", "algo": "Method", "erm_v2": "ERM", "ours_v2": "Ours"}
    baseline = {"algo": '"erm_v2"'}
    views = [View(x="num_x", color="algo", better="lower", labels={"num_x": "Images"})]
    views += [View(kind, baseline=baseline) for kind in ("table", "heatmap")]
    views += [View("law", over=("num_x",)), View("pareto", x="num_x")]
    results = build_results(rows, views=tuple(views), labels=labels | {"wd=1e-3": "weak"})
    written = report(results)
    drawn = re.findall(r'json">(.*?)</script>', written.source)
    texts = [written.said, written.text.split("Provenance")[0], *drawn]
    texts += [
        exported(results, tmp_path / "t.md", **{flag: True}) for flag in ("summary", "effects")
    ]
    for text in texts:
        assert not re.findall(r".{20}(?:test_loss|algo|_v2|num_x|wd = 0\.001).{20}", text)
    assert "Method = Ours" in written.said and "wd = weak" in written.text
    assert "erm_v2,1,0.001,test_loss" in exported(results, tmp_path / "t.csv")


def test_a_misspelled_label_is_pointed_out(report):
    notice = report(scaling(labels={"test_los": "Loss", "not_logged_yet": "Later"})).lines[0]
    assert notice == 'labels: nothing is called "test_los"; did you mean "test_loss"?'


def test_a_table_has_a_column_for_each_metric_with_its_own_direction(tmp_path):
    keys = {
        "y": ["test_loss", "acc", "flops", "lr"],
        "better": {"test_loss": "lower", "acc": "higher"},
    }
    view = view_of({"kind": "table", **keys}, scaling().cells)
    text = exported(scaling(view), tmp_path / "t.md")
    assert "| size | tokens | test_loss | acc | flops | lr |" in text
    [best] = [line for line in text.splitlines() if "**" in line]
    assert re.fullmatch(r"\| 2 \| 4 \| \*\*1\.3.*\*\* \| \*\*0\.48.*\*\* \| 8\S*† \| high \|", best)
    assert "lower for test_loss, higher for acc and unknown for flops" in text

    crossing = exported(scaling(replace(view, rows="tokens", columns="size")), tmp_path / "t.md")
    assert "| tokens | test_loss: 1 | test_loss: 2 | acc: 1 | acc: 2 |" in crossing


def test_one_direction_does_not_make_another_metrics_worst_entry_bold(tmp_path):
    view = View("table", y="test_loss", more_y=("acc",), better="lower")
    assert exported(scaling(view), tmp_path / "t.md").count("**") == 2


def test_a_metric_along_x_places_each_group_at_its_mean():
    figure = figure_of(scaling(), View(x="flops", y="test_loss", color="size"))
    curves = {trace.name: trace for trace in figure.data if trace.name}
    assert (curves["1"].x, curves["2"].x) == ((1, 2, 4), (2, 4, 8))
    assert (
        curves["2"].y == pytest.approx([4.7, 2.45, 1.325], abs=0.02) and "lines" in curves["2"].mode
    )
    assert figure.layout.xaxis.title.text == "flops"
    assert {x for t in figure_of(scaling(), View(x="seconds")).data for x in t.x} == {1}


def test_training_curves_can_run_along_any_logged_metric(report):
    view = View("training", x="seen", y="train", color="tokens", where={"size": ("2",)})
    assert report(scaling(view)).curves()["4"]["x"] == [4, 8]
    assert (
        "x must be a number that the cells logged" in report(scaling(replace(view, x="size"))).said
    )


def test_a_pareto_front_holds_the_settings_that_no_other_beats_in_both(report):
    written = report(scaling(View("pareto", x="flops", y="test_loss", better="lower")))
    line = written.plots()[0]["data"][0]
    assert line["x"] == [1, 2, 4, 8] and line["y"][1] == pytest.approx(4.5, abs=0.02)
    assert "For lower flops and lower test_loss, the front by means holds 4 of 6" in written.said
    assert written.text.count(" beaten 2 ") == 2 and "is not clearly beaten" not in written.said


def test_a_setting_that_is_behind_the_front_by_luck_is_not_called_beaten(report):
    rows = crossed(lambda c, _: {"loss": c["seed"] % 2 + c["k"] * (c["seed"] - 1.9) / 9}, k=[1, 2])
    said = report(build_results(rows, views=(View("pareto", x="k", better="lower"),))).said
    assert "holds 1 of 2 settings: k = 1; k = 2 is not clearly beaten" in said


def two_grids(**keys):
    def measure(cell, noise):
        level = (cell["by"] == "erm") + cell["k"] + noise / 100
        return {"loss": {1: level, 2: level + 5 * (cell["by"] == "erm")}, "val": {1: 1, 2: 0}}

    old = build_results(crossed(measure, 3, by=["erm"], k=[1, 2]), name="old", select=Rule("val"))
    ours = build_results(crossed(measure, by=["ours"], k=[1, 2]))
    view = view_of({"y": "loss", "better": "lower", "include": ["old"], **keys}, ours.cells)
    return replace(ours, grid=replace(ours.grid, views=(view,)), beside={"old": old})


def test_an_included_grid_is_read_by_its_own_rule_and_compared_on_shared_seeds(report, tmp_path):
    results = two_grids(kind="table", rows="by", columns="k", baseline={"by": "erm"})
    written = report(results)
    assert "loss is better in 2 of 2 settings (n = 3)" in written.on("ours against erm")
    assert "with the results of old, selected by last or max:val" in written.text
    assert re.search(r"\| erm \| 2\.0.* \| 3\.0", exported(results, tmp_path / "t.md"))
    assert list(report(two_grids(x="k", color="grid")).curves()) == ["study", "old"]
    assert "Means over 3 seeds" in report(two_grids(x="k", where={"grid": "old"})).text
    assert "has no grid old to include" in report(replace(results, beside={})).lines[0]


@pytest.mark.parametrize(
    ("view", "said"),
    [
        (View(digits=2, spread="se"), "of the kind curve has no `digits` or `spread`."),
        (View("table", log_x=True, goal=1.0), "of the kind table has no `goal` or `log_x`."),
        (View("heatmap", average=True), "of the kind heatmap has no `average`."),
        (View(x="flops", goal=1.0), "a curve along a metric has no `goal`."),
        (View(y="acc", more_y=("flops",)), "takes a list for `y`"),
        (View(x="size", columns="tokens"), "`columns` is another name for `x`"),
        (View(color="flops"), '"flops" is a metric'),
        (View("pareto", x="flop", better="lower"), 'did you mean "flops"'),
        (View("pareto", x="flops"), "which way of `y` is better"),
    ],
)
def test_a_key_that_cannot_be_used_is_named(report, view, said):
    assert said in report(scaling(view)).lines[0]
    with pytest.raises(InputError, match=re.escape(said.removesuffix("."))):
        figure_of(scaling(view), view)


def test_a_wish_that_the_values_rule_out_is_explained(report):
    rows = crossed(lambda _, noise: {"loss": noise}, 2, x=[0, 1], c=range(13))
    written = report(build_results(rows, views=(View(x="x", color="c", log_x=True),)))
    assert "the 13 values of c make too many colours, so it is a selector" in written.lines[0]
    assert "The x axis is not logarithmic" in written.text


def test_every_key_is_read_by_some_kind():
    read = COMMON_KEYS.union(*(kind.keys for kind in KINDS.values()))
    assert {each.name for each in fields(View)} - read == {"rows", "columns", "better_by_metric"}


def test_a_float_compiles_and_can_be_referred_to(tmp_path):
    view = View("table", y="test_loss", more_y=("acc",), title="Sizes [5%]")
    text = exported(scaling(view, view), tmp_path / "my table.tex", summary=True, as_float=True)
    assert re.search(r"\\caption.*95\\% confidence.*over seeds.*\\label{tab:my-table}", text)
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r'\input{"my table"}\end{document}'
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert ran.returncode == 0, ran.stdout
    assert r"\newlabel{tab:my-table-2}{{2}" in (tmp_path / "paper.aux").read_text()


def test_percent_leaves_a_cost_beside_an_accuracy_as_it_is(tmp_path):
    view = View("table", y="acc", more_y=("flops",), percent=True)
    text = exported(scaling(view, labels={"acc": "Acc (%) ↑"}), tmp_path / "t.tex")
    assert r"Acc (\%) $\uparrow$ & flops \\" in text and "48.7" in text and "800" not in text


def test_a_setting_that_lost_seeds_beats_no_other(report):
    def measure(cell, noise):
        return {"loss": np.nan if cell["k"] == 1 and cell["seed"] > 2 else cell["k"] + noise / 99}

    view = View("pareto", x="k", better="lower")
    said = report(build_results(crossed(measure, k=[1, 2]), views=(view,))).said
    assert "holds 1 of 2 settings: k = 2; k = 1† is not compared" in said


def test_an_axis_that_only_the_included_grid_has_is_said_to_be_so(report, tmp_path):
    old = build_results(crossed(lambda c, e: {"loss": c["ds"] + e / 99}, ds=[0, 2]), name="old")
    view = View("table", rows="grid", include=("old",), better="lower")
    ours = build_results(crossed(lambda _, e: {"loss": 1 + e / 90}), views=(view,))
    results = replace(ours, beside={"old": old})
    assert "depends on ds, which only one of the two has" in report(results).said
    assert "grid,old,study,loss" in exported(results, tmp_path / "e.csv", effects=True)
