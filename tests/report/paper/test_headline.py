"""The table and the figure that go into a paper."""

import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from PIL import Image

from orchestrator.analysis.selecting.selection import select
from orchestrator.description import View
from orchestrator.errors import InputError, OrchError
from orchestrator.report.export_file import write_export
from orchestrator.report.paper.single_figure import figure_of, write_figure
from tests.report import studies
from tests.report.studies import crossed
from tests.synthetic import build_results, cell_table

HEADLINE = View(
    "table",
    y="accuracy",
    rows="algorithm",
    columns="dataset",
    average_over=("target",),
    average=True,
    percent=True,
    spread="se",
)
PUBLISHED = "algorithm,dataset,accuracy,spread\nERM,PACS,{},{}\nSWAD,PACS,{},\nSWAD,Home,{},\n"


def exported(results, path, **options):
    write_export(select(results), path, **(options or {"summary": True}))
    return path.read_text()


def with_published(folder, numbers=(85.5, 0.2, 88.1, 70.7), **view):
    (folder / "paper.csv").write_text(PUBLISHED.format(*numbers))
    views = (replace(HEADLINE, published="paper.csv", **view),)
    return studies.benchmark(views=views, path=str(folder / "grid.yaml"))


@pytest.mark.parametrize(
    ("spread", "factor", "meaning"),
    [("se", 3**-0.5, "standard error"), ("sd", 1, "deviation"), ("ci", 2.4841, "95% confidence")],
)
def test_the_headline_table_averages_each_datasets_own_targets_within_seeds(
    spread, factor, meaning, tmp_path, report
):
    results = studies.benchmark(views=(replace(HEADLINE, spread=spread, digits=2),))
    cells = cell_table(results).filter(algorithm="erm").with_columns(pl.col("accuracy") * 100)
    by_dataset = cells.group_by("dataset", "seed").agg(pl.col("accuracy").mean())
    seeds = [by_dataset.filter(dataset=name) for name in ("pacs", "home")]
    seeds.append(by_dataset.group_by("seed").agg(pl.col("accuracy").mean()))
    entries = [f"{s['accuracy'].mean():.2f} ± {s['accuracy'].std() * factor:.2f}" for s in seeds]
    text = exported(results, tmp_path / "table.md")
    assert "| algorithm | pacs | home | Average |" in text
    assert "The columns are by dataset." in text
    assert f"| erm | {' | '.join(entries)} |" in text
    assert meaning in text and "averaged over target" in text
    assert " ".join(["erm", *entries]) in report(results).text


@pytest.mark.parametrize("numbers", [(85.5, 0.2, 88.1, 70.7), (0.855, 0.002, 0.881, 0.707)])
def test_published_rows_are_quoted_whether_or_not_the_grid_ran_them(numbers, tmp_path, report):
    results = with_published(tmp_path, numbers)
    lines = exported(results, tmp_path / "table.md").splitlines()
    assert "| ERM (quoted) | 85.5 ± 0.2 | – | – |" in lines
    assert "| SWAD (quoted) | 88.1 | 70.7 | 79.4 |" in lines
    assert "\\midrule\nERM (quoted) & 85.5 $\\pm$ 0.2" in exported(results, tmp_path / "table.tex")
    written = report(results)
    assert "SWAD (quoted) 88.1 70.7 79.4" in written.text
    assert re.search(r"coral has the best mean accuracy, 77\.\d", written.lines[0])
    assert written.lines[0].lower().count("averaged over") == 1
    assert written.lines[1].startswith("accuracy is") and "percentage points" in written.lines[1]


def test_a_grid_of_one_algorithm_still_quotes_the_others(tmp_path):
    results = with_published(tmp_path)
    only = replace(results, cells=results.cells.filter(pl.col("param.algorithm") == '"erm"'))
    rows = re.findall(r"^\| (\w.*?) \|", exported(only, tmp_path / "table.md"), re.MULTILINE)
    assert rows == ["algorithm", "erm", "ERM (quoted)", "SWAD (quoted)"]


def test_a_list_of_rows_makes_one_table(tmp_path):
    rows = crossed(lambda *_: {"e": 1}, 1, by="ab", swad=[False, True], k=[1, 2])
    view = View("table", rows=("by", "swad"), columns="k")
    lines = exported(build_results(rows, views=(view,)), tmp_path / "table.md").splitlines()
    assert lines[2] == "| by | swad | 1 | 2 |"
    assert lines[7] == "| b | true | 1.00 | 1.00 |"


def test_effects_are_exported_with_their_verdicts(tmp_path):
    results = studies.language_models(views=(View(better="lower", baseline={"lr": "0.001"}),))
    exported(results, tmp_path / "effects.csv", effects=True)
    table = pl.read_csv(tmp_path / "effects.csv")
    assert " ".join(table.columns[:9]) == "axis value baseline metric n mean low high verdict"
    verdicts = {row[:3]: row[3] for row in table["axis", "value", "baseline", "verdict"].rows()}
    assert verdicts["optimizer", "lion", "adamw"] == "better"
    assert verdicts["lr", "0.0001", "0.001"] == "worse"
    assert "| tokens | 64M | 1M |" in exported(results, tmp_path / "effects.md", effects=True)


@pytest.mark.parametrize(
    "kind", ["curve", "table", "heatmap", "forest", "best", "effects", "training"]
)
def test_any_view_is_a_plotly_figure(kind):
    assert figure_of(studies.algorithms(), View(kind)).data


def test_a_figure_in_percent_is_averaged_as_its_view_says():
    view = View(x="dataset", color="algorithm", average_over=("target",), percent=True)
    figure = figure_of(studies.benchmark(noise=0), view)
    assert np.allclose(next(t.y for t in figure.data if t.name == "erm"), [85.5, 65])
    assert figure.layout.yaxis.title.text == "accuracy (%)"
    with pytest.raises(InputError, match='"acc" is not among accuracy'):
        figure_of(studies.benchmark(), View(y="acc"))


def test_a_figure_that_cannot_be_written_says_why(tmp_path, monkeypatch):
    results, path = studies.benchmark(views=(HEADLINE,)), tmp_path / "figure.pdf"
    with pytest.raises(InputError, match=r"is a table.*Its figures are: 2 \(The best"):
        write_figure(results, path, None, 1, None)
    with pytest.raises(InputError, match="view 9 of study does not exist"):
        write_figure(results, path, None, 9, None)
    with pytest.raises(InputError, match=r"--pick lr=3 is not among.*: lr=0.0001, lr=0.001, "):
        write_figure(studies.language_models(), path, None, 1, None, ["lr=3"])
    monkeypatch.setitem(sys.modules, "kaleido", None)
    with pytest.raises(OrchError, match=r"orch\[figures\]"):
        write_figure(results, path, None, None, None)


@pytest.mark.slow
def test_a_figure_and_the_headline_table_fit_their_places_in_a_paper(tmp_path):
    for name, inches in (("figure.pdf", None), ("figure.png", 2)):
        write_figure(studies.sample_size(), tmp_path / name, None, None, inches)
    assert Image.open(tmp_path / "figure.png").width == 2 * 600
    picks = ["lr=1e-2", "optimizer=sgd", "metric=loss"]
    write_figure(studies.language_models(), tmp_path / "figure.svg", None, 5, 7, picks)
    assert {"loss", "64M", "NaN in 5 of 5 seeds from step 450"} <= set(
        ElementTree.parse(tmp_path / "figure.svg").getroot().itertext()
    )
    exported(with_published(tmp_path), tmp_path / "table.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\setlength{\textwidth}{3.26in}"
        r"\begin{document}\small\noindent\includegraphics{figure}\input{table}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert ran.returncode == 0 and "Overfull" not in ran.stdout, ran.stdout
