import json
import sys

import pytest

from tests.workloads import pinned
from workloads.algorithms import ALGORITHMS
from workloads.datasets.registry import DATASETS
from workloads.models.registry import MODELS

PINS = json.loads(pinned.FILE.read_text())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return pinned.write_data(tmp_path_factory.mktemp("pinned"))


@pytest.mark.slow
@pytest.mark.parametrize("case", pinned.CASES)
def test_numbers_change_only_with_a_revision(case, data, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    pin = PINS.get(case, {})
    assert pin.get("code") == pinned.fingerprint(case, data), "python -m tests.workloads.pinned"
    now = pinned.numbers(case, data)
    # CPUs differ in the last bits.
    changed = {
        name: (value, now.get(name))
        for name, value in pin["numbers"].items()
        if now.get(name) != (value if type(value) is str else pytest.approx(value, 2e-4, 1e-6))
    }
    assert not changed, "stored results are now wrong: add a revision to orch-revisions.toml"


def test_every_algorithm_model_and_dataset_is_pinned():
    named = {str(value) for _, params in pinned.CASES.values() for value in params.values()}
    assert {*ALGORITHMS, *MODELS, *DATASETS} - named == set()
