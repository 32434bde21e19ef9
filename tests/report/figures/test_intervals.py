"""Every interval in a figure covers what its caption says, and shows where it is cut."""

import numpy as np
import pytest

from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.stats.laws import fit_law
from orchestrator.analysis.stats.samples import Sample
from orchestrator.analysis.stats.scaling import fit_scaling
from orchestrator.analysis.study import Study
from orchestrator.description import View
from orchestrator.report.paper.single_figure import figure_of
from orchestrator.trial import Examples
from tests.report.studies import crossed, language_models
from tests.synthetic import build_results


@pytest.mark.parametrize("log_y", [False, True])
def test_a_band_that_the_axis_cuts_has_arrowheads(log_y):
    def measure(cell, _):
        return {"loss": cell["N"] + (cell["seed"] - 0.5) * (1 if cell["N"] == 2 else 1e-3)}

    view = View(x="N", log_y=log_y)
    figure = figure_of(build_results(crossed(measure, 2, N=[1, 2, 3])), view)
    [cut] = figure.select_traces({"meta": "cut"})
    limits = figure.layout.yaxis.autorangeoptions
    assert (cut.x, cut.y) == ((2, 2), (limits.clipmin, limits.clipmax))
    assert cut.marker.symbol == ("triangle-down", "triangle-up")


def test_a_training_band_allows_for_the_test_set_as_the_summary_does(report):
    difficulty = np.random.default_rng(0).random(100)

    def measure(cell, noise):
        return {"acc": {step: Examples(difficulty < step / 4 + noise / 50) for step in (1, 2)}}

    def band(**keys):
        views = (View("training", **keys),)
        written = report(build_results(crossed(measure), views=views))
        [outline] = [t["y"] for t in written.plots()[0]["data"] if t.get("meta") == "band"]
        return outline[2], outline[1], written.text

    low, high, text = band()
    expected = Study(select(build_results(crossed(measure)))).summary("acc")
    assert (low, high) == pytest.approx((expected["low"][0], expected["high"][0]))
    assert "Intervals allow for the luck of the seeds and of the test set." in text
    seeds_low, seeds_high, text = band(uncertainty="seeds")
    assert low < seeds_low < seeds_high < high and "Intervals are over seeds alone." in text


def test_the_floor_of_a_law_is_no_surer_than_the_test_set_that_shifts_it():
    random, x = np.random.default_rng(0), 10 * 2.0 ** np.arange(8)
    luck = 0.05 * random.normal(size=20)
    parts = (1 + 3 * x**-0.5)[:, None, None] + 1e-4 * random.normal(size=(8, 5, 1)) + luck
    half = 2.093 * luck.std(ddof=1) / 20**0.5
    for fit in (lambda s: fit_scaling(x, s), lambda s: fit_law(x[:, None], s, ["N"])):
        floor = fit(Sample.of(parts.mean(axis=-1), parts)).floor
        assert floor.test_set and floor.high - floor.mean == pytest.approx(half, rel=0.05)
        alone = fit(Sample.of(parts.mean(axis=-1))).floor
        assert not alone.test_set and alone.high - alone.mean < half / 10


def test_a_single_figure_shows_the_slice_that_the_page_opens_on(report):
    view = View(x="tokens", color="width", facet=("width",), y="loss", better="lower")
    results = language_models(views=(view,))
    shown = figure_of(results).layout.title.text
    assert shown == "optimizer = lion, lr = 0.001"
    assert report(results).plots()[0]["layout"]["title"]["text"] == shown
