import pickle

import pytest

from orchestrator.errors import InputError
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.file.spec import Execution, Resources

CLEAN = "params: {tag: 'no', algorithm: erm}\naxes:\n  lr: [0.00001, 1.0]\n  N: [10, 10000]\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        "---\n" + CLEAN,
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.replace("0.00001, 1.0", "1e-5, 1"),
        CLEAN.replace("0.00001, 1.0", "'1e-5', \"1\", 1.0"),
        CLEAN.replace("10, 10000", "010, 10_000"),
        CLEAN.replace("10, 10000", "10.0, 1e4,"),
        CLEAN.replace("10, 10000", "10,10000"),
        CLEAN.replace("'no'", "no"),
        CLEAN.replace("erm", "ERM"),
        CLEAN.replace(", algorithm: erm", "") + "  algorithm: erm\n",
        CLEAN.replace("{tag: 'no',", "{<<: [&a {tag: 'no'}, *a, {tag: x}],"),
        CLEAN + "cases:\nexclude:\nseeds: '1'\n",
    ],
)
def test_a_grid_as_people_type_it_gives_the_clean_cells(project, text):
    assert project.ids(text) == project.ids(CLEAN)


def test_text_keeps_its_spelling_but_not_its_encoding_of_accents(project):
    text = "axes: {tag: [010, 1.10, true, 2024-01-02, caf\u00e9, cafe\u0301]}"
    assert project.values("tag", text) == ["010", "1.10", "true", "2024-01-02", "caf\u00e9"]


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("{from: 0, to: 0.3, step: 0.1}", [0, 0.1, 0.2, 0.3]),
        ("{from: 80, to: 700, times: 2}", [80, 160, 320, 640]),
        ("{from: 1e-2, to: 1e-4, times: 0.1}", [0.01, 0.001, 0.0001]),
        ("{from: 3, to: 1, step: -1}", [3, 2, 1]),
        ("{from: 1, to: 10, times: 3.1622776601683795}", [1, 3.16227766016838, 10]),
        ("{from: 2, to: 2}", [2]),
    ],
)
def test_a_range_includes_both_ends(project, axis, values):
    assert project.values("lr", f"axes: {{lr: {axis}}}") == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: 1\nseeds: 2", 'grid.yaml:2: the key "seeds" is repeated'),
        ("axes:\n  lr: []", "grid.yaml:2: lr: the axis is empty"),
        ("axes:\n  lr:", "the axis is empty"),
        ("params:\n  lr:", "it has no value"),
        ("axes:\n  lr: 0.1, 0.01", "write [0.1, 0.01]"),
        ("axes:\n  lr: [0.1 0.01]", "write 0.1, 0.01 for several"),
        ("axes:\n  N: [1,000, 10,000]", "grid.yaml:2: 1,000 is two values in a list; write 1000"),
        ("axes:\n  tag: a, b", "write [a, b]"),
        ("axes: {lr: 0.1, 0.01}", "put brackets around"),
        ("params: {lr: [1, 2]}", "list them under axes"),
        ("params: {lr: {from: 1, to: 2}}", "move it under axes"),
        ("params: {lr: .nan}", "NaN"),
        ("params: {lr: true}", "expected a number, not true"),
        ("params: {N: 2.5}", "expected a whole number"),
        ("params: {N: 1}\naxes: {N: [2]}", "in both params and axes"),
        ("axes: {N: [2]}\ncases: [{N: 1}]", "in both a case and the outer axes"),
        ("axes: {seed: [0, 1]}", "use `seeds: 3`"),
        ("axes: {N: {from: 1, to: 9, times: 1}}", "never leads"),
        ("axes: {N: {from: 1, to: 9, stepp: 1}}", 'did you mean "step"'),
        ("axes:\n\tN: [1]", "use spaces"),
        ("```yaml\nseeds: 1\n```", "remove the lines of ```"),
        ("axes: {N: [1, 2}", "grid.yaml:1: not valid YAML"),
        ("params: !!python/object:os.system {}", "is not allowed"),
        ("params: &a {N: *a}", "no anchor before it"),
        ("seeds: 0", "at least 1"),
        ("seeds: {min: 5}", "also needs max, half_width, metric"),
        ("resources: {memory: 16}", "with its unit"),
        ("resources: {gpu: 1.5}", "a whole number"),
        ("timeout: soon", "such as 90s"),
        ("select: best", 'unknown selection rule "best"'),
        ("leave_one_out: true", "does not say which runs"),
        ("exclude: [{N: 8}]", "drops every cell"),
        ("exclude: [{algorithm: corral}]", 'did you mean "coral"'),
        ("search: {lr: {loguniform: [0, 1]}}", "above 0"),
        ("search: {N: {uniform: [1, 9]}}", "use randint"),
        ("workload: clasify", 'did you mean "classify"'),
        ("workload: train.py:trian", 'did you mean "train"'),
        ("workload: trian.py:train", 'did you mean "train.py"'),
    ],
)
def test_a_mistake_is_named(project, text, message):
    assert message in project.error(text)


def test_all_mistakes_come_at_once_in_the_order_of_their_lines(project):
    lines = project.error("""
        seds: 3
        axes:
          algorithm: [erm, corl]
          lrr: [1]
        report: {color: algoritm}
    """).splitlines()
    assert [line.split(": ")[0] for line in lines] == [f"grid.yaml:{n}" for n in (1, 3, 4, 5)]
    assert lines[1].endswith('unknown algorithm "corl"; did you mean "coral"? Choices: erm, coral')


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 1_000_001, "larger than 1 MB"),
        ("params: " + "[" * 5000, "nested more than 20"),
        ("".join(f"a{n}: &a{n} [{f'*a{n - 1}' * bool(n)}]\n" for n in range(30)), "nested more"),
        (BOMB, "aliases expand"),
        ("axes: {lr: {from: 0, to: 1e300, step: 1e-300}}", "limit is 5,000,000"),
        ("axes: {N: &n {from: 1, to: 2000}, lr: *n}\nseeds: 2", "8,000,000 cells"),
        ("seeds: 1e30", "limit is 5,000,000"),
        ("search: {draws: 6e6, lr: {uniform: [0, 1]}}", "limit is 5,000,000"),
    ],
    ids=range(8),
)
def test_a_grid_past_a_limit_is_refused_without_its_workload(project, text, message):
    with pytest.raises(InputError, match=message):
        read_grid(project.write("grid.yaml", "workload: absent.py:f\n" + text))


def test_a_saved_grid_needs_no_file_and_survives_pickling(tmp_path):
    text = (
        "workload: a.py:f\nresources: {cpu: 2, gpu: auto, memory: 2GiB}\ntimeout: 1h30m\n"
        "retries: 1\nisolation: fresh\nkeep_models: yes\ncheckpoint_every: 30"
    )
    grid = read_grid(tmp_path / "gone.yaml", ["resources.gpu=0"], text=text)
    assert grid.execution == Execution(Resources(2, 0, 2**31), 5400, 1, True, True, 30)
    assert pickle.loads(pickle.dumps(grid)) == grid


def test_code_in_place_of_a_grid_is_told_how_to_name_it(project):
    with pytest.raises(InputError, match=r"`workload: train\.py:FUNCTION`"):
        read_grid(project.folder / "train.py")
