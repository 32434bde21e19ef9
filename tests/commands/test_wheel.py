import site
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_runs_a_bundled_grid_and_a_new_one_outside_the_checkout(lab, tmp_path_factory):
    place = tmp_path_factory.mktemp("installed")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "-d", place]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", place / "env"], check=True)
    python = place / "env/bin/python"
    install = ["--python", python, "install", "--no-deps", "--no-index", *place.glob("*.whl")]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    # The dependencies are borrowed. A folder named in a .pth file has its own .pth files ignored,
    # so the checkout stays out of reach.
    (packages,) = place.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(site.getsitepackages()[0])

    def run(program, *words):
        return lab.finish(lab.start(*words, command=[place / "env/bin" / program])).stdout

    assert str(packages) in run("python", "-c", "import workloads; print(workloads.__file__)")
    run("orch", "new", "digits", "--from", "quickstart")
    shrunk = ["--set", "N=[20, 40]", "--set", "seeds=2", "--set", "steps=5"]
    assert "digits.html" in run("orch", "submit", "digits.yaml", *shrunk, "--report")
    run("orch", "new", "mine")
    assert "to run" in run("orch", "plan", "mine.yaml")
