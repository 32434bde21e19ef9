import polars as pl

from tests.synthetic import build_results, cell_table, summary_table


def test_parameters_come_out_in_their_own_types():
    rows = [
        {"N": 1, "lr": 1, "on": True, "target": 15, "sources": [0, 30], "metrics": {"e": 1}},
        {"N": 2, "lr": 0.5, "on": None, "target": "é", "only": "x", "metrics": {"said": "yes"}},
        {"N": 3, "extras": [{"left_out": 0}]},
    ]
    table = cell_table(build_results(rows))
    assert table.to_dict(as_series=False) == {
        "N": [1, 2],
        "lr": [1, 0.5],
        "on": [True, None],
        "target": ["15", "é"],
        "sources": ["[0, 30]", None],
        "only": [None, "x"],
        "seed": [0, 0],
        "e": [1, None],
        "said": [None, "yes"],
    }
    assert table.dtypes[:3] == [pl.Int64, pl.Float64, pl.Boolean]


def test_a_name_that_is_already_a_column_gets_a_prefix():
    rows = [
        {"step": 1, "n": n, "row": 3, "metrics": {"seed": {5: 7}, "n": 8, "metric.n": 9}}
        for n in (1, 2)
    ]
    results = build_results(rows)
    assert cell_table(results).row(0, named=True) == {
        "param.step": 1,
        "n": 1,
        "row": 3,
        "seed": 0,
        "step": 5,
        "metric.n": 9,
        "metric.metric.n": 8,
        "metric.seed": 7,
    }
    assert summary_table(results).columns[:6] == ["param.n", "metric", "n", "mean", "low", "high"]


def test_a_search_keeps_every_finished_cell_and_marks_the_chosen():
    rows = [{"draw": d, "lr": d, "metrics": {"val": {1: d % 2, 2: 0}, "size": 4}} for d in range(3)]
    results = build_results(rows, searched=("lr",))
    assert cell_table(results, "max:val")["selected"].to_list() == [False, True, False]
    steps = cell_table(results, "max:val", steps=True)
    assert steps["size"].to_list() == [4] * 6
    assert steps.filter("selected").select("draw", "step", "val").rows() == [(1, 1, 1)]
    assert summary_table(results, "max:val").select(pl.nth(0), "mean", "peeks").rows() == [
        ("size", 4, False),
        ("val", 1, True),
    ]


def test_a_summary_skips_a_metric_that_a_group_never_has_but_not_a_failed_group():
    rows = [
        {"N": 1, "fixed": 0, "metrics": {"a": 1, "b": 2, "said": "yes"}},
        {"N": 2, "fixed": 0, "metrics": {"a": 3}},
        {"N": 3, "fixed": 0, "state": "failed"},
    ]
    table = summary_table(build_results(rows))
    assert "fixed" not in table.columns
    assert table.select("N", "metric", "n", "failed").rows() == [
        *[(1, "a", 1, 0), (1, "b", 1, 0), (2, "a", 1, 0)],
        *[(3, "a", 0, 1), (3, "b", 0, 1)],
    ]
