import csv
import subprocess
from math import inf, nan

import polars as pl
import pyarrow.parquet as pq
import pytest

from orchestrator.analysis.selecting.selection import select
from orchestrator.description import View, encode
from orchestrator.errors import InputError
from orchestrator.report.export_file import write_export
from tests.synthetic import build_results, cell_table

pytestmark = pytest.mark.filterwarnings("error")

AWKWARD = ["[a]_b & 5% #1 $x^2$", "*\\input{none} ~ <b>|</b>", 'café σ 15° 中 😀 "q" `t`\n--']


def study(algorithms=("erm", "irm", "mmd"), **view):
    rows = [
        {"algorithm": algorithm, "target": target, "seed": seed}
        | {"metrics": {"acc": level + target / 10 + 0.01 * ((seed * (index + 1)) % 3)}}
        for index, (algorithm, level) in enumerate(zip(algorithms, (0.7, 0.701, 0.2), strict=True))
        for target in (0, 1)
        for seed in range(3)
    ]
    return build_results(rows, views=(View(y="acc", **view),))


def paper(*algorithms, better="higher"):
    layout = {"kind": "table", "rows": "algorithm", "columns": "target", "average": True}
    return study(*algorithms, better=better, **layout)


def exported(results, path, rule=None):
    write_export(select(results, rule), path, summary=True)
    return path.read_text()


def test_parquet_holds_the_table_of_cells(tmp_path):
    assert write_export(select(study()), tmp_path / "out.parquet") == 18
    assert pl.read_parquet(tmp_path / "out.parquet").equals(cell_table(study()))


def test_csv_holds_no_formula_and_keeps_negative_numbers(tmp_path):
    texts = ["=1+1", "@SUM(A1)", "-1+2", "\t=1", "-5", "plain"]
    results = build_results([{"=name": text, "metrics": {"e": -0.5}} for text in texts])
    write_export(select(results), tmp_path / "out.csv")
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["'=name", "seed", "e"]
    assert [row[0] for row in rows] == ["'=1+1", "'@SUM(A1)", "'-1+2", "'\t=1", "-5", "plain"]
    assert {row[2] for row in rows} == {"-0.5"}


def test_csv_writes_a_metric_of_whole_numbers_without_fractions(tmp_path):
    logged = [{"count": 25, "error": 1, "lost": nan, "huge": 1e30}, {"error": 0.5, "lost": 1}]
    results = build_results([{"seed": seed, "metrics": each} for seed, each in enumerate(logged)])
    write_export(select(results), tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines == ["seed,count,error,huge,lost", "0,25,1.0,1e+30,NaN", "1,,0.5,,1.0"]


@pytest.mark.parametrize("steps", [False, True])
def test_names_that_look_like_patterns_are_exported_as_they_are(steps, tmp_path):
    logged = {"^x$": {1: 0.5}, "*": 2, "^.*$": "=text", "x": 4}
    results = build_results([{"^p$": p, "metrics": logged} for p in (1, 2)])
    for name in ("a.csv", "a.parquet"):
        write_export(select(results), tmp_path / name, steps=steps)
    assert (tmp_path / "a.csv").read_text().splitlines()[:2] == [
        "^p$,seed,step,*,^.*$,^x$,x",
        "1,0,1,2,'=text,0.5,4",
    ]
    assert pq.read_table(tmp_path / "a.parquet").to_pydict()["*"] == [2, 2]
    for name in ("b.csv", "b.md"):
        assert "^x$" in exported(results, tmp_path / name, "max:*").replace("\\", "")


def test_a_table_view_is_laid_out_with_its_average_and_the_best_in_bold(tmp_path):
    lines = exported(paper(), tmp_path / "out.md").splitlines()
    assert "| algorithm | 0 | 1 | Average |" in lines
    assert "| erm | **0.710 ± 0.025** | **0.810 ± 0.025** | **0.760 ± 0.025** |" in lines
    assert "| mmd | 0.200† | 0.300† | 0.250† |" in lines


def test_a_listing_compares_algorithms_at_the_same_target(tmp_path):
    lines = exported(study(better="higher"), tmp_path / "out.md").splitlines()
    bold = [line.split(" | ")[:2] for line in lines if "**" in line]
    assert bold == [["| erm", "0"], ["| erm", "1"], ["| irm", "0"], ["| irm", "1"]]


@pytest.mark.parametrize("results", [study(), paper(better=None)])
def test_nothing_is_bold_without_a_known_direction(results, tmp_path):
    assert "textbf" not in exported(results, tmp_path / "out.tex")


def test_an_axis_that_the_view_does_not_show_makes_tables_of_its_own(tmp_path):
    rows = [
        {"a": a, "b": 0, "split": split, "N": n, "metrics": {"e": 1}}
        for a in "xy"
        for split in "pq"
        for n in (1, 2)
    ]
    view = View(kind="table", rows="a", columns="b", where={"N": ("1",)})
    lines = exported(build_results(rows, views=(view,)), tmp_path / "out.md").splitlines()
    assert [line for line in lines if line.startswith("#")] == [
        "### e, split = p",
        "### e, split = q",
    ]


def test_a_printed_table_reads_a_view_and_labels_its_values_as_the_report_does(tmp_path):
    rows = [
        {"case": case, "k": k, "sources": ["art", "photo"], "N": n, "metrics": {"e": 1}}
        for k, case in enumerate(['the "old" way', "new"])
        for n in (1, inf)
    ]
    view = View("table", color="sources", x="N", where={"case": (encode('the "old" way'),)})
    lines = exported(build_results(rows, views=(view,)), tmp_path / "out.md").splitlines()
    assert lines[2:6] == [
        "| sources | 1 | ∞ |",
        "| :-- | --: | --: |",
        "| art + photo | 1.00 | 1.00 |",
        "",
    ]


def test_lost_seeds_and_peeking_are_stated(tmp_path):
    results = build_results([{"seed": s, "metrics": {"e": v}} for s, v in enumerate([1, nan])])
    text = exported(results, tmp_path / "out.md", rule="min:e")
    assert all(part in text for part in ("1.00†", "NaN", "peeks at e", "no interval"))


@pytest.mark.parametrize("kind", ["table", "curve"])
def test_a_group_that_lost_seeds_is_never_bold(kind, tmp_path):
    errors = {"whole": [1.0, 1.2, 0.9, 1.1], "lucky": [1.1, 0.8, nan, nan]}
    rows = [
        {"algorithm": name, "k": 0, "seed": seed, "metrics": {"e": error}}
        for name in errors
        for seed, error in enumerate(errors[name])
    ]
    view = View(kind, rows="algorithm", columns="k", average=True, better="lower")
    lines = exported(build_results(rows, views=(view,)), tmp_path / "out.md").splitlines()
    assert [line.split()[1] for line in lines if "**" in line] == ["whole"]


def test_a_listing_has_no_column_that_only_follows_another(tmp_path):
    rows = [{"algorithm": "erm"}, {"algorithm": "irm", "weight": 10}]
    results = build_results([row | {"metrics": {"e": 1}} for row in rows])
    assert "| algorithm | metric |" in exported(results, tmp_path / "out.md")


def test_selecting_by_text_is_refused_as_that(tmp_path):
    results = build_results([{"metrics": {"e": 1, "said": "yes"}}])
    with pytest.raises(InputError, match='"said" is text'):
        exported(results, tmp_path / "out.md", rule="min:said")


def test_markdown_keeps_text_as_text(tmp_path):
    text = exported(paper(AWKWARD), tmp_path / "out.md")
    assert r"| \*\\input{none} \~ &lt;b&gt;\|&lt;/b&gt; |" in text


def test_latex_compiles_whatever_the_labels(tmp_path):
    exported(paper(AWKWARD), tmp_path / "crossed.tex")
    exported(study(AWKWARD, better="lower"), tmp_path / "listed.tex")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        r"\begin{table}\input{crossed}\end{table}\input{listed}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert ran.returncode == 0, ran.stdout


@pytest.mark.parametrize("rows", [[{"N": 1}, {"N": 2}], [{"N": 1, "metrics": {}}], []])
def test_a_grid_without_results_exports_no_numbers(rows, tmp_path):
    results = build_results(rows, views=(View(kind="table", rows="N", columns="N"),))
    for name in ("a.csv", "a.parquet", "a.md", "a.tex"):
        assert write_export(select(results), tmp_path / name, summary=True) == 0
    finished = sum("metrics" in row for row in rows)
    assert write_export(select(results), tmp_path / "a.csv", steps=True) == finished


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.xlsx", {}, "must end in .csv"),
        ("out.tex", {}, "Add --summary"),
        ("out.csv", {"summary": True, "steps": True}, "only one"),
    ],
)
def test_a_wrong_destination_is_refused(name, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        write_export(select(study()), tmp_path / "new" / name, **options)
    assert not list(tmp_path.iterdir())


def test_a_missing_folder_is_made_and_a_file_in_its_place_is_named(tmp_path):
    assert exported(study(), tmp_path / "new/out.md")
    with pytest.raises(InputError, match="cannot write"):
        exported(study(), tmp_path / "new/out.md/out.md")
