import polars as pl
import pytest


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
