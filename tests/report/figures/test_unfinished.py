import json
import math
import re
from dataclasses import replace

import polars as pl

from orchestrator.results import UNFINISHED_COLUMNS
from tests.synthetic import build_results


def test_every_curve_of_a_crowded_figure_shows_its_spike(report):
    def curve(spike):
        return {step: 50.0 if step == spike else math.sin(step) for step in range(300)}

    rows = [{"lr": 0, "metrics": {"loss": curve(77)}}, *({"lr": lr} for lr in range(1, 151))]
    results = build_results(rows)
    values = [
        (cell, step, "loss", value, None, "running")
        for spike, cell in enumerate(results.cells.filter(state="pending")["cell"], start=100)
        for step, value in curve(spike).items()
    ]
    unfinished = pl.DataFrame(values, UNFINISHED_COLUMNS, orient="row")
    source = report(replace(results, unfinished=unfinished)).source
    [plot] = {text for text in re.findall(r'json">(.*?)</script>', source) if "running" in text}
    lines = [trace for trace in json.loads(plot)["data"] if "hovertemplate" in trace]
    assert [line["x"][line["y"].index(50)] for line in lines] == [77, *range(100, 250)]
    assert sum(len(line["x"]) for line in lines) <= 10_000
