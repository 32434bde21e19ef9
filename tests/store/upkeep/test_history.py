import json
from pathlib import Path

import polars as pl

import orchestrator
from orchestrator.planning.lookup.results_lookup import open_results
from orchestrator.request import Request
from orchestrator.store.journal import write_part
from orchestrator.store.opening import open_store
from orchestrator.store.tables import EARLY_STOPS


def test_history_has_every_run_and_its_statistics_count_a_seed_once(study, lab):
    grid = "seeds: 2\nreport: {kind: table, rows: code}"
    for body, value in (("return 0", 0), ("return 1", 10), ("return 1", 20)):
        study.code(body=body)
        study.run("grid", grid, value=value)
    runs = lab.export("--history")
    old, new = runs["code"].unique(maintain_order=True)
    assert runs.filter(seed=0).select("code", "superseded", "y").rows() == [
        (old, True, 1),
        (new, True, 11),
        (new, False, 21),
    ]
    assert runs.equals(orchestrator.load(store=lab.folder / "results", history=True))
    assert "code" not in lab.export().columns
    means = lab.export("--history", "--summary").select("code", "n", "mean", "stale")
    assert means.rows() == [(old, 2, 1, 0), (new, 2, 21, 0)]

    # The view uses the superseded results, so they stay.
    assert "superseded" not in lab.read("gc", "--yes")
    lab.read("report")
    page = (lab.folder / "grid.html").read_text()
    assert page.count(old) > 1 and "View 1" not in page


def test_an_early_stop_stays_with_its_own_result_through_history_merge_and_gc(study, lab):
    study.run("grid", "seeds: 1")
    files = open_store(lab.folder / "results")
    stop = lab.records().with_columns(cause=pl.lit("NaN")).select(*EARLY_STOPS.columns)
    write_part(files, EARLY_STOPS, stop)
    study.code(body="return 1")
    study.run("grid", "seeds: 1")
    lab.read("merge", "results", "--store", "other", "--yes")
    merged = open_results(Request("grid", str(lab.folder / "other")), history="runs")
    assert merged.cells["stopped_early"].to_list() == ["NaN", None]
    lab.read("gc", "--yes")
    assert files.names(EARLY_STOPS.name) == []


def test_a_parameter_named_code_keeps_its_column(study, lab):
    study.code("a: int = 1, code: str = 'x'")
    study.run("grid", "seeds: 1")
    row = lab.export("--history").row(0, named=True)
    assert row["code"] == "x" and row["orch.code"] == lab.records()["code"].item()


def test_a_slice_says_how_large_the_whole_grid_is_and_how_to_get_it(study, lab):
    study.run("grid", "axes: {a: [1, 2, 3]}\nseeds: 2", wheres=["a=1"])
    lab.orch("submit", "grid.yaml", "--where", "a=1", "--set", "seeds=1")
    said = lab.orch("export", "grid", "-o", "cells.csv").stderr
    assert "That is 1 cell. The whole grid has 6." in said and said.endswith(": grid.yaml\n")


def test_show_gives_no_model_that_belongs_to_a_superseded_result(study, lab):
    def model():
        return json.loads(lab.read("show", "grid", "--json"))["model"]

    study.run("grid", "seeds: 1")
    first = model()
    study.run("grid", "seeds: 1")
    assert model() not in (first, None)
    Path(model()).unlink()
    assert model() is None and Path(first).exists()
