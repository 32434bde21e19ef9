import numpy as np
import pytest
from scipy import stats

from orchestrator.analysis.adaptive import seed_totals
from orchestrator.analysis.claims.best import best_settings
from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.stats.looks import planned_looks
from orchestrator.analysis.study import Study
from orchestrator.analysis.summaries import look_count
from orchestrator.description import AdaptiveSeeds, View
from orchestrator.planning.lookup.grid_lookup import open_grid
from orchestrator.request import Request
from orchestrator.store.opening import open_store
from tests.report.studies import crossed
from tests.synthetic import build_results

UNTIL = AdaptiveSeeds(3, 12, until="decided")
LEVELS = {"first": 0, "close": 0, "behind": 3.5, "far": 100}


def grid(finished=lambda cell: True, view=None, **axes):
    rows = crossed(lambda c, e: {"loss": LEVELS[c["by"]] + e}, 12, by=LEVELS, **axes)
    for row in rows:
        row["group"] = " ".join(str(row[name]) for name in ("by", *axes))
        if not finished(row):
            del row["metrics"]
    return build_results(rows, adaptive=UNTIL, views=(view or View(better="lower"),))


def test_each_look_has_half_as_many_seeds_again():
    assert planned_looks(3, 30) == [3, 5, 8, 12, 18, 27, 30]
    assert planned_looks(5, 5) == [5]


def test_a_look_waits_for_all_of_its_seeds():
    assert seed_totals(grid(lambda cell: cell["seed"] < 3 - (cell["by"] == "far"))) == {}
    assert seed_totals(grid(lambda cell: cell["seed"] < 3)) == {"first": 5, "close": 5, "behind": 5}


def test_seeds_beyond_a_groups_total_change_no_choice_and_the_report_agrees():
    totals = seed_totals(grid())
    assert totals["first"] == totals["close"] == 12 > totals["behind"] and "far" not in totals
    resumed = grid(lambda cell: cell["seed"] < totals.get(cell["by"], 3))
    assert seed_totals(resumed) == totals
    rivals = {each.groups[0] for each in best_settings(select(resumed)).settings if each.rival}
    assert rivals == {"first", "close"}


def test_all_groups_behind_an_undecided_average_get_seeds():
    view = View(baseline={"by": '"first"'}, average_over=("target",))
    totals = seed_totals(grid(view=view, target=[1, 2]))
    assert totals["close 1"] == totals["close 2"] == totals["first 2"] == 12
    assert "far 1" not in totals


def test_intervals_have_the_level_of_one_look():
    study = Study(select(grid()))
    seeds = study.sample("loss", ["first"]).values[0]
    expected = stats.t.interval(1 - 0.05 / 4, 11, np.mean(seeds), stats.sem(seeds))
    assert study.summary("loss").select("low", "high").row(0) == pytest.approx(expected)


def test_later_stages_allow_for_the_looks_that_chose_their_seeds(tmp_path):
    (tmp_path / "model.py").write_text("def train(k=1): ...\ndef score(base): ...\n")
    race = "seeds: {min: 3, max: 8, until: decided}\nreport: {better: lower}"
    (tmp_path / "train.yaml").write_text(f"workload: model.py:train\naxes: {{k: [1, 2]}}\n{race}")
    store = open_store(str(tmp_path / "results"))
    for seeds, looks in (("", 3), ("seeds: 2", 1)):
        later = tmp_path / "score.yaml"
        later.write_text(f"workload: model.py:score\nneeds: {{base: train.yaml}}\n{seeds}")
        assert look_count(open_grid(store, Request(str(later)))[0]) == looks
