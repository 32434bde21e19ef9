import hashlib
import json
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

GRID = "params: {tag: é}\naxes: {lr: [0.1, 2.0], N: [1, 2]}\nseeds: 2"
ONE_FOLDER = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)


def edit(project, old, new):
    project.write("train.py", (project.folder / "train.py").read_text().replace(old, new))


def test_ids_and_draws_are_those_that_stores_already_hold(project):
    cells = project.expand(GRID).cells
    text = '["train:train","1",1,{"N":2,"lr":2,"tag":"é"}]'
    assert cells["cell"][-1] == hashlib.blake2b(text.encode(), digest_size=10).hexdigest()
    assert (cells["cell"][-1], cells["group"][-1]) == (
        "75a3200453f8a0c67d8c",
        "a097217406c918b7a19d",
    )
    assert project.values("lr", "search: {draws: 3, lr: {loguniform: [1e-5, 1]}}") == [
        0.1,
        0.00031216189,
        0.00056027522,
    ]


def test_layout_resources_and_spelled_out_defaults_change_no_id(project):
    other = "# new\nseeds: [1, 0]\naxes: {N: [2, 1], lr: [2, 1e-1]}\nresources: {cpu: 2}\n"
    other += "cases: [{label: all, tag: é, algorithm: erm, target: -0.0}]"
    assert set(project.ids(other)) == set(project.ids(GRID))


def test_moving_the_folder_changes_neither_ids_nor_code(project, tmp_path_factory):
    before = project.expand(GRID).cells
    project.folder = shutil.copytree(project.folder, tmp_path_factory.mktemp("moved") / "study")
    assert project.expand(GRID).cells.equals(before)


def test_a_new_parameter_with_a_default_changes_no_id(project):
    before = project.expand(GRID)
    edit(project, "seed: int", "width: int = 64, seed: int")
    after = project.expand(GRID, noted=before.noted)
    assert after.cells["cell"].equals(before.cells["cell"])
    assert after.noted == before.noted | {"width": "64"}


def test_a_changed_default_changes_the_cells_that_use_it(project):
    text = "cases: [{}, {N: 3}]"
    before = project.expand(text)
    edit(project, "N: int = 8", "N: int = 9")
    used, unused = project.ids(text, noted=before.noted)
    assert (used != before.cells["cell"][0], unused) == (True, before.cells["cell"][1])
    assert project.ids("params: {N: 8}", noted=before.noted) == [before.cells["cell"][0]]


def test_a_new_version_changes_every_id(project):
    before = project.ids(GRID)
    edit(project, "def ", "from orchestrator.trial import workload\n@workload(version=2)\ndef ")
    assert set(project.ids(GRID)).isdisjoint(before)


def test_an_edit_changes_the_code_and_no_id(project):
    before = project.expand(GRID)
    edit(project, '"error": lr', '"error": -lr')
    after = project.expand(GRID)
    assert after.cells["cell"].equals(before.cells["cell"])
    assert after.description.workload.code != before.description.workload.code


@pytest.mark.parametrize(
    "annotation", [" = 0.5", " = 3", ": float | str", ": int | float | str | None"]
)
def test_a_number_has_one_id_however_it_is_written(project, annotation):
    project.write("train.py", f"def train(x{annotation}): pass")
    cells = project.expand("axes: {x: [15, 15.0, '15', 1.5e1, 0, -0.0, .inf, far]}").cells
    assert cells["param.x"].to_list() == ["15", "0", "Infinity", '"far"']


rates = st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4)
tags = st.lists(st.text('ab"\\,:{} ', max_size=3), min_size=1, max_size=4)


@ONE_FOLDER
@given(rates, tags, st.integers(1, 3))
def test_each_distinct_combination_is_one_cell(project, rates, tags, seeds):
    text = f"axes: {json.dumps({'lr': rates, 'tag': tags})}\nseeds: {seeds}"
    found = [(params["lr"], params["tag"]) for params in project.params(text)]
    assert len(found) == len(set(rates)) * len(set(tags)) * seeds
    assert set(found) == {(lr, tag) for lr in rates for tag in tags}


@ONE_FOLDER
@given(rates, rates, tags)
def test_adding_values_and_seeds_in_any_order_keeps_the_old_ids(project, rates, more, tags):
    before = project.ids(f"axes: {json.dumps({'lr': rates, 'tag': tags})}")
    after = project.ids(f"axes: {json.dumps({'tag': tags[::-1], 'lr': more + rates})}\nseeds: 2")
    assert set(before) < set(after)


def test_without_an_annotation_an_int_and_a_float_are_two_cells_and_a_warning(project):
    project.write("train.py", "def train(x): pass")
    text = "axes: {x: [15, '15', 15.0, '15.0', 1.5e1, 0.0, -0.0]}"
    assert project.expand(text).cells["param.x"].to_list() == ["15", "15.0", "0.0"]
    [warning] = project.expand(text).warnings
    assert warning.startswith("grid.yaml:1: x: 15 and 15.0 are separate cells")
    assert repr(project.values("x", text, where=["x=15.0"])) == "[15.0]"
    assert repr(project.values("x", text, where=["x=0"])) == "[0.0]"
