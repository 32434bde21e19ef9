"""Those of Ray's private names whose loss would be silent. Without the others no submit runs."""

import logging
import re
from pathlib import Path

import pytest

import orchestrator
from orchestrator.scheduler.cluster import ray_internals


def test_no_other_module_uses_a_private_name_of_ray():
    private = re.compile(r"\bray(\.\w+)*\._[a-z]|from ray[\w.]* import _|\b_(temp_dir|memory)=")
    files = Path(orchestrator.__file__).parent.rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["ray_internals.py"]


def test_ray_still_reads_every_variable_and_file_that_orch_sets_for_it():
    import ray

    top = Path(ray.__file__).parent
    readers = ("_private", "_common", "dashboard", "tune/experimental")
    files = [file for folder in readers for file in (top / folder).rglob("*.py")]
    known = b"".join(file.read_bytes() for file in [*files, top / "core/src/ray/raylet/raylet"])
    ours = "".join(file.read_text() for file in Path(orchestrator.__file__).parent.rglob("*.py"))
    # A setting of the daemons has its prefix only in the environment.
    names = {*re.findall(r'"(RAY_[A-Z_]+)"', ours), *re.findall(r'"RAY_([a-z_]+)"', ours)}
    assert {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "worker_niceness"} <= names
    assert not [name for name in names if name.encode() not in known]
    prober = top / "dashboard/modules/usage_stats/usage_stats_head.py"
    assert ray_internals.NO_CLOUD_PROBE in prober.read_text()


def test_no_node_starts_if_its_dashboard_cannot_be_held_back(monkeypatch, tmp_path):
    from ray._private.node import Node

    monkeypatch.setattr(Node, "__init__", lambda *_, **__: pytest.fail("it started"))
    monkeypatch.delattr(Node, "start_api_server")
    with pytest.raises(AttributeError, match="start_api_server"):
        ray_internals.Daemons(tmp_path, None)


def test_the_loopback_switch_decides_rays_address_and_a_renamed_one_is_an_error(monkeypatch):
    from ray._private import ray_constants, services

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "outside")
    with ray_internals.on_loopback():
        assert services.get_node_ip_address() == "127.0.0.1"
    assert services.get_node_ip_address() == "outside"
    monkeypatch.delattr(ray_constants, "ENABLE_RAY_CLUSTER")
    with pytest.raises(AttributeError, match="ENABLE_RAY_CLUSTER"):
        ray_internals.on_loopback()


def test_rays_own_messages_are_silenced(capsys, request):
    from ray._private import worker

    # Printing a notice makes Ray look up its own address.
    request.addfinalizer(ray_internals.on_loopback().close)
    notice = {"lines": ["a worker died"], "pid": "raylet", "is_err": False}
    with ray_internals.without_death_notices():
        worker.print_worker_logs(notice, None)
    assert not capsys.readouterr().out
    worker.print_worker_logs(notice, None)
    assert "a worker died" in capsys.readouterr().out
    ray_internals.quiet_uploads()
    assert not logging.getLogger("ray._private.runtime_env.packaging").isEnabledFor(logging.INFO)
