import textwrap

import pytest

SWEEP = """
program: train.py
method: METHOD
run_cap: 4
metric: {name: val_acc, goal: maximize}
parameters:
  epochs: {value: 3}
  amp: {values: [true, false]}
  seed: {values: [1, 2, 3]}
  optim:
    parameters:
      name: {values: [adam, sgd]}
"""


def shown_grid(message):
    return textwrap.dedent(message.split("\n\n")[1])


def translated(project, parameters, method="grid", more=""):
    """The cells of the grid that `orch plan` prints, and the differences that it names."""
    message = project.error(
        f"program: train.py\nmethod: {method}\nparameters: {parameters}\n{more}"
    )
    return project.params(shown_grid(message)), "".join(message.split("\n\n")[2:])


def test_a_sweep_file_is_shown_as_a_grid_that_passes_the_same_arguments(project):
    grid = shown_grid(project.error(SWEEP.replace("METHOD", "grid") + "# workload:"))
    cells = project.params(grid)
    assert len(cells) == 12 and 'better: "higher"' in grid and "metrics: wandb" in grid
    arguments = project.workload.command.argv(cells[0], 1)[2:]
    assert arguments == ["--epochs=3", "--amp=True", "--optim={'name': 'adam'}", "--seed=1"]
    config = {"epochs": 3, "amp": True, "optim": {"name": "adam"}, "seed": 1}
    assert project.workload.command.wandb_config(cells[0], 1) == config


@pytest.mark.parametrize(
    ("macro", "arguments"),
    [
        ("${args}", "--a.b=False --c=[1, 'x'] --d=None --e=True --seed=4"),
        ("${args_no_hyphens}", "a.b=False c=[1, 'x'] d=None e=True seed=4"),
        ("${args_append_hydra}", "+a.b=False +c=[1, 'x'] +d=None +e=True +seed=4"),
        ("${args_override_hydra}", "++a.b=False ++c=[1, 'x'] ++d=None ++e=True ++seed=4"),
        ("${args_no_equals}", "--a.b False --c [1, 'x'] --d None --e True --seed 4"),
        ("${args_no_boolean_flags}", "--c=[1, 'x'] --d=None --e --seed=4"),
        ("${args_json}", '{"a.b": false, "c": [1, "x"], "d": null, "e": true, "seed": 4}'),
        ("--name={run}", "--name={run}"),
    ],
)
def test_each_of_the_agents_macros_keeps_its_spelling(project, macro, arguments):
    parameters = (
        "{a.b: {value: no}, c: {value: [1.0, x]}, d: {value: null}, e: {value: true}, "
        "seed: {value: 4}}"
    )
    [cell], differences = translated(
        project, parameters, more=f"command: ['${{program}}', '{macro}']"
    )
    assert " ".join(project.workload.command.argv(cell, 4)).partition("train.py ")[2] == arguments
    assert project.workload.command.wandb_config(cell, 4)["seed"] == 4 and not differences


@pytest.mark.parametrize(
    ("given", "values"),
    [
        ("{min: 1, max: 3}", [1, 2, 3]),
        ("{distribution: int_uniform, min: -1, max: 0}", [-1, 0]),
        ("{distribution: q_uniform, min: 0, max: 0.3, q: 0.1}", [0, 0.1, 0.2]),
        ("{distribution: q_uniform, min: 2, max: 5}", [2, 3, 4]),
        ("{distribution: q_uniform, min: 0, max: 1000, q: 2}", list(range(0, 1000, 2))),
    ],
)
def test_a_grid_sweep_runs_every_value_of_a_range(project, given, values):
    cells, differences = translated(project, f"{{x: {given}}}")
    assert ([cell["x"] for cell in cells], differences) == (values, "")


@pytest.mark.parametrize(
    ("given", "low", "high", "q", "difference"),
    [
        ("{min: 0.0, max: 1.0}", 0, 1, None, None),
        ("{distribution: inv_log_uniform, min: 2.3, max: 4.6}", 0.01, 0.101, None, None),
        ("{distribution: inv_log_uniform_values, min: 0.5, max: 2}", 0.5, 2, None, None),
        ("{distribution: q_uniform, min: 10, max: 50, q: 10}", 10, 50, 10, "ends"),
        ("{distribution: q_log_uniform_values, min: 32, max: 256, q: 8}", 32, 256, 8, "small"),
        ("{distribution: q_log_uniform, min: 0, max: 2.08}", 1, 8, 1, "rounds"),
        ("{values: [1, 2], probabilities: [0.9, 0.1]}", 1, 2, 1, "equally likely"),
    ],
)
def test_a_distribution_keeps_its_values_or_the_difference_is_named(
    project, given, low, high, q, difference
):
    cells, differences = translated(project, f"{{x: {given}}}", "random", "run_cap: 30")
    drawn = [cell["x"] for cell in cells]
    assert all(low <= x <= high for x in drawn) and max(drawn) > (low + high) / 2
    assert all(x % q == 0 for x in drawn) if q else len(set(drawn)) == 30
    assert difference in differences if difference else "x:" not in differences


def test_what_a_grid_sweep_cannot_hold_is_named(project):
    _, differences = translated(project, "{x: {min: 0.1, max: 0.2}, y: {values: [1]}}")
    assert "x: W&B refuses uniform in a grid sweep" in differences


def test_a_random_sweep_becomes_a_search_within_the_same_bounds(project):
    more = """
  lr: {distribution: log_uniform, min: -9.21, max: -4.605}
  layers: {min: 1, max: 2}
  noise: {distribution: normal}
early_terminate: {type: hyperband}
command: ['${env}', '${interpreter}', '${program}', '${args_no_hyphens}']
"""
    message = project.error(SWEEP.replace("METHOD", "bayes") + more)
    assert all(word in message for word in ("no Bayesian", "orch tune", "noise: orch has no"))
    cells = project.params(shown_grid(message))
    assert {cell["layers"] for cell in cells} == {1, 2}
    assert all(1e-4 <= cell["lr"] <= 1e-2 for cell in cells)
    assert "seed=1" in project.workload.command.argv(cells[0], 1)


@pytest.mark.parametrize(
    ("text", "ours"),
    [
        ("axes: {lr: {values: [0.1, 0.01]}}", "`axes: {lr: [0.1, 0.01]}`"),
        ("params: {lr: {value: 0.1}}", "`params: {lr: 0.1}`"),
        ("axes: {N: {min: 16, max: 64}}", "`axes: {N: {from: 16, to: 64}}`"),
        ("search: {lr: {min: 0.1, max: 0.2}}", "`search: {lr: {uniform: [0.1, 0.2]}}`"),
        ("search: {N: {values: [1, 2]}}", "`search: {N: {choice: [1, 2]}}`"),
        ("command: python train.py {lr}\naxes: {lr: {values: [1, 2]}}", "`axes: {lr: [1, 2]}`"),
        ("workload: any.py:f\naxes: {bare: {values: [1, 2]}}", "`axes: {bare: [1, 2]}`"),
    ],
)
def test_their_spelling_of_one_parameter_is_shown_in_ours(project, text, ours):
    project.write("any.py", "def f(bare=None): 0")
    [message] = project.error(text).splitlines()
    assert ours in message


def test_a_parameter_that_takes_a_mapping_still_gets_one(project):
    project.write("any.py", "def f(typed: dict = {}, default={'min': 0, 'max': 0}, bare=None): 0")
    clip = "{min: 0, max: 1}"
    text = f"workload: any.py:f\naxes: {{typed: {clip}, default: {clip}}}"
    assert not project.expand(text).warnings
    for given in (f"params: {{bare: {clip}}}", f"axes: {{bare: [{clip}]}}"):
        [warning] = project.expand(f"workload: any.py:f\n{given}").warnings
        assert "bare gets that mapping" in warning
