import json
import math
import re
from dataclasses import replace

import polars as pl
import pytest

from orchestrator.results import UNFINISHED_COLUMNS
from tests.synthetic import build_results


def drawn(report, rows, curves):
    """The page and its figure's lines, where the pending cells have logged these losses."""
    results = build_results(rows)
    cells = results.cells.filter(state="pending")["cell"]
    values = [
        (cell, step, "loss", value, None, "running")
        for cell, curve in zip(cells, curves, strict=True)
        for step, value in curve.items()
    ]
    unfinished = pl.DataFrame(values, UNFINISHED_COLUMNS, orient="row")
    page = report(replace(results, unfinished=unfinished))
    [plot] = {
        text for text in re.findall(r'json">(.*?)</script>', page.source) if "running" in text
    }
    return page, [trace for trace in json.loads(plot)["data"] if "hovertemplate" in trace]


def test_every_curve_of_a_crowded_figure_shows_its_spike(report):
    def curve(spike):
        return {step: 50.0 if step == spike else math.sin(step) for step in range(300)}

    rows = [{"lr": 0, "metrics": {"loss": curve(77)}}, *({"lr": lr} for lr in range(1, 151))]
    page, lines = drawn(report, rows, map(curve, range(100, 250)))
    assert [line["x"][line["y"].index(50)] for line in lines] == [77, *range(100, 250)]
    assert sum(len(line["x"]) for line in lines) <= 10_000
    assert "Pale lines are a sample" in page.text


@pytest.mark.parametrize(
    ("values", "remark", "mode"),
    [
        ([1, math.inf, math.inf], "0: infinite from step 1", "lines"),
        ([1, math.inf, math.nan], "0: NaN or infinite from step 1", "lines"),
        ([1, math.nan, 9, math.nan, 1], "0: NaN at step 1, but finite later", "lines+markers"),
    ],
)
def test_values_that_are_not_finite_are_named_and_hide_no_others(report, values, remark, mode):
    page, [line] = drawn(report, [{"lr": 1}], [dict(enumerate(map(float, values)))])
    assert remark in page.source and line["mode"] == mode
    assert ("A red cross" in page.text) == ("from step" in remark)
    assert "Pale lines" not in page.text


def test_a_curve_that_cells_share_is_drawn_once_with_their_common_settings_and_exact_steps(report):
    rows = [{"lr": lr, "target": target, "trial": f"t{lr}"} for lr in (1, 2) for target in (0, 1)]
    _, lines = drawn(report, rows, [{155_189_248: float(row["lr"])} for row in rows])
    labels = [line["hovertemplate"].partition("<br>")[0] for line in lines]
    assert labels == ["lr = 1, seed = 0", "lr = 2, seed = 0"]
    assert lines[0]["x"] == [155_189_248]
