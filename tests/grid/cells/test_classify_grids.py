"""Grids of `classify`, from the file's text to checked cells."""

import pytest

from orchestrator.errors import InputError
from tests import standins

DIGITS = (
    "workload: classify\nparams:\n  dataset: rotated_digits\n  sources: [0, 30]\n  target: 15\n"
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def folder_grid(project):
    standins.tree(project.folder / "data/mine", ("2019", "2020", "01", "1.0"), ("010", "cat", "7"))
    return "workload: classify\nparams:\n  dataset: folder:mine\n  model: tinyconv\n"


def test_classes_can_be_numbers_quoted_or_not(project):
    expansion, _ = project.inspect(DIGITS + "axes: {classes: [[3, 8], ['8', '3']]}")
    assert expansion.cells["param.classes"].to_list() == ['["3","8"]']


def test_a_quoted_angle_is_that_angle(project):
    assert project.ids(DIGITS, "target=['15.0', '015']") == project.ids(DIGITS)


def test_folders_that_are_named_like_numbers_keep_their_names(project, folder_grid):
    text = folder_grid + "  classes: [010, cat]\n  sources: [2019, 2020]\n"
    cells = project.inspect(text + "axes: {target: ['01', '1.0', 2019]}")[0].cells
    assert cells.select("param.classes", "param.sources").unique().rows() == [
        ('["010","cat"]', '["2019","2020"]')
    ]
    assert cells.select("param.target", "note").rows() == [
        ('"01"', None),
        ('"1.0"', None),
        ('"2019"', "in-distribution"),
    ]
    assert project.workload.parameters.typed({"target": "01"}) == {"target": "01"}


def test_a_domain_that_lost_its_zero_is_to_be_quoted(project, folder_grid):
    with pytest.raises(InputError, match=r'did you mean "01"\? In quotes'):
        project.inspect(folder_grid + "  sources: [2019]\n  target: 01")


@pytest.mark.parametrize(
    ("select", "lack", "remedy"),
    [
        ("source_val", "set holdout", "  holdout: 0.2\n"),
        ("oracle", "set holdout", "  split: domainbed\n"),
        ("oracle_step", "set holdout", "  holdout: 0.2\n"),
        ("{max: source_val_accuracy}", "set holdout", "  holdout: 0.2\n"),
        ("leave_one_out", "add `leave_one_out: true`", "leave_one_out: true\n"),
    ],
)
def test_a_rule_that_cannot_work_warns_before_training(project, select, lack, remedy):
    [warning] = project.expand(f"{DIGITS}select: {select}").warnings
    assert warning.startswith("grid.yaml:6: select") and lack in warning
    assert project.expand(f"{DIGITS}{remedy}select: {select}").warnings == ()


@pytest.mark.parametrize("lr", [-1, 1])
def test_a_cell_s_mistakes_come_at_once_each_with_its_line(project, lr):
    values = ["algorithm: coral", "batch: 1", "holdout: 1.5", "N: 20", "per_domain: 5", f"lr: {lr}"]
    with pytest.raises(InputError) as caught:
        project.inspect(DIGITS + "".join(f"  {value}\n" for value in values))
    lines = [int(line.split(":")[1]) for line in str(caught.value).splitlines()]
    assert lines == [7, 8, 9] + [11] * (lr < 0)


def test_divergence_reads_classes_and_quoted_domains_alike(project):
    text = "workload: divergence\nparams: {dataset: fld, target: 1}"
    assert project.ids(text, "target='1.0'") == project.ids(text)
    text = DIGITS.replace("classify", "divergence") + "  classes: [3, 8]"
    assert project.values("classes", text) == [["3", "8"]]


def test_counts_name_their_sources_in_any_spelling(project):
    unnamed = DIGITS.replace("  sources: [0, 30]\n", "")
    ids = project.ids(DIGITS + "  per_domain: {0: 20, 30: 40}")
    assert project.ids(unnamed + "  per_domain: {30.0: 40, '0': 2e1}") == ids
    assert project.ids(DIGITS + "  per_domain: {0: 40, 30: 20}") != ids


def test_one_mapping_of_counts_serves_every_target(project, folder_grid):
    counts = "{2019: 3, 2020: 6, '01': 9, '1.0': 12}"
    text = f"{folder_grid}  sources: others\n  per_domain: {counts}\naxes: {{target: [2019, 2020]}}"
    assert project.inspect(text)[0].cells.height == 2


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("per_domain: {0: 20}", 'no count for the source "30"'),
        ("per_domain: {0: 20, 30: 20, 45: 20}", '"45", which is not among the sources 0, 30'),
        ("per_domain: {0: 20, 0.0: 20, 30: 20}", "twice"),
        ("per_domain: {0: 20, 30: -1}", "give 0 or more"),
        ("per_domain: {0: 20, 30: 0}", "set mix: pooled"),
        ("per_domain: {others: 0}; mix: pooled", "no source any images"),
        ("per_domain: {0: 20, 30: 5000}", "the sum of per_domain is 5020.* the largest possible"),
        ("per_domain: {others: 20}; E: 1", "must be one number"),
        ("algorithm: coral; mix: pooled", "coral compares domains"),
    ],
)
def test_counts_and_mixes_that_cannot_work_are_refused(project, values, message):
    with pytest.raises(InputError, match=rf"grid.yaml:\d: .*{message}"):
        project.inspect(DIGITS + "".join(f"  {value}\n" for value in values.split("; ")))
