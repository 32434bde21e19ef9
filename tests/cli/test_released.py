"""What release 0.1 offered, and programs may rely on. Nothing is ever taken off these lists."""

import inspect
import pkgutil

import pytest
import typer

from orchestrator.cli import app
from orchestrator.description import View
from orchestrator.grid.file.declaration import GRID
from orchestrator.keys import keys_of

FLAGS = {
    "data check": "--data",
    "data get": "--data --from",
    "export": "--data --output --select --set --steps --store --summary --where -o",
    "import domainbed": "--name --store",
    "logs": "--data --failed --set --store --trial --where",
    "new": "--from",
    "plan": "--data --json --measure --set --store --where --workers",
    "report": "--data --output --select --set --store --where -o",
    "status": "--data --json --set --store --watch --where",
    "stop": "--store",
    "submit": (
        "--accept --address --data --detach --report --rerun --set --store --where --workers"
    ),
    "try": "--data --set --store --where",
    "tune": "--address --data --force --output --select --set --store --where --workers -o",
    "schema": "",
}
ARGUMENTS = {
    "submit": "accept address data detach grid report rerun set store where workers",
    "load": "data grid select set steps store where",
    "summarize": "data grid select set store where",
    "trial.Contract": (
        "name version eval_only metrics rules default_rules resolve check data_fingerprint "
        "cost note prerequisites leave_one_out"
    ),
    "Metric": "better counts_pool needs reads_target",
    "Rule": "best extra_runs last_step metric",
}
GRID_KEYS = (
    "axes cases checkpoint_every command description exclude isolation keep_models "
    "leave_one_out params report resources retries search seeds select timeout workload"
)
VIEW_KEYS = (
    "average baseline beside better color columns facet goal kind log_x log_y published "
    "rows title tolerance where x y"
)
IMPORTS = {
    "orchestrator": "InputError Interrupted OrchError ParameterError Trial workload",
    "orchestrator.trial": "stream_seed",
    "workloads.algorithms": "Algorithm",
    "workloads.datasets": "Arrays Dataset Files",
    "workloads.models": "Classifier",
}


@pytest.mark.parametrize("name", FLAGS)
def test_a_released_command_keeps_its_flags(name):
    command = typer.main.get_command(app)
    for word in name.split():
        command = command.commands[word]
    assert set(FLAGS[name].split()) <= {flag for each in command.params for flag in each.opts}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_a_released_function_keeps_its_arguments(name):
    taken = inspect.signature(pkgutil.resolve_name(f"orchestrator:{name}")).parameters
    assert set(ARGUMENTS[name].split()) <= set(taken)


def test_released_keys_stay():
    assert set(GRID_KEYS.split()) <= set(GRID)
    assert set(VIEW_KEYS.split()) <= set(keys_of(View))


@pytest.mark.parametrize("module", IMPORTS)
def test_documented_imports_work(module):
    assert set(IMPORTS[module].split()) <= set(dir(pkgutil.resolve_name(module)))
