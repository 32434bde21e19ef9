import json

import polars as pl
import pytest

from orchestrator.description import CELL_COLUMNS
from orchestrator.errors import InputError
from orchestrator.grid.cells.filters import filter_cells

STUDY = """
axes:
  N: [1, 2]
  algorithm: [erm, coral]
cases:
  - sources: [0, 30]
  - {sources: [sketch], label: drawings, axes: {lr: [0.01, 0.001]}}
exclude:
  - {algorithm: CORAL, N: 1}
seeds: 2
report: {x: N, where: {algorithm: ERM}, baseline: {sources: [30.0, 0]}}
"""

HOOKED = """
from orchestrator.trial import ParameterError, workload

def resolve(params):
    if params["model"] not in ("mlp", "cnn"):
        raise ParameterError("model", f"no model {params['model']}")
    params["sources"].sort()
    if params["model"] == "mlp":
        del params["filters"]
    if params["start"] == "warm":
        params["start"] = {"epochs": 3, "on": "imagenet"}
    return params

def check(data, target):
    if target > 90:
        raise ParameterError("target", f"{target} is not in {data.name}")
    return ["few images"]

@workload(
    eval_only=["target"],
    resolve=resolve,
    check=check,
    data_fingerprint=lambda sources: str(sources),
    cost=lambda filters: filters,
    note=lambda sources, target: "seen" if target in sources else None,
    prerequisites=lambda stage: {"before": {"sources": [], "stage": stage - 1}} if stage else {},
    leave_one_out=lambda p: [p | {"sources": [s], "target": 0} for s in p["sources"]],
)
def train(trial, sources: list[int], target: int = 0, model: str = "mlp", filters: int = 4,
          stage: int = 0, start: dict | str | None = None):
    pass
"""


@pytest.fixture
def hooked(project):
    project.write("train.py", HOOKED)
    return project


def test_cases_cross_with_axes_seed_by_seed(project):
    expansion = project.expand(STUDY)
    cells = expansion.cells
    assert dict(list(cells.schema.items())[: len(CELL_COLUMNS)]) == CELL_COLUMNS
    assert cells["seed"].to_list() == [0] * 9 + [1] * 9
    assert cells["case"].to_list()[:9] == [None] * 3 + ["drawings"] * 6
    assert cells["group"].n_unique() == 9
    assert expansion.description.axes == ("N", "algorithm", "sources", "lr")
    [view] = expansion.description.views
    assert (view.where, view.baseline) == ({"algorithm": ('"erm"',)}, {"sources": "[0,30]"})


@pytest.mark.parametrize(
    ("flag", "name", "values"),
    [
        ("lr=0.5", "lr", [0.5]),
        ("params.lr=[1, 2]", "lr", [1, 2]),
        ("lr=null", "lr", [0.1]),
        ("N={from: 5, to: 6}", "N", [5, 6]),
        ("sources=[a, b]", "sources", [["a", "b"]]),
        ("sources=[[a], [b]]", "sources", [["a"], ["b"]]),
        ("sources=a", "sources", [["a"]]),
    ],
)
def test_set_replaces_a_parameter_wherever_it_stands(project, flag, name, values):
    found = project.values(name, STUDY, flag)
    assert sorted(set(map(json.dumps, found))) == list(map(json.dumps, values))


@pytest.mark.parametrize("default", ["", "=3", "=0.5"])
def test_without_an_annotation_a_list_that_replaces_a_list_is_one_value(project, default):
    project.write("train.py", f"def train(x{default}): pass")
    assert project.values("x", "params: {x: [1, 2]}", "x=[3, 4]") == [[3, 4]]
    assert project.values("x", "params: {x: 1}", "x=[3, 4]") == [3, 4]


def test_a_flag_is_blamed_for_its_own_mistake(project):
    assert project.error(STUDY, "lr=0.1,0.2").startswith("--set lr=0.1,0.2: lr:")
    assert "KEY=VALUE" in project.error(STUDY, "lr")


def test_a_view_of_cells_that_flags_removed_is_dropped_and_otherwise_a_mistake(project):
    assert project.expand(STUDY, where=["algorithm=coral"]).description.views == ()
    assert project.expand(STUDY, "sources=[a]").description.views[0].baseline == {}
    assert "no cell has N 3. Its values: 8" in project.error("report: {where: {N: 3}}")


def test_a_view_key_that_its_kind_does_not_read_is_named_before_anything_runs(project):
    [warning] = project.expand("report: {kind: table, x: N, log_x: true}").warnings
    assert warning.endswith("a view of the kind table has no `log_x`")
    assert not project.expand("report: {kind: table, x: step, log_x: true}").warnings


@pytest.mark.parametrize(
    ("wheres", "count"),
    [
        (["N=1"], 6),
        (["N=[1, 2.0]", "seed=1"], 9),
        (["algorithm=CORAL"], 6),
        (["case=drawings", "lr=1e-3"], 6),
        (["case=null"], 6),
        (["sources=[30, 0]"], 6),
        (["sources=sketch"], 12),
        (["sources=[[0, 30], [sketch]]"], 18),
    ],
)
def test_where_keeps_matching_cells_under_their_ids(project, wheres, count):
    kept = project.ids(STUDY, where=wheres)
    assert len(kept) == count
    assert set(kept) <= set(project.ids(STUDY))


def test_a_filter_that_keeps_nothing_says_what_there_is(project):
    assert "Its values: 1, 2" in project.error(STUDY, where=["N=3"])
    assert "no cell has all of" in project.error(STUDY, where=["N=1", "algorithm=coral"])


def test_an_exclusion_that_drops_nothing_is_a_warning(project):
    assert project.inspect("exclude: [{tag: typo}]")[1] == [
        "grid.yaml:1: this entry of exclude matches no cell"
    ]


def test_resolved_cells_collapse_and_targets_share_a_trial(hooked):
    cells = hooked.expand(
        "axes: {sources: [[1, 2], [2, 1]], filters: [1, 2], target: [1, 5]}"
    ).cells
    assert (cells.height, cells["trial"].n_unique()) == (2, 1)
    assert "param.filters" not in cells
    assert cells["note"].to_list() == ["seen", None]


def test_a_value_that_resolves_to_a_mapping_is_still_an_axis(hooked):
    text = "params: {sources: 1}\naxes: {start: [null, warm]}\nreport: {color: start}"
    description = hooked.expand(text).description
    assert description.axes == (description.views[0].color,) == ("start.on",)


def test_a_hook_blames_the_line_of_the_value_beside_other_mistakes(hooked):
    text = "params: {sources: [1], filters: x}\naxes:\n  model:\n    - mlp\n    - vit"
    assert hooked.error(text).splitlines()[1:] == ["grid.yaml:5: no model vit"]


def test_inspection_fills_data_and_cost_and_warns_once(hooked):
    expansion, warnings = hooked.inspect(
        "params: {sources: [1], filters: 9}\naxes: {model: [mlp, cnn], target: [1, 2]}"
    )
    assert expansion.cells["cost"].to_list() == [4, 4, 9, 9]
    assert set(expansion.cells["data"]) == {"[1]"}
    assert warnings == ["few images"]
    with pytest.raises(InputError, match=r"^grid.yaml:2: 91 is not in data$"):
        hooked.inspect("params: {sources: [1]}\naxes: {target: [1, 91]}\nseeds: 3")


def test_leave_one_out_adds_shared_runs_and_changes_no_cell(hooked):
    text = "params: {sources: [1, 2]}\naxes: {target: [5, 6]}\nseeds: 2\n"
    cells = hooked.expand(text + "leave_one_out: true").cells
    extras = cells.filter(role="extra")
    assert cells.filter(role="cell")["cell"].to_list() == hooked.ids(text)
    assert (extras.height, extras["cell"].n_unique()) == (8, 4)
    assert cells["seed"].is_sorted()
    assert filter_cells(cells, ["target=5", "seed=1"])["role"].to_list() == ["cell", *["extra"] * 2]


def test_prerequisites_run_once_and_follow_their_cells_through_a_filter(hooked):
    cells = hooked.expand("params: {sources: [1]}\naxes: {stage: [0, 2]}\nseeds: 3").cells
    first, second = cells.filter(role="prerequisite").iter_rows(named=True)
    assert (first["needs"], json.loads(second["needs"])) == (None, {"before": first["trial"]})
    assert filter_cells(cells, ["stage=2", "seed=2"]).height == 3
    assert filter_cells(cells, ["stage=0"])["role"].to_list() == ["cell"] * 3
    assert "cycle" in hooked.error("params: {sources: [1], stage: -1}")


SEARCH = "params: {lr: 0.5}\nseeds: 2\nsearch: {draws: 4, lr: {loguniform: [1e-5, 1e-2]}}"


def test_draws_differ_by_seed_share_a_group_and_outlast_a_wider_search(project):
    cells = project.expand(SEARCH).cells
    rates = project.values("lr", SEARCH)
    assert (rates[0], rates[4], len(set(rates))) == (0.5, 0.5, 7)
    assert cells["group"].n_unique() == 1
    wider = project.values("lr", SEARCH, "search.draws=6", "search.N={randint: [1, 9]}")
    assert wider[:4] + wider[6:10] == rates
    assert project.values("lr", SEARCH, "lr=1") == [1, 1]
    assert project.values("lr", SEARCH + "\nexclude: {lr: 0.5}") == rates[1:4] + rates[5:]


def test_draws_follow_their_distributions(project):
    cells = project.expand("""
        search:
          draws: 2000
          lr: {loguniform: [1e-4, 1]}
          N: {randint: [0, 4]}
          algorithm: {choice: [erm, CORAL]}
    """).cells[1:]
    rates = cells["param.lr"].cast(pl.String).cast(pl.Float64)
    assert (rates < 1e-3).mean() == pytest.approx(0.25, abs=0.04)
    assert set(cells["param.N"]) == {"0", "1", "2", "3"}
    assert (cells["param.algorithm"] == '"coral"').mean() == pytest.approx(0.5, abs=0.04)


def test_a_case_can_search_alone(project):
    text = "cases: [{N: 1}, {N: 2, search: {draws: 3, lr: {uniform: [0, 1]}}}]"
    assert project.expand(text).cells["draw"].to_list() == [0, 0, 1, 2]
    assert len(project.ids(text, "search.draws=2")) == 3


def test_totals_extend_their_groups_with_the_cells_of_a_fixed_count(project):
    text = "axes: {N: [1, 2]}\nseeds: {min: 2, max: 9, half_width: 0.1, metric: error}"
    group = project.expand(text).cells["group"][1]
    cells = project.expand(text, totals={group: 4}).cells
    assert cells["seed"].to_list() == [0, 0, 1, 1, 2, 3]
    assert cells.filter(group=group)["cell"].to_list() == project.ids("params: {N: 2}\nseeds: 4")


def test_a_mapping_without_spaces_says_to_add_them(project):
    assert "put a space after each colon" in project.error("", "lr={from:1,to:8,times:2}")
    assert "grid.yaml:1: put a space" in project.error("params: {lr:1}")


def test_only_a_range_that_misses_its_end_warns(project):
    [warning] = project.expand("axes: {N: {from: 1, to: 100, times: 3}}").warnings
    assert warning.startswith("grid.yaml:1: N: the range ends at 81 and never lands on 100")
    for axis in ("{from: 1, to: 100, times: 3.1622776601683795}", "{from: 0, to: 0.3, step: 0.1}"):
        assert project.expand(f"axes: {{lr: {axis}}}").warnings == ()


def test_a_view_can_name_a_parameter_that_is_called_case(project):
    project.write("train.py", "def train(case): pass")
    text = "axes: {case: [a, b]}\nreport: {color: case, where: {case: a}}"
    [view] = project.expand(text).description.views
    assert (view.color, view.where) == ("param.case", {"param.case": ('"a"',)})


def test_the_values_that_select_chooses_among_share_a_group_and_keep_their_cells(project):
    axes = "axes: {N: [1, 2], lr: [0.1, 0.2]}\n"
    plain = project.expand(axes).cells
    tuned = project.expand(axes + "select: {min: error, over: [lr]}").cells
    assert tuned["cell"].equals(plain["cell"]) and tuned["group"].n_unique() == 2
    message = project.error(axes + "select: {min: error, over: rl}")
    assert 'grid.yaml:2: select.over: unknown axis "rl"' in message
