import math

import polars as pl
import pytest

from orchestrator.errors import InputError
from orchestrator.grid.cells.derived_metrics import derive, refuse_unknown_names


def derived(project, expressions, logged):
    """`logged` has a dict of {step: value} for each metric of the grid's first cell."""
    expansion = project.expand(f"params: {{N: 8, tag: big, fast: true}}\nderived:\n{expressions}")
    runs = expansion.cells.with_row_index("run").with_columns(seconds=2.0)
    rows = [(0, s, name, float(v)) for name, curve in logged.items() for s, v in curve.items()]
    schema = {"run": pl.UInt32, "step": pl.Int64, "name": pl.String, "value": pl.Float64}
    own = expansion.description.derived
    refuse_unknown_names(own, ["N", "tag", "fast"], logged)
    found = derive(own, runs, pl.DataFrame(rows, schema, orient="row"))
    return {(name, step): value for _, step, name, value in found.iter_rows()}


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("exp(loss)", math.exp(0.5)),
        ("6 * N * 1e20 / seconds", 24e20),
        ("1 / 2 * loss - 1e-3", 0.249),
        ("-pow(N, -1) + greatest(loss, 1)", 0.875),
        ("case when tag = 'big' and fast then loss else 0 end", 0.5),
        ('1 - "val/acc" + optim.lr + metric.N', 4.25),
    ],
)
def test_an_expression_reads_parameters_and_metrics(project, expression, value):
    logged = {"loss": {None: 0.5}, "val/acc": {None: 0.75}, "optim.lr": {None: 1}, "N": {None: 3}}
    assert derived(project, f"  x: {expression}", logged) == {("x", None): pytest.approx(value)}


@pytest.mark.parametrize("expression", ["acc > 0.8", "least(acc, 1)", "if(acc > 0.8, 1, 0)"])
def test_a_diverged_run_stays_diverged(project, expression):
    [value] = derived(project, f"  x: {expression}", {"acc": {None: math.nan}}).values()
    assert math.isnan(value)


def test_a_value_comes_from_one_moment_and_may_build_on_another(project):
    logged = {"train": {1: 5, 2: 4, 3: 3}, "val": {2: 6, None: 7}, "size": {None: 10}}
    expressions = "  scaled: gap * size + step\n  gap: val - train\n  safe: coalesce(train, 0)"
    expressions += "\n  seen: step * N"
    assert derived(project, expressions, logged) == {
        ("gap", 2): 2,
        ("scaled", 2): 22,
        **{("seen", step): 8 * step for step in (1, 2, 3)},
        **{("safe", step): value for step, value in logged["train"].items()},
    }


@pytest.mark.parametrize(
    ("expressions", "message"),
    [
        ("  a: b + 1\n  b: a * 2", r"grid.yaml:\d: derived: this is a circle: . needs . needs ."),
        ("  a: loss\n  b: exp(los)", 'grid.yaml:4: derived.b: "los" is no .* did you mean "loss"'),
        ("  a: val/acc", 'write "val/acc" in double quotes'),
        ("  a: max(loss)", "grid.yaml:3: derived.a: write greatest in place of max"),
        ("  a: sum(loss)", 'unknown function "sum"'),
        ("  a: loss ** 2", r"write pow\(x, 2\)"),
        ("  a: (select x from read_csv('grid.yaml'))", 'unknown function "read_csv"'),
        ("  a: loss N", "is not an expression"),
        ("  a: loss -", "is not an expression"),
        ("  a: loss * tag", "gives no number"),
        ("  N: loss", "the grid has a column of that name"),
    ],
)
def test_a_wrong_expression_is_refused_with_its_line(project, expressions, message):
    with pytest.raises(InputError, match=message):
        derived(project, expressions, {"loss": {None: 1}, "val/acc": {None: 1}})
