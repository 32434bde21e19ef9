"""The manual's examples, run as they are written."""

import json
import re
import sys
from pathlib import Path

import jsonschema
import pytest
import typer

from orchestrator.cli import app
from orchestrator.grid.file.declaration import grid_schema
from orchestrator.grid.file.document import parse
from orchestrator.grid.mistakes import Mistakes
from tests.manual import PAGES, ROOT, blocks, commands, follow, sections, text

ORCH = typer.main.get_command(app)


def leaves(command):
    below = getattr(command, "commands", {}).values()
    return [leaf for sub in below for leaf in leaves(sub)] or [command]


def check_flags(words):
    """Raises unless the words name a command and only its flags. Their values are not looked at."""
    command, words = ORCH, list(words)
    while hasattr(command, "commands") and words and re.fullmatch(r"[a-z]+", words[0]):
        command = command.commands[words.pop(0)]
    known = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
    assert {word.partition("=")[0] for word in words if re.match("--?[a-z]", word)} <= known


def test_the_tutorial_and_the_stores_example_run(cluster_lab):
    output = follow(cluster_lab, "docs/tutorial.md")
    assert "144 to run" in output and "error falls" in output
    assert cluster_lab.records().height == 144 + 48
    assert "\\toprule" in (cluster_lab.folder / "table.tex").read_text()
    follow(cluster_lab, "docs/store.md")


def test_the_examples_of_the_commands_run(cluster_lab):
    output = follow(cluster_lab, "docs/commands.md")
    assert re.findall(r"^study.*?(\d+) cells", output, re.M)[-3:] == ["12", "60", "60"]
    assert "Wall time" in output and len(cluster_lab.lines("cells.csv")) == 1 + 12
    shown = json.loads(cluster_lab.read("status", "--json"))
    keys = re.search(r"`status` prints the keys([^.]*)", text("docs/commands.md"))[1]
    assert set(re.findall(r"`(\w+)`", keys)) == set(shown)


@pytest.mark.broad
def test_the_readmes_example_runs(cluster_lab):
    assert "study.html" in follow(cluster_lab, "README.md")


def test_the_guide_to_stages_runs(cluster_lab):
    follow(cluster_lab, "docs/guides/stages.md")
    cells = cluster_lab.export("finetune")
    assert cells.height == 8
    assert (cells["loss"] * cells["width"] * cells["epochs"]).to_list() == pytest.approx([1] * 8)


def test_the_workload_examples_run(lab):
    assert "target=0.5" in follow(lab, "docs/workloads.md")
    lab.write("descent.yaml", "workload: descent.py:train\nparams: {lr: 0.5}")
    assert lab.orch("try", "descent.yaml").stdout.split() == ["loss", "0"]


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        assert not anchor or anchor in sections(target)


@pytest.mark.parametrize("page", PAGES)
def test_a_page_shows_only_commands_flags_and_grid_keys_that_exist(page):
    inline = [span.replace("\n", " ") for span in re.findall(r"(?<!`)`(orch [^`]*)`", text(page))]
    for words in commands("\n".join([*blocks(page, "sh"), *inline])):
        check_flags(words)
    validator = jsonschema.Draft202012Validator(grid_schema())
    for block in blocks(page, "yaml"):
        if re.search(r"^(workload|command):", block, re.M):
            validator.validate(parse(block, page, Mistakes()).plain())


@pytest.mark.parametrize("command", leaves(ORCH), ids=lambda command: command.name)
def test_a_commands_help_has_examples_and_explains_every_flag(command):
    examples = commands(command.help.partition("Example")[2])
    assert examples and all(parameter.help for parameter in command.params)
    for words in examples:
        check_flags(words)


def test_help_loads_nothing_heavy(lab):
    lab.python("""
        import sys
        import orchestrator.cli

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
