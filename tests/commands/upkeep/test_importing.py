import sys

import polars as pl
import pytest

from orchestrator.cli import app


def test_an_imported_sweep_serves_status_report_and_domainbeds_own_means(lab, shared):
    sweep = shared / "reference/domainbed-sweep"
    for _ in range(2):
        lab.orch("import", "domainbed", sweep, "--name", "sweep")
    assert not lab.records()["cell"].is_duplicated().any()
    assert (lab.status()["cells"], lab.status()["pending"]) == (24, 0)
    expected = pl.read_csv(sweep / "expected.csv")
    for (rule,), theirs in expected.group_by("selection"):
        ours = lab.export("--summary", "--select", rule).filter(metric="accuracy")
        both = theirs.with_columns(pl.col("algorithm").str.to_lowercase()).join(
            ours.with_columns(pl.col("algorithm").str.to_lowercase()), on=["algorithm", "target"]
        )
        assert both.height == 6
        assert both["mean_right"].to_list() == pytest.approx(both["mean"].to_list(), abs=1e-6)
    assert "sweep.html" in lab.orch("report").stdout
    assert "imported" in lab.orch("submit", "sweep", code=2).stderr


def test_imported_runs_get_the_report_and_the_selection_of_any_grid(lab):
    curves = {"a": [0.1, 0.9, 0.2], "b": [0.1, 0.3, 0.4]}
    rows = (
        f"{model},{seed},{epoch},{acc + seed / 100}"
        for model, curve in curves.items()
        for seed in range(3)
        for epoch, acc in enumerate(curve)
    )
    lab.write("old.csv", "\n".join(["model,seed,epoch,acc", *rows]))
    for _ in range(2):
        said = lab.read("import", "csv", "old.csv", "--params", "model", "--step", "epoch")
    assert '"old": 6 finished cells' in said and lab.records().height == 6
    best = lab.export("--summary", "--select", "max:acc")
    assert best["mean"].to_list() == pytest.approx([0.91, 0.41])
    derived = ["--set", "derived={error: 1 - acc}", "--set", "select={min: error}"]
    errors = lab.export("--summary", *derived).filter(metric="error")
    assert errors["mean"].to_list() == pytest.approx([0.09, 0.59])
    peeking = lab.export("--summary", *derived[:2], "--select", "max:acc")
    assert peeking["peeks"].all() and set(peeking["metric"]) == {"acc", "error"}
    tuned = lab.export("--summary", "--set", "select={max: acc, over: model}")
    assert tuned.select("n", "mean").rows() == [(3, pytest.approx(0.91))]
    assert "old.html" in lab.read("report")


def test_an_export_without_a_file_is_csv_in_a_pipe_and_a_table_on_a_terminal(
    lab, monkeypatch, capsys
):
    lab.write("old.csv", "model,acc\nresnet,0.123456789\nvit,1\n")
    lab.read("import", "csv", "old.csv", "--params", "model")
    assert lab.read("export") == "model,seed,acc\nresnet,0,0.123456789\nvit,0,1.0\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    app(["export", "--store", str(lab.folder / "results")], standalone_mode=False)
    assert capsys.readouterr().out == "model   seed  acc\nresnet  0     0.123457\nvit     0     1\n"
