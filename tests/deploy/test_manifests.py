import re
import shlex
import tomllib
from pathlib import Path

import typer
from packaging.requirements import Requirement
from ruamel.yaml import YAML

from orchestrator.cli import app
from orchestrator.grid.file.reader import read_grid
from orchestrator.scheduler.policy.node_wait import NODE_WAIT

ROOT = Path(__file__).resolve().parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
CLUSTER = YAML(typ="safe").load(ROOT / "deploy/raycluster.yaml")
JOB = YAML(typ="safe").load(ROOT / "deploy/rayjob.yaml")
HEAD = CLUSTER["spec"]["headGroupSpec"]
[WORKERS] = CLUSTER["spec"]["workerGroupSpecs"]
PODS = [group["template"]["spec"] for group in (HEAD, WORKERS)]
CONTAINERS = [container for pod in PODS for container in pod["containers"]]


def test_the_cluster_asks_for_a_token_and_has_no_public_port():
    assert CLUSTER["spec"]["authOptions"] == {"mode": "token"}
    assert HEAD["serviceType"] == "ClusterIP"
    assert not re.search("LoadBalancer|NodePort|hostPort|hostNetwork|Ingress", f"{CLUSTER}{JOB}")


def test_gpu_workers_start_from_zero_and_the_head_waits_for_them():
    assert CLUSTER["spec"]["enableInTreeAutoscaling"]
    assert WORKERS["replicas"] == WORKERS["minReplicas"] == 0 < WORKERS["maxReplicas"]
    assert CONTAINERS[1]["resources"]["limits"]["nvidia.com/gpu"] == 1
    assert HEAD["rayStartParams"]["num-cpus"] == "0"
    assert float({each["name"]: each["value"] for each in CONTAINERS[0]["env"]}[NODE_WAIT]) >= 600


def test_every_pod_has_the_data_and_the_stores_credentials():
    [data] = re.findall(r"ORCH_DATA=(\S+)", DOCKERFILE)
    for pod, container in zip(PODS, CONTAINERS, strict=True):
        mounts = {mount["mountPath"]: mount["name"] for mount in container["volumeMounts"]}
        assert mounts[data] in {volume["name"] for volume in pod["volumes"]}
        assert container["envFrom"] == [{"secretRef": {"name": "orch-s3"}}]


def test_images_and_ray_versions_agree():
    assert {each["image"] for each in CONTAINERS} == {f"orch:{PROJECT['project']['version']}"}
    [version] = re.findall(r"ARG RAY_VERSION=(\S+)", DOCKERFILE)
    assert CLUSTER["spec"]["rayVersion"] == version
    [ray] = (r for r in map(Requirement, PROJECT["project"]["dependencies"]) if r.name == "ray")
    assert version in ray.specifier


def test_the_image_gets_all_that_the_wheel_is_built_from():
    wheel = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", PROJECT["project"]["readme"], *wheel["packages"]}
    needed |= wheel["force-include"].keys()
    copied = " ".join(re.findall(r"^COPY (.+) \S+$", DOCKERFILE, re.MULTILINE)).split()
    allowed = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert needed == set(copied) == set(allowed)


def test_the_job_is_a_submit_that_orch_accepts_and_that_asks_for_a_gpu():
    assert JOB["spec"]["clusterSelector"] == {"ray.io/cluster": CLUSTER["metadata"]["name"]}
    program, name, *words = shlex.split(JOB["spec"]["entrypoint"])
    given = typer.main.get_command(app).commands[name].make_context(name, words).params
    assert (program, name, given["address"]) == ("orch", "submit", "auto")
    assert given["store"].startswith("s3://")
    grid = read_grid(ROOT / Path(given["grid"]).relative_to("/opt/orch"), given["sets"])
    assert not grid.mistakes
    assert grid.execution.resources.gpu == 1
