import math
import re
from itertools import product

import numpy as np
import polars as pl
import pytest

from benchmarks import law_coverage
from orchestrator.analysis.selecting.selection import select
from orchestrator.description import View
from orchestrator.report.export_file import export_frame, write_export
from tests.synthetic import build_results

LAW = {"kind": "law", "y": "loss", "over": ("size", "tokens")}


def study(
    sizes=(1, 4, 16, 64), tokens=(1e3, 4e3, 16e3, 64e3), methods=("a",), diverged=None, **view
):
    """The size is a metric that follows from the axis `width`. `b` has twice the exponent."""
    random, rows = np.random.default_rng(0), []
    for method, size, amount, seed in product(methods, sizes, tokens, range(3)):
        loss = 1 + 2 * size ** -(0.3 if method == "a" else 0.6) + 20 * amount**-0.4
        metrics = {"loss": loss * math.exp(random.normal(0, 1e-4)), "size": size}
        metrics |= {"flops": 6 * size * amount, "with_serving": 6 * size * amount + 2e6 * size}
        if (size, amount, seed) == diverged:
            metrics["loss"] = math.nan
        rows.append(
            {
                "method": method,
                "width": size**0.5,
                "tokens": amount,
                "seed": seed,
                "metrics": metrics,
            }
        )
    return build_results(rows, views=(View(**LAW | view),))


def fits(results):
    return export_frame(select(results), fits=True)


def test_chinchillas_runs_give_the_published_exponents(lab, shared):
    runs = shared / "reference/chinchilla_runs.csv"
    lab.read("import", "csv", runs, "--params", "n_params,tokens")
    view = "report={kind: law, y: loss, over: [n_params, tokens], predict: {flops: 5.76e23}}"
    found = lab.export("--fits", "--set", view, "--set", "derived={flops: 6 * n_params * tokens}")
    value = dict(found.select("quantity", "value").rows())
    assert [value[name] for name in ("floor", "α of n_params", "α of tokens")] == pytest.approx(
        [1.817, 0.347, 0.367], abs=0.01
    )
    split = [value[f"best {name} at flops = 5.76e+23"] for name in ("n_params", "tokens")]
    assert 6 * math.prod(split) == pytest.approx(5.76e23)


def test_the_best_split_is_the_lowest_point_within_the_budget(report, tmp_path):
    results = study(predict=({"flops": 6e8}, {"size": 256, "tokens": 1e6}))
    value = dict(fits(results).select("quantity", "value").rows())
    sizes = np.geomspace(1, 1e5, 20_000)
    losses = 1 + 2 * sizes**-0.3 + 20 * (1e8 / sizes) ** -0.4
    assert value["best size at flops = 600M"] == pytest.approx(sizes[losses.argmin()], rel=0.02)
    assert value["loss at flops = 600M, if the law held"] == pytest.approx(losses.min(), rel=1e-3)
    assert value["loss at size = 256, tokens = 1M, if the law held"] == pytest.approx(
        1.4586, rel=1e-3
    )
    written = report(results)
    assert (
        re.search(r"exponents 0\.(299|30)", written.said) and "without the largest" in written.said
    )
    assert "if the law held" in written.text and "if the law held" not in written.said
    assert len(written.curves()) == 4
    write_export(select(results), tmp_path / "fits.md", fits=True)
    assert "| α of tokens | 0.4" in (tmp_path / "fits.md").read_text()


def test_an_axis_that_is_no_amount_gives_each_of_its_values_a_law():
    found = fits(study(methods=("a", "b"))).filter(quantity="α of size")
    assert found["subject"].to_list() == ["method = a", "method = b"]
    assert found["value"].to_list() == pytest.approx([0.3, 0.6], abs=0.005)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"sizes": (1, 4)}, "three values of size"),
        ({"over": ("size", "flop")}, '"flop" in `over` is no axis or metric'),
        ({"better": "higher"}, "a metric that falls"),
        ({"y": "flops"}, "does not fall with size"),
        ({"predict": ({"loss": 1},)}, "loss is not a product of powers"),
        ({"predict": ({"with_serving": 1e12},)}, "with_serving is not a product of powers"),
        ({"predict": ({"size": 1},)}, "gives each of size, tokens"),
    ],
)
def test_what_cannot_be_fitted_or_predicted_is_declined_with_the_reason(report, changes, reason):
    results = study(**changes)
    assert reason in report(results).said
    assert reason in " ".join(fits(results)["note"].drop_nulls())


def test_a_law_counts_the_runs_that_it_lost():
    value = dict(fits(study(diverged=(64, 1e3, 0))).select("quantity", "value").rows())
    assert value["runs that were fitted"] == 47
    assert value["runs that diverged, failed or were cancelled"] == 1


def test_a_curves_own_fit_is_exported_too():
    found = fits(study(sizes=(1,), kind="curve", x="tokens"))
    [(low, value, high)] = found.filter(pl.col("quantity") == "α of tokens")[
        "low", "value", "high"
    ].rows()
    assert low < value < high and value == pytest.approx(0.4, abs=0.01)


def test_the_intervals_of_a_few_simulated_laws_hold_the_truth():
    assert min(law_coverage.coverage(seeds=3, repeats=12)) >= 0.75
