import zipfile

import pytest

from tests.deploy.test_wheel import environment  # noqa: F401
from tests.lab import Lab
from tests.manual import follow

pytestmark = pytest.mark.slow


def test_the_guide_runs(cluster_lab):
    assert "Removed." in follow(cluster_lab, "docs/guides/upkeep.md")
    assert cluster_lab.export().height == 10
    assert cluster_lab.export("--store", "colleague").height == 12


def test_unpacked_elsewhere_it_reruns_on_a_wheel_as_it_ran(
    cluster_lab,
    environment,  # noqa: F811
    tmp_path_factory,
):
    lab = cluster_lab
    lab.write("src/parts/noise.py", "import random\nnoise = lambda: random.random()")
    lab.write(
        "src/train.py",
        """
        import json, os
        from parts.noise import noise

        def train(config: str, seed: int = 0):
            scale = json.load(open(os.path.join(os.environ["ORCH_CODE"], config)))
            return {"loss": noise() * scale} if seed < 9 else open("token.txt")
        """,
    )
    for name in ("grids/small.json", "grids/token.txt", "grids/secrets.json", "src/private.py"):
        lab.write(name, "3")
    lab.write(
        "grids/g.yaml", "workload: ../src/train.py:train\nparams: {config: small.json}\nseeds: 3"
    )
    lab.orch("submit", "grids/g.yaml", "--where", "seed=[0, 2]")
    lab.edit("src/parts/noise.py", "random.random()", "0")
    lab.orch("bundle", "-o", "out/g.zip")

    elsewhere = Lab(tmp_path_factory.mktemp("elsewhere"), lab.environment)
    with zipfile.ZipFile(lab.folder / "out/g.zip") as archive:
        archive.extractall(elsewhere.folder)
        assert [name for name in archive.namelist() if not name.startswith("bundled-")] == [
            *("README.md", "grids/g.yaml", "grids/small.json", "report.html"),
            *("src/parts/noise.py", "src/train.py"),
        ]
    (lab.folder / "src").rename(lab.folder / "gone")
    (command,) = [line for line in elsewhere.lines("README.md") if line.startswith("    orch ")]
    elsewhere.command = ["bash", "-c"]
    assert "2 to run" in elsewhere.orch(f"{environment}/bin/{command.strip()}").stderr
    assert elsewhere.export().equals(lab.export()) and lab.export()["loss"].n_unique() == 2
    assert elsewhere.records()["code"].equals(lab.records()["code"])
