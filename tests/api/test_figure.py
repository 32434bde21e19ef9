import shutil
from pathlib import Path

import pytest

import orchestrator

STORE = Path(__file__).parents[1] / "stores/format-1/results"


def test_a_figure_takes_any_key_of_a_view_and_names_a_wrong_one(tmp_path):
    store = shutil.copytree(STORE, tmp_path / "results")
    drawn = orchestrator.figure("curve", store=store, x="size", y="error", color="target")
    assert "error" in drawn.to_json() and len({line.name for line in drawn.data if line.name}) > 1
    for view, message in [
        ({"x": "sise"}, 'did you mean "size"'),
        ({"colour": "size"}, 'did you mean "color"'),
        ({"y": "eror"}, '"eror"'),
        ({"baseline": {"size": 9}}, "no cell has size 9"),
    ]:
        with pytest.raises(orchestrator.InputError, match=message):
            orchestrator.figure("curve", store=store, **view)
