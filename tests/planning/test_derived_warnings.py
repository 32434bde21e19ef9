from pathlib import Path

from orchestrator.planning.plan import expand_grid, grid_to_run
from orchestrator.request import Request
from orchestrator.store.journal import write_part
from orchestrator.store.opening import open_store
from orchestrator.store.tables import RECORDS


def test_a_plan_names_a_likely_typo_and_what_no_result_has_logged(lab):
    files = open_store(lab.folder / "results")

    def planned(derived):
        text = "command: echo {n_layers}\nparams: {n_layers: 2}\nmetrics: {stdout: '(?P<loss>.+)'}"
        file = lab.write("grid.yaml", f"{text}\nderived: {derived}")
        return expand_grid(files, grid_to_run(files, Request(str(file))), Path())

    expansion, warnings = planned("{x: n_layer * los / tokens}")
    assert [warning.split('"')[1] for warning in warnings] == ["n_layers", "loss"]

    metrics = [(None, "loss", 1.0, None), (None, "acc", 1.0, None)]
    row = {"cell": expansion.cells["cell"][0], "metrics": metrics}
    write_part(files, RECORDS, RECORDS.frame([row]))
    assert planned("{x: n_layers * loss / acc}")[1] == []
    assert '"tokens" is no parameter' in planned("{x: loss / tokens}")[1][0]
    assert "hides the logged metric" in planned("{acc: 1 - loss}")[1][0]
