import pytest

from orchestrator.errors import InputError
from orchestrator.grid.cells.expansion import expand
from orchestrator.grid.columns import added_name
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.workload.loading import load_workload


@pytest.mark.parametrize(
    ("runs", "is_ambiguous"),
    [
        ("workload: a.py:any_name", False),
        ("workload: a.py:any_name\nparams: {retries: 1}", True),
        ("workload: a.py:named", True),
        ("command: python a.py {args}", False),
        ("command: python a.py {retries}", True),
    ],
)
def test_a_name_that_could_be_a_key_or_a_parameter_is_refused(project, runs, is_ambiguous):
    project.write("a.py", "def named(retries=1): 0\ndef any_name(**more): 0")
    file = project.write("grid.yaml", runs)

    def meaning(*sets):
        grid = read_grid(file, sets)
        cells = expand(grid, load_workload(grid), {}, file.parent).cells
        return grid.execution.retries, cells.get_column("param.retries", default=[None])[0]

    assert meaning("params.retries=2", "grid.retries=3") == (3, "2")
    if is_ambiguous:
        with pytest.raises(InputError, match=r"params\.retries=3 .* grid\.retries=3"):
            meaning("retries=3")
    else:
        assert meaning("retries=3") == (3, None)


def test_a_newer_column_yields_to_a_parameter():
    assert [added_name(name, ["dir", "lr"]) for name in ("dir", "trial")] == ["orch.dir", "trial"]
