import pytest

from orchestrator.analysis.selecting.selection import select
from orchestrator.trial import Rule
from tests.synthetic import build_results

RULES = {"val": Rule("val"), "own": Rule("own"), "final": Rule("own", last_step=True)}
VAL = {1: 0.5, 2: 0.9, 3: 0.7}
LATE = {
    "trained": {"val": VAL, "own": VAL},
    "last kept": {"val": VAL, "own": {3: 0.1}, "untested": {1: 1, 2: 1}},
    "best kept": {"val": VAL, "own": {2: 0.2, 3: 0.1}, "untested": {1: 1}},
    "unmarked last": {"val": {3: 0.7}, "own": {3: 0.1}},
    "unmarked best": {"val": {2: 0.9}, "own": {2: 0.2}},
}


@pytest.mark.parametrize(
    ("rule", "used"),
    [
        (None, ["trained", "best kept", "unmarked best", "alone"]),
        ("own", ["trained", "alone"]),
        ("final", [*LATE, "alone"]),
        ("last", [*LATE, "alone"]),
    ],
)
def test_a_cell_from_a_kept_model_counts_only_where_the_rule_has_its_step(rule, used):
    rows = [{"target": name, "trial": "t", "metrics": metrics} for name, metrics in LATE.items()]
    rows.append({"target": "alone", "metrics": LATE["unmarked last"]})
    selection = select(build_results(rows, rules=RULES, default_rules=("val",)), rule)
    chosen = selection.cells["selected"]
    assert [row["target"] for row, yes in zip(rows, chosen, strict=True) if yes] == used
    left = len(rows) - len(used)
    assert [f"not kept: {left}." in note for note in selection.notes] == [True] * bool(left)
    assert not any("untested" in warning for warning in selection.warnings)
