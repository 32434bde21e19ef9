import pytest

from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.study import Study
from orchestrator.analysis.viewed import seen_by
from orchestrator.description import View
from orchestrator.report.published import read_published
from tests.report.studies import crossed
from tests.synthetic import build_results

VIEW = View("table", y="acc", rows="method", columns="lr", percent=True, published="paper.csv")
CLEAN = "method,lr,acc,spread\ncoral,0.1,0.86,0.003\nirm,0.01,0.83,\n"
WANDB = """\
"Name","State","Created","method","lr","seed","workers","acc"
"a","finished","2025","coral","0.1","0","4","0.8"
"b","finished","2025","coral","0.1","1","4","0.9"
"c","killed","2025","coral","0.1","2","4","0.1"
"""


@pytest.fixture
def read(tmp_path):
    rows = crossed(lambda _, noise: {"acc": 0.7 + noise / 100}, method=["erm"], lr=[0.1, 0.01])
    study = Study(select(build_results(rows, path=str(tmp_path / "grid.yaml"))))

    def read(text):
        (tmp_path / "paper.csv").write_text(text)
        published = read_published(seen_by(study, VIEW), VIEW, "acc")
        return published.problem or [(*v.settings.values(), str(v)) for v in published.values]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("method,lr,acc,spread", "Method,LR ,Acc,Spread"),
        "Table 2\n\n" + CLEAN.replace(",", ";").replace(".", ","),
        "method,lr,acc,source\ncoral,0.1,86 ± 0.3,a paper\nirm,0.01,83,-\nerm,0.1,-,\n",
        "method,lr,acc,spread\ncoral,0.1,86%,0.3%\nirm,0.01,83%,-\n",
    ],
)
def test_a_file_as_people_type_it_gives_the_clean_files_values(read, text):
    assert read(text) == [("coral", "0.1", "86 ± 0.3"), ("irm", "0.01", "83")]


def test_a_wandb_export_gives_the_mean_of_its_finished_seeds(read):
    assert read(WANDB) == [("coral", "0.1", "85")]
    assert read(WANDB.replace('"killed"', '"finished"').replace('"2",', '"std",')) == read(WANDB)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("lr", "rate"), '"rate" is no parameter or metric'),
        (WANDB.replace('"lr"', '"rate"'), '"rate" is no parameter or metric'),
        (CLEAN.replace("0.86", "86"), "0.83 looks like a fraction and 86 like a percentage"),
    ],
)
def test_no_value_is_shown_that_could_stand_in_the_wrong_place_or_unit(read, text, cause):
    assert cause in read(text)


@pytest.mark.parametrize("methods", [["erm"], ["erm", "irm"]])
def test_a_curve_draws_the_methods_that_were_not_run(report, tmp_path, methods):
    rows = crossed(lambda _, noise: {"acc": 0.7 + noise / 100}, method=methods, E=[4, 8])
    views = (View(x="E", color="method", published="paper.csv"),)
    results = build_results(rows, views=views, path=str(tmp_path / "grid.yaml"))
    (tmp_path / "paper.csv").write_text("method,E,acc\nERM,4,0.6\nswad,4,0.8\nswad,8,0.9\n")
    written = report(results)
    crosses = [t for t in written.plots()[0]["data"] if "published" in t.get("hovertext", [""])[0]]
    assert [(t.get("name"), t["y"]) for t in crosses] == [
        (None, [0.6]),
        ("swad (not run)", [0.8, 0.9]),
    ]
    (tmp_path / "paper.csv").write_text("method,E,acc\nswad,64,0.8\n")
    assert "Crosses are" in written.text and "Crosses are" not in report(results).text


def test_small_values_beside_our_small_percentages_are_not_taken_for_fractions(report, tmp_path):
    rows = crossed(lambda _, noise: {"acc": 0.006 + noise / 1e4}, method=["erm"], lr=[0.1])
    results = build_results(rows, views=(VIEW,), path=str(tmp_path / "grid.yaml"))
    for value, said in [("0.5", "could be a fraction or a percentage"), ("0.005", "(quoted) 0.5")]:
        (tmp_path / "paper.csv").write_text(f"method,lr,acc\nswad,0.1,{value}\n")
        assert said in report(results).text


def test_a_set_of_sources_has_one_row_however_the_file_spells_it(report, tmp_path):
    rows = crossed(
        lambda _, noise: {"acc": 0.7 + noise / 100}, sources=[[0, 30], [0, 90]], m=[1, 2]
    )
    view = View("table", rows="sources", columns="m", published="paper.csv")
    (tmp_path / "paper.csv").write_text('sources,m,acc\n"[90,0]",1,0.6\n"[0.0, 90.0]",2,0.8\n')
    text = report(build_results(rows, views=(view,), path=str(tmp_path / "grid.yaml"))).text
    assert "[0, 90] (quoted) 0.6 0.8" in text and text.count("(quoted)") == 1
