import os
import secrets
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import settings

from orchestrator.trial import CODE_FOLDER
from tests.lab import Lab

# Tests run side by side, and a library that takes every core slows them all.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Tests start hundreds of processes, which would each compile the package anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


SLOW_FIXTURES = {"shared_cluster", "root", "real_data"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames) and not item.get_closest_marker("broad"):
            item.add_marker(pytest.mark.slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _no_earlier_grid(monkeypatch):
    """A test that loads a grid in this process leaves its folder in the environment."""
    monkeypatch.delenv(CODE_FOLDER, raising=False)


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    """Keeps tests away from the user's store, data, cluster, image cache and Ray token."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("ORCH_STORE", "ORCH_DATA", "RAY_ADDRESS", "RAY_AUTH_TOKEN", "RAY_AUTH_MODE"):
            patch.delenv(name, raising=False)
        patch.setenv("ORCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        token = tmp_path_factory.mktemp("ray") / "token"
        token.write_text(secrets.token_hex(32))
        patch.setenv("RAY_AUTH_TOKEN_PATH", str(token))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder beside the checkout with real images and reference values."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("real images and reference values are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def real_data(shared, tmp_path_factory):
    """A data folder with MNIST, PACS and part of CIFAR-10. Tests must not change its images."""
    folder = tmp_path_factory.mktemp("data")
    shutil.copytree(shared / "data/MNIST", folder / "MNIST", copy_function=shutil.copyfile)
    for archive in ("PACS.zip", "cifar10.zip"):
        with zipfile.ZipFile(shared / "data" / archive) as images:
            images.extractall(folder)
    return folder


@pytest.fixture
def lab(tmp_path):
    """A folder whose submits start an embedded cluster."""
    lab = Lab(tmp_path)
    yield lab
    lab.close()


@pytest.fixture(scope="session")
def shared_cluster(_own_settings):
    """The environment that points a submit at one loopback Ray, which saves starting many."""
    from orchestrator.scheduler.cluster.embedded import embedded_environment, supervised_head

    environment = embedded_environment()
    with supervised_head(environment, num_cpus=4) as head:
        yield environment | {"RAY_ADDRESS": head.address}


@pytest.fixture
def cluster_lab(lab, shared_cluster):
    """A folder whose submits go to the shared cluster, which has 4 CPUs."""
    lab.environment |= shared_cluster
    return lab


@pytest.fixture(scope="session")
def root():
    if sys.platform != "linux" or os.geteuid() != 0:
        pytest.skip("mounts and network namespaces need root on Linux")
