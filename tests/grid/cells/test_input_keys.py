import pytest

from orchestrator.grid.cells.input_keys import OWN_KEY, deciding


@pytest.mark.parametrize(
    ("seeds", "count"),
    [
        ("3", 1),
        ("{min: 3, max: 9, half_width: 0.1, metric: error}", 3),
        ("{min: 3, max: 9, until: decided}", 6),
    ],
)
def test_an_input_comes_with_the_cells_that_decided_its_seeds(project, seeds, count):
    expansion = project.expand(f"axes: {{N: [1, 2]}}\nseeds: {seeds}")
    keys = expansion.cells.select(OWN_KEY)["key"].head(1)
    assert deciding(expansion.description, expansion.cells, keys).height == count
