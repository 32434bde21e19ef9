"""The manual's examples, run as they are written."""

import re
import shlex
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def follow(lab, page):
    """Saves the blocks that start with a file's name, and runs the others. Returns all output."""
    output = ""
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (ROOT / page).read_text(), re.S):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", block):
            lab.write(named[1], block)
        elif language == "python":
            output += lab.python(block).stdout
        elif block.startswith("orch "):
            output += "".join(
                lab.orch(*shlex.split(line)[1:]).stdout for line in block.splitlines()
            )
    return output


def test_the_tutorial_and_the_stores_example_run(cluster_lab):
    output = follow(cluster_lab, "docs/tutorial.md")
    assert "144 to run" in output and "48 to run" in output and "error falls" in output
    assert "\\toprule" in (cluster_lab.folder / "table.tex").read_text()
    follow(cluster_lab, "docs/store.md")


@pytest.mark.broad
def test_the_readmes_example_runs(cluster_lab):
    assert "study.html" in follow(cluster_lab, "README.md")


def test_the_workload_examples_run(lab):
    assert "target=0.5" in follow(lab, "docs/workloads.md")
    lab.write("descent.yaml", "workload: descent.py:train\nparams: {lr: 0.5}")
    assert lab.orch("try", "descent.yaml").stdout.split() == ["loss", "0"]


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_command_has_examples_and_help_loads_nothing_heavy(lab):
    lab.python("""
        import sys, typer
        from orchestrator.cli import app

        def leaves(command):
            below = getattr(command, "commands", {}).values()
            return [leaf for sub in below for leaf in leaves(sub)] or [command]

        lacking = [c.name for c in leaves(typer.main.get_command(app)) if "Example" not in c.help]
        assert not lacking, lacking
        assert not {"polars", "ray", "torch", "numpy", "pydantic"} & set(sys.modules)
    """)


def test_the_shell_completes_commands(lab):
    lab.environment |= {
        "_ORCH_COMPLETE": "complete_bash",
        "COMP_WORDS": "orch su",
        "COMP_CWORD": "1",
    }
    completed = lab.finish(lab.start(command=[str(Path(sys.executable).with_name("orch"))]))
    assert completed.stdout.split() == ["submit"]
