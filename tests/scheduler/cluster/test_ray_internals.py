"""Ray's private names. `Daemons` has no test here, since every submit would fail without it."""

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
