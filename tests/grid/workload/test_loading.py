import os
import subprocess
import sys

import pytest

from orchestrator.trial import Trial

TYPED = """
from __future__ import annotations
import dataclasses, enum, math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
import pydantic
if TYPE_CHECKING:
    import absent

class Mode(enum.Enum):
    FAST = enum.auto()
    SLOW = enum.auto()

@dataclasses.dataclass(frozen=True)
class Optim:
    lr: float = 0.1
    betas: tuple[float, float] = (0.9, 0.99)
    clip: Callable = abs

class Net(pydantic.BaseModel):
    width: int = pydantic.Field(8, gt=0)
    optim: Optim = Optim(lr=0.5)

def train(mode: Mode = Mode.FAST, out: Path = Path("a"), optim: Optim = Optim(lr=0.2),
          net: Net = Net(), maybe: Optim | None = None, extra: dict = {"a": 1}, act=math.tanh,
          odd: absent.Type = 1, scale=1.0, limit: int = None, shape=(1, 2), folder=Path("b"),
          share: Annotated[float, pydantic.Field(le=1)] = 0.5, steps=3, flag=False):
    return {name: repr(value) for name, value in locals().items()}
"""


@pytest.mark.parametrize(
    ("params", "name", "expected"),
    [
        ("mode: slow", "mode", "<Mode.SLOW: 2>"),
        ("out: x/./y", "out", "PosixPath('x/y')"),
        ("folder: x", "folder", "PosixPath('x')"),
        ("optim.betas: [0, 1]", "optim", "Optim(lr=0.2, betas=(0.0, 1.0), clip=<built-in"),
        ("optim: {lr: 1}", "optim", "Optim(lr=1.0, betas=(0.9, 0.99)"),
        ("net.optim.lr: 2", "net", "Net(width=8, optim=Optim(lr=2.0,"),
        ("", "maybe", "None"),
        ("maybe.lr: 3", "maybe", "Optim(lr=3.0,"),
        ("extra.b.c: 2", "extra", "{'a': 1, 'b': {'c': 2}}"),
        ("", "act", "<built-in function tanh>"),
        ("odd: x", "odd", "'x'"),
        ("scale: 2", "scale", "2.0"),
        ("scale: auto", "scale", "'auto'"),
        ("", "limit", "None"),
        ("shape: [3, 4]", "shape", "(3, 4)"),
        ("steps: 0.5", "steps", "0.5"),
        ("flag: no", "flag", "False"),
    ],
)
def test_a_function_gets_values_of_its_annotated_types(project, params, name, expected):
    project.write("train.py", TYPED)
    assert project.run(f"params: {{{params}}}")[name].startswith(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("params: {optim.lrr: 1}", 'did you mean "optim.lr"'),
        ("params: {net.width: 0}", "greater than 0"),
        ("params: {share: 2}", "less than or equal to 1"),
        ("params: {optim.betas: [1]}", "a list of 2"),
        ("params: {optim: {lr: 1}}\naxes: {optim.lr: [2, 3]}", "also set at grid.yaml:1"),
    ],
)
def test_nested_values_are_checked_before_anything_runs(project, text, message):
    project.write("train.py", TYPED)
    assert message in project.error(text)


def test_dotted_keys_and_mappings_are_one_cell(project):
    project.write("train.py", TYPED)
    text = "cases: [{optim.lr: 1}, {optim: {lr: 1.0}}, {optim: {lr: 1, betas: [0.9, 0.99]}}]"
    assert len(project.ids(text)) == 1
    assert "act" not in project.params(text)[0]
    assert project.values("optim.lr", text, "optim.lr=7") == [7]


def test_kwargs_take_any_name_and_the_seed(project):
    project.write("train.py", "def train(**config): return config")
    assert project.run("params: {a: 1, id: '007'}", seed=4) == {"a": 1, "id": "007", "seed": 4}


def test_a_missing_parameter_is_named(project):
    project.write("train.py", "def train(lr): pass")
    assert 'needs a value for "lr"' in project.error("")


def test_a_trial_cannot_change_the_next_one_s_values(project):
    project.write("train.py", "def train(xs=[1]):\n    xs.append(0)\n    return len(xs)")
    [params], trials = project.params(), [Trial(), Trial()]
    for trial in trials:
        project.workload.call(params, trial)
    assert [list(trial.values.values()) for trial in trials] == [[2], [2]]


def test_what_cannot_be_a_result_is_explained(project):
    project.write("train.py", "def train(): return 1, 2")
    with pytest.raises(TypeError, match="returned a tuple; return a dict"):
        project.run()


def test_an_edit_of_the_same_size_and_time_is_seen(project):
    project.write("train.py", "from parts.size import X\ndef train(): return X")
    for value in (1, 2):
        os.utime(project.write("parts/size.py", f"X = {value}"), (0, 0))
        assert project.run() == {"value": value}


def test_another_folder_s_file_of_the_same_name_is_its_own(project, tmp_path_factory):
    for value in (1, 2):
        project.folder = tmp_path_factory.mktemp("study")
        project.write("train.py", f"def train(): return {value}")
        assert project.run("workload: train:train") == {"value": value}


@pytest.mark.parametrize(
    ("file", "code", "message"),
    [
        ("train", "x = 1\nimport absent", 'train.py", line 2'),
        ("train", "def train(:", "SyntaxError"),
        ("train", "raise SystemExit(2)", "the grid key `command`"),
        ("random", "def train(): pass", "rename the file"),
        ("polars", "def train(): pass", "rename the file"),
    ],
)
def test_a_file_that_cannot_be_imported_is_a_grid_error(project, file, code, message):
    project.write(f"{file}.py", code)
    assert message in project.error(f"workload: {file}.py:train")


def test_what_a_worker_imports_brings_no_heavy_library():
    code = (
        "import sys, orchestrator.grid.workload.loading;"
        "print({'polars', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


COMMAND = """
command: python train.py --tag {tag} optim.lr={optim.lr} --seed={seed} ${a} {{b}}
params: {tag: "a b; $(c) {seed}", optim: {lr: 1e-3}}
"""


def test_each_value_of_a_command_is_one_argument(project):
    [params] = project.params(COMMAND)
    expected = ["--tag", "a b; $(c) {seed}", "optim.lr=0.001", "--seed=3", "${a}", "{b}"]
    assert project.workload.command.argv(params, 3) == ["python", "train.py", *expected]
    assert (project.workload.name, project.workload.files) == (
        "train",
        (project.folder / "train.py",),
    )
    assert project.ids(COMMAND) != project.ids(COMMAND.replace("--tag", "--name"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("command: python train.py {lr}", "needs a value for the placeholder {lr}"),
        ("command: python train.py\nparams: {lr: 1}", "has no placeholder {lr}"),
        ("command: python train.py > log", "needs a shell"),
        ("command: A=1 python train.py", "env A=1"),
        ("command: python trian.py", 'did you mean "train.py"'),
        ("command: python train.py\nworkload: fld", "not both"),
    ],
)
def test_a_wrong_command_is_explained(project, text, message):
    assert message in project.error(text)


@pytest.mark.parametrize(
    ("signature", "written", "expected"),
    [
        *(("x='a'", text, text.strip("'")) for text in ("'1'", "007", "1.10")),
        *((signature, "1.0", 1.0) for signature in ("x", "x=None", "**x")),
        *(("x=3", text, 1000) for text in ("1e3", "1000.0", "'1e3'")),
        *((signature, "1e30", 1e30) for signature in ("x=3", "x: int | float")),
        ("x=3", "true", True),
        ("x=3", "[1, 2]", [1, 2]),
        ("x={'steps': 3}", "{steps: 1e3}", {"steps": 1000}),
        *(("x", f"'{text}'", text) for text in ("3.10", "007", "2024_01")),
        ("x", "'1e-3'", 0.001),
        ("x", "'10_000'", 10_000),
        ("x", "1", 1),
        *((signature, "None", None) for signature in ("x", "x=None", "x=3")),
        ("x", "'None'", "None"),
        ("x", "[1, 1.0]", [1, 1.0]),
        ("x: float", "'3.10'", 3.1),
        ("x: float | str", "'01'", "01"),
        ("x: float | str", "'1.0'", "1.0"),
        ("x: float | str", "010", 10),
    ],
)
def test_a_value_arrives_as_it_was_written(project, signature, written, expected):
    value = "x['x']" if "**" in signature else "x"
    project.write("train.py", f"def train({signature}): return {{'got': repr({value})}}")
    assert project.run(f"params: {{x: {written}}}") == {"got": repr(expected)}


@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        ("[1, 1.0, '1.0', '3.10']", ["1", "1.0", "3.10"]),
        ("{from: 0, to: 1, step: 0.5}", ["0.0", "0.5", "1.0"]),
        ("{from: 1, to: 2}", ["1", "2"]),
    ],
)
def test_a_command_gets_floats_as_floats(project, axis, expected):
    cells = project.params(f"command: python train.py {{x}}\naxes: {{x: {axis}}}")
    assert [project.workload.command.argv(params, 0)[-1] for params in cells] == expected


@pytest.mark.parametrize("spec", [":.2f", ":03d", ":g", "!r"])
def test_a_format_spec_in_a_command_is_refused(project, spec):
    text = f"command: python train.py --lr={{lr{spec}}}\nparams: {{lr: 1}}"
    assert "format specs are not supported; write {lr}" in project.error(text)


def test_a_mapping_in_a_command_is_no_format_spec(project):
    assert project.params("command: python train.py +a={depth:3} +b={mode:fast}") == [{}]
