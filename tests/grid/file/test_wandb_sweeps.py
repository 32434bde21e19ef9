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


def test_a_sweep_file_is_shown_as_a_grid_that_passes_the_same_arguments(project):
    grid = shown_grid(project.error(SWEEP.replace("METHOD", "grid") + "# workload:"))
    cells = project.params(grid)
    assert len(cells) == 12 and 'better: "higher"' in grid
    arguments = " ".join(project.workload.argv(cells[0], 1))
    assert arguments == "python train.py --epochs 3 --optim.name adam --amp=true --seed=1"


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
    assert "seed=1" in project.workload.argv(cells[0], 1)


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
