"""The product as a newcomer gets it: installed from a wheel, outside the checkout."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.browser import browser, drawn_plot, open_report  # noqa: F401

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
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
    (packages / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    return place / "env"


@pytest.fixture
def lab(lab, environment):
    lab.command = [environment / "bin/orch"]
    return lab


@pytest.mark.slow
def test_a_new_grid_runs_as_it_is_on_the_wheels_own_code(lab, environment):
    source = "import workloads; print(workloads.__file__)"
    where = lab.finish(lab.start("-c", source, command=[environment / "bin/python"]))
    assert where.stdout.startswith(str(environment))
    [version, *_] = re.findall(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.M)
    assert lab.orch("--version").stdout == f"orch {version}\n"
    lab.orch("new", "mine")
    assert "error" in lab.orch("try", "mine.yaml").stdout


def test_the_quickstart_shows_its_effect_in_a_browser(lab, open_report, shared_cluster):  # noqa: F811
    lab.orch("new", "digits", "--from", "quickstart")
    said = lab.orch("submit", "digits.yaml", "--report").stdout
    errors = lab.export("--summary").filter(metric="error")
    assert errors.filter(target=15, N=1280)["mean"].item() < 0.06
    assert errors.filter(target=90)["mean"].min() > 0.6
    assert "target = 15: error falls" in said and "target = 90: error falls" not in said

    page = open_report(lab.folder / "digits.html")
    plot = drawn_plot(page)
    points = plot.locator(".scatterlayer .point")
    box = points.last.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    assert "target = 90, N = 1,280" in page.locator(".hovertext").first.text_content()
    plot.locator(".legendtoggle").first.click()
    points.nth(3 * 7).wait_for(state="detached")

    # Another cluster, one worker and another order give the same bits.
    lab.environment |= shared_cluster
    flags = ["--set", "N=[640, 20]", "--set", "seeds=[3, 1]", "--store", "other"]
    lab.orch("submit", "digits.yaml", "--workers", 1, *flags)
    again = lab.export("--store", "other")
    assert again.join(lab.export(), on=again.columns, nulls_equal=True).height == 16
