"""Every bundled grid, shrunk by flags, from submit to report. The images are stand-ins."""

import pytest

import orchestrator
from orchestrator.scheduler.cluster.connection import environment_set
from orchestrator.scheduler.cluster.ray_internals import on_loopback
from tests import standins
from tests.lab import GRIDS
from workloads.datasets import find

SAMPLES = {"N": 80, "steps": 2, "M": 2}
SMALL = SAMPLES | {"size": 16}
DOMAINS = {"E": 2, "steps": 2, "eval_every": 1, "batch": 4, "per_domain": 30, "M": 4}
UNEVEN = {"per_domain.0": 10, "per_domain.others": [0, 20], "steps": 2, "M": 2}
TINY = {
    **dict.fromkeys(
        ["quickstart", "rotated-cifar", "blurred-cifar", "cinic", "split-cifar", "rotated-mnist"],
        SAMPLES,
    ),
    **dict.fromkeys(["pacs", "domainnet", "selection-cifar", "selection-pacs"], SMALL),
    **dict.fromkeys(["target-size-cifar", "target-size-domainnet"], SMALL | {"M": [1, 2]}),
    **dict.fromkeys(["domains-colored", "domains-rotated", "domains-leave-one-out"], DOMAINS),
    **dict.fromkeys(["domains-vgg", "domains-samples", "domains-cpu"], DOMAINS),
    **dict.fromkeys(["few-upright-cifar", "few-upright-mnist"], UNEVEN),
    "remedies": SAMPLES | {"pretrain.steps": 2},
    "budget": {"N": [40, 80], "E": [2, 4], "steps": 2},
    "domainbed-pacs": {
        "model": "tinyconv",
        "weights": None,
        "size": 16,
        "steps": 2,
        "search.draws": 2,
    },
    "domainbed": {"model": "mlp", "size": 8, "steps": 2, "algorithm": "erm", "search.draws": 1},
    "fld": {"N": [4, 8]},
    "lower-bound": {"E": [4, 8]},
    "divergence-pacs": {"points": 20, "size": 16},
    "divergence-rotated-mnist": {"points": 20},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    styles = ("art_painting", "cartoon", "photo", "sketch")
    standins.tree(folder / "PACS", styles, ("dog", "elephant", "guitar", "horse"), per_class=15)
    for dataset in map(find, ("vlcs", "office_home", "terra_incognita")):
        standins.tree(folder / dataset.folder, dataset.domains, per_class=3)
    standins.domainnet(folder, per_class=2)
    standins.cinic10(folder, per_class=4)
    standins.cifar10_batches(folder, per_class=10)
    return standins.mnist(folder)


@pytest.fixture(scope="module")
def connected(shared_cluster):
    """One driver for all the grids, which saves importing torch for each."""
    with environment_set({k: v for k, v in shared_cluster.items() if k != "RAY_ADDRESS"}):
        import ray

        with on_loopback():
            ray.init(shared_cluster["RAY_ADDRESS"], log_to_driver=False)
            yield
            ray.shutdown()


@pytest.mark.parametrize("name", sorted(grid.stem for grid in GRIDS.glob("*.yaml")))
def test_a_bundled_grid_runs_through_its_report(name, data, connected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grid, flags = GRIDS / f"{name}.yaml", TINY[name] | {"seeds": 1}
    counts = orchestrator.submit(grid, data=data, set=flags, workers=1, report=True)
    assert counts["done"] == counts["trials"] > 0
    assert orchestrator.load().height == counts["cells"]
    assert 'id="view-1"' in (tmp_path / f"{name}.html").read_text()
