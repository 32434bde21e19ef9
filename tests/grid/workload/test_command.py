"""What a `command:` gives a script, and what it is told when that is hardly what was meant."""

import shlex

import pytest

from orchestrator.errors import InputError
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.workload.loading import load_workload


def commands(project, text, *sets):
    cells = project.params(text, *sets)
    return [shlex.join(project.workload.command.argv(params, 3)[2:]) for params in cells]


@pytest.mark.parametrize(
    ("words", "keys", "expected"),
    [
        (
            "{--x}",
            "axes: {x: [true, false, null, 0, a b, [1, c], -1, -1.0e-5]}",
            ["--x", "", "", "--x 0", "--x 'a b'", "--x 1 c", "--x -1", "--x=-1e-05"],
        ),
        (
            "{*x} end",
            "axes: {x: [[64, a b], [], 7, null]}",
            ["64 'a b' end", "end", "7 end", "end"],
        ),
        (
            "{N} {args}",
            "params: {N: 1, batch-size: 8, fast: true, optim: {lr: 0.1}}\nseeds: [3]",
            ["1 --batch-size 8 --fast --optim.lr 0.1"],
        ),
        (
            "{args} {--seed}",
            "cases: [{params: {a: 1}}, {params: {b: 2}}]",
            ["--a 1 --seed 3", "--b 2 --seed 3"],
        ),
        (
            "{overrides} seed={seed}",
            "params: {model/kind: big, +steps: 5, optim: {betas: [0.9, 1.0], name: null}}",
            ["model/kind=big +steps=5 'optim.betas=[0.9,1.0]' optim.name=null seed=3"],
        ),
        ("a={a/b} {c/d} {{dir}}", "params: {a/b: 1}", ["a=1 '{c/d}' '{dir}'"]),
        ("{dir} {here} {args}", "params: {dir: d, here: h, args: -v}", ["d h -v"]),
    ],
)
def test_placeholders_give_arguments(project, words, keys, expected):
    assert commands(project, f"command: python train.py {words}\n{keys}") == expected


def test_null_from_a_flag_leaves_an_option_out(project):
    assert commands(project, "command: python train.py {--x}\nparams: {x: 1}", "x=null") == [""]


def test_hydra_reads_each_override_as_the_value_that_the_grid_gave(project):
    from hydra.core.override_parser.overrides_parser import OverridesParser

    cells = project.params(
        r"""
        command: python train.py {overrides}
        axes:
          x: [1, 1.0, 1.0e-5, true, null, "true", "3.10", "007", "", "a,b", "a b=(c)", "it's",
              'back\', '\''q', é, /data/x.pt, "${lr}", [], [a b, [1], {k: "v,w"}]]
        """
    )
    overrides = [project.workload.command.argv(params, 0)[-1] for params in cells]
    read = [override.value() for override in OverridesParser.create().parse_overrides(overrides)]
    assert len(cells) == 19 and repr(read) == repr([params["x"] for params in cells])


def test_in_the_trials_folder_code_and_configuration_are_still_found(project):
    project.write("conf/a.yaml", "")
    text = "command: python train.py --config=conf/a.yaml {here}/data out.yaml\nworkdir: trial"
    [params], here = project.params(text), project.folder
    expected = [f"{here}/train.py", f"--config={here}/conf/a.yaml", f"{here}/data", "out.yaml"]
    assert project.workload.command.argv(params, 0)[1:] == expected
    project.expand("command: python {here}/train.py")
    assert (project.workload.name, project.workload.files) == ("train", (here / "train.py",))


def test_where_numbers_are_read_and_where_it_runs_are_part_of_a_cell(project):
    keys = ["", "workdir: grid", "workdir: trial", "metrics: {json: a}", "metrics: [{json: a}]"]
    plain, grid, trial, one, listed = (project.ids(f"command: python train.py\n{k}") for k in keys)
    assert plain == grid != trial != one == listed != plain


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("--x={--x}", "{--x} gives whole arguments"),
        ("x{args}", "{args} gives whole arguments"),
        ("{--x}", "needs a value for the placeholder {x}"),
        ("\nmetrics: {cvs: a}", 'did you mean "csv"'),
        ("\nmetrics: a.csv", "expected a source such as"),
        ("\nmetrics: {csv: a, json: b}", "expected a source such as"),
        ("\nmetrics: {tensorboard: {dir}}", "quotes"),
        ("\nmetrics: {csv: '{dri}/a'}", 'unknown placeholder "dri"'),
        ("\nmetrics: {stdout: 'loss (\\S+)'}", "needs a named group"),
        ("\nmetrics: {stdout: '(?P<a>'}", "not a regular expression"),
        ("\nmetrics: {stdout: '(?P<a>.)', step: b}", 'unknown group "b"'),
    ],
)
def test_a_wrong_placeholder_or_source_is_explained(project, text, message):
    assert message in project.error(f"command: python train.py {text}")


def test_a_function_has_no_sources(project):
    assert "metrics is for a command" in project.error("metrics: {json: a}")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("--x {x}\naxes: {x: [null, a]}", "write {--x} in place of --x {x}"),
        ("--y={x}\naxes: {x: [null, a]}", "and call the parameter y"),
        ("--x {x}\naxes: {x: [[1, 2], [3], null]}", "write {*x}, or {--x}"),
        ("{x}\naxes: {x: ['', --x]}", "an empty argument"),
        ("--fast {x}\naxes: {x: [true, false]}", "--fast takes no value"),
        ("{x}\naxes: {x: [1, 2]}\nmetrics: {csv: log.csv}", "several trials read log.csv"),
        ("{x} {seed}\nparams: {x: 1}\nseeds: 2\nmetrics: {csv: '{x}.csv'}", "several trials"),
        ("x={x} {--y} --z {z}\naxes: {x: [null, [1]], y: [null, [1]], z: [true]}", None),
        ("{x}\naxes: {x: [1, 2]}\nmetrics: [{csv: '{x}.csv'}, {csv: '{dir}/a'}]", None),
        ("{x}\naxes: {x: [1, 2]}\nmetrics: {csv: log.csv}\nworkdir: trial", None),
    ],
)
def test_a_likely_slip_is_warned_of_once(project, text, advice):
    project.write("train.py", 'parser.add_argument("--fast", action="store_true")')
    warnings = project.expand(f"command: python train.py {text}").warnings
    assert [advice in warning for warning in warnings] == [True] * bool(advice), warnings


def test_a_number_that_names_a_hydra_config_group_is_passed_as_text(project):
    from hydra import compose, initialize_config_dir

    project.write("src/train.py", '@hydra.main(config_path="../settings")\ndef main(): 0')
    project.write("settings/main.yaml", "defaults: [{depth: '50'}, _self_]\nwidth: 0")
    for depth in (18, 50):
        project.write(f"settings/depth/{depth}.yaml", f"layers: {depth}")
    [cell] = project.params(
        "command: python src/train.py {overrides}\nparams: {depth: 18, width: 18}"
    )
    with initialize_config_dir(str(project.folder / "settings"), version_base=None):
        composed = compose("main", project.workload.command.argv(cell, 0)[2:])
    assert composed == {"depth": {"layers": 18}, "width": 18}


def test_workdir_is_where_a_commands_paths_start(project):
    script = project.write("train.py", "")
    file = project.write("grids/g.yaml", "command: python train.py {here}\nworkdir: ..")
    workload = load_workload(read_grid(file))
    assert workload.files == (script,) and workload.version.endswith("workdir: ..")
    assert workload.command.working_folder(file.parent / "own") == script.parent
    assert workload.command.argv({}, 0) == ["python", "train.py", str(file.parent)]
    with pytest.raises(InputError, match=r"workdir: there is no folder .*trail"):
        read_grid(file, ["workdir=trail"])
