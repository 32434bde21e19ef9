import json
from dataclasses import fields
from pathlib import Path

import jsonschema
import pytest

from orchestrator.cli.starting import init, new, schema
from orchestrator.description import View
from orchestrator.errors import InputError
from orchestrator.grid.file.declaration import VIEW, grid_schema
from orchestrator.grid.file.document import parse
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.file.starter import bundled_grids
from orchestrator.grid.mistakes import Mistakes

DOCS = Path(__file__).parents[3] / "docs"
VALIDATOR = jsonschema.Draft202012Validator(grid_schema())


def validate(text):
    VALIDATOR.validate(parse(text, "grid", Mistakes()).plain())


@pytest.mark.parametrize("name", ["my-study", "random"])
def test_a_new_grid_runs_as_it_is_and_is_never_overwritten(project, monkeypatch, name):
    monkeypatch.chdir(project.folder)
    new(name)
    text = Path(f"{name}.yaml").read_text()
    validate(text)
    assert 0 < project.run(text)["error"] < 2
    with pytest.raises(InputError, match="exists already"):
        new(name, "quickstart")
    assert Path(f"{name}.yaml").read_text() == text


def test_a_bundled_grid_is_copied_by_name(tmp_path):
    new(str(tmp_path / "mine"), "quickstart")
    assert (tmp_path / "mine.yaml").read_bytes() == bundled_grids()["quickstart"].read_bytes()
    with pytest.raises(InputError, match='did you mean "quickstart"'):
        new(str(tmp_path / "other"), "quikstart")


def test_the_committed_schema_is_current(capsys):
    schema()
    assert json.loads(capsys.readouterr().out) == json.loads(
        (DOCS / "grid.schema.json").read_text()
    )
    filled_from_others = ("more_y", "better_by_metric")
    assert list(VIEW["properties"]) == [
        f.name for f in fields(View) if f.name not in filled_from_others
    ]


def test_every_bundled_grid_fits_the_schema_and_a_wrong_one_does_not():
    VALIDATOR.check_schema(grid_schema())
    assert bundled_grids()
    for file in bundled_grids().values():
        validate(file.read_text())
        assert read_grid(file).mistakes == ()
    with pytest.raises(jsonschema.ValidationError):
        validate("workload: fld\nseds: 3")


@pytest.mark.parametrize(
    ("source", "arguments", "kind"),
    [
        ("import argparse, wandb", "{args}", "wandb"),
        ("import wandb\nwandb.init()\nprint(wandb.config.lr)", "{wandb_config}", "wandb"),
        ("@hydra.main()\ndef f(): SummaryWriter()", "{overrides}", "tensorboard"),
        ("print('loss', 1)", "{args}", "stdout"),
    ],
)
def test_a_scripts_grid_suggests_where_it_logs(project, monkeypatch, source, arguments, kind):
    monkeypatch.chdir(project.folder)
    init(project.write("src/fit it.py", source))
    text = Path("fit it.yaml").read_text()
    validate(text)
    project.expand(text)
    assert project.grid.command[1:3] == ("src/fit it.py", arguments)
    assert [source.kind for source in project.grid.execution.metrics] == [kind]
