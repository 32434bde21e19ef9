import pytest

from orchestrator.grid.columns import added_name
from orchestrator.grid.file.declaration import FIRST_KEYS
from orchestrator.grid.workload import shadowing


@pytest.mark.parametrize(
    ("runs", "is_parameter"),
    [
        ("workload: a.py:without", False),
        ("workload: a.py:named", True),
        ("workload: a.py:any_name", True),
        ("command: python a.py {lr}", False),
        ("command: python a.py {retries}", True),
    ],
)
def test_a_newer_key_yields_to_a_parameter_of_its_name(project, monkeypatch, runs, is_parameter):
    project.write("a.py", "def without(lr): 0\ndef named(retries): 0\ndef any_name(**more): 0")
    file = project.write("grid.yaml", runs)

    def meaning():
        grid = shadowing.read_with_flags(file, ["retries=3"], [])
        return grid.execution.retries, list(grid.cases[0].settings)

    assert meaning() == (3, [])
    monkeypatch.setattr(shadowing, "FIRST_KEYS", FIRST_KEYS - {"retries"})
    assert meaning() == ((0, ["retries"]) if is_parameter else (3, []))


def test_a_newer_column_yields_too():
    assert [added_name(name, ["dir", "lr"]) for name in ("dir", "trial")] == ["orch.dir", "trial"]
