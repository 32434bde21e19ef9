import re

import typer

from orchestrator.cli import app


def test_the_overview_lists_each_command_once_under_its_task(lab):
    shown = lab.orch("--help").stdout.partition("Set up a grid:")[2]
    assert sorted(re.findall(r"^  (\w+) ", shown, re.M)) == sorted(
        typer.main.get_command(app).commands
    )


def test_a_terminal_that_cannot_show_a_letter_gets_its_code(lab):
    lab.write("café.py", "def f(): return {'é': 1}")
    lab.write("grid.yaml", "workload: café.py:f")
    lab.environment["PYTHONIOENCODING"] = "ascii"
    assert "\\xe9" in lab.orch("try", "grid.yaml").stdout
