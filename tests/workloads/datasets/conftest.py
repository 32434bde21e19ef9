import pytest

from tests import standins


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("ORCH_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A data folder with a stand-in for each layout. Tests must not change it."""
    folder = tmp_path_factory.mktemp("standins")
    standins.tree(folder / "mine", classes=("cat", "dog", "owl"), per_class=20)
    standins.mnist(folder)
    standins.cinic10(folder, per_class=3)
    standins.cifar10_batches(folder, per_class=3)
    return folder
