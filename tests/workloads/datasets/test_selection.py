import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.trial import CODE_FOLDER, ParameterError
from workloads.datasets import Sample, Selection, canonical, check
from workloads.datasets.tensors import Loader


def test_spelling_and_order_of_domains_do_not_matter():
    one = canonical({"dataset": "rotated_digits", "sources": [30.0, -0.0, 7.5], "target": 15.0})
    other = canonical({"dataset": "rotated_digits", "sources": [0, 7.5, 30], "target": 15})
    assert repr(one) == repr(other)
    assert repr((one["sources"], one["target"])) == "((0, 7.5, 30), 15)"


def test_the_case_of_a_built_in_domain_does_not_matter():
    assert canonical({"dataset": "pacs", "target": "Sketch"})["target"] == "sketch"
    assert canonical({"dataset": "split_cifar10", "sources": ["t3"]})["sources"] == ("T3",)


def test_others_reads_the_disk_only_for_a_folder(data):
    pacs = canonical({"dataset": "pacs", "sources": "others", "target": "photo"}, Path("/absent"))
    mine = canonical({"dataset": "folder:mine", "sources": "others", "target": "b"}, data)
    assert pacs["sources"] == ("art_painting", "cartoon", "sketch")
    assert mine["sources"] == ("a", "c")


def test_domain_seed_is_dropped_where_nothing_is_drawn():
    params = {"dataset": "rotated_digits", "sources": [0, 30], "domain_seed": 1}
    assert "domain_seed" not in canonical(params)
    assert canonical(params | {"E": 1})["domain_seed"] == 1


@pytest.mark.parametrize(
    ("params", "blamed", "message"),
    [
        ({"dataset": "rotated_digit"}, "dataset", 'did you mean "rotated_digits"'),
        ({"dataset": "absent.py:Mine"}, "dataset", "cannot load"),
        ({"dataset": "pathlib:Path"}, "dataset", "must subclass"),
        ({"dataset": "pacs", "sources": ["art"]}, "sources", 'did you mean "art_painting"'),
        ({"dataset": "pacs", "sources": None, "E": 2}, "sources", "needs sources"),
        ({"dataset": "folder:mine", "sources": ["a"], "target": "cc"}, "target", 'mean "c"'),
        ({"dataset": "colored_mnist", "target": 2}, "target", "flip rate from 0 to 1"),
        ({"dataset": "blurred_cifar10", "sources": [-1]}, "sources", "0 or more"),
        ({"target": "sketch"}, "target", "an angle"),
        ({"target": float("nan")}, "target", "an angle"),
        ({"sources": "others"}, "sources", "needs named domains"),
        ({"sources": [0, 0.0]}, "sources", "twice"),
        ({"sources": []}, "sources", "empty"),
        ({"sources": None}, "sources", "or E"),
        ({"E": 3}, "E", "cannot draw 3 of 2"),
        ({"sources": None, "E": 10**9}, "E", "from 1 to 10,000"),
        ({"N": 10, "per_domain": 5}, "N", "not both"),
        ({"N": 0}, "N", "at least 1"),
        ({"holdout": 1.0}, "holdout", r"\[0, 1\)"),
        ({"split": "domain_bed"}, "split", 'did you mean "domainbed"'),
        ({"classes": [3, 11]}, "classes", 'class "11"'),
        ({"classes": [3]}, "classes", "at least two"),
        ({"leave_out": 2}, "leave_out", "from 0 to 1"),
        ({"leave_out": 0, "split": "domainbed"}, "holdout", "needs a holdout"),
    ],
)
def test_a_mistake_names_its_parameter(data, params, blamed, message):
    with pytest.raises(ParameterError, match=message) as raised:
        params = canonical({"dataset": "rotated_mnist", "sources": [0, 1], "target": None} | params)
        check(Selection.of(params), data, params["target"])
    assert raised.value.name == blamed


@pytest.mark.parametrize(
    ("dataset", "source", "command"),
    [
        ("colored_mnist", 0, "colored_mnist"),
        ("split_cifar10", "T1", "cifar10"),
        ("cinic10", "cifar", "cinic10"),
        ("pacs", "photo", "pacs"),
        ("domainnet", "real", "domainnet"),
    ],
)
def test_missing_data_says_how_to_get_it(tmp_path, dataset, source, command):
    with pytest.raises(FileNotFoundError, match=f"`orch data get {command}`"):
        check(Selection(dataset, (source,)), tmp_path)


def test_the_dataset_in_the_manual_works_from_a_users_file(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs/data.md").read_text()
    (tmp_path / "dimmed.py").write_text(manual.split("```python\n")[1].split("```")[0])
    monkeypatch.setenv(CODE_FOLDER, str(tmp_path))
    monkeypatch.setattr(sys, "path", [*sys.path])
    sample = Sample(Selection("dimmed.py:DimmedDigits", E=3, N=30), tmp_path, 0)
    (bright, _), (dim, _) = (
        next(Loader([sample.target(level)[0]], "cpu").chunks(8)) for level in (1, 0.5)
    )
    assert bright.max() == 1
    assert dim.equal(bright / 2)


def test_planning_and_fetching_import_no_heavy_library():
    code = "import sys, workloads.datasets.catalog; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "sklearn", "torchvision", "ray", "polars", "rich", "typer"} & {*loaded}
