"""What release 0.1 offered, and programs may rely on. Nothing is ever taken off these lists."""

import inspect
import pkgutil
import re

import pytest
import typer

from orchestrator.cli import app
from orchestrator.description import View
from orchestrator.grid.file.declaration import GRID
from orchestrator.keys import keys_of
from tests.manual import ROOT

FLAGS = {
    "bundle": "--data --files --include --output --set --store --where -o",
    "cancel": "--data --set --store --trial --where",
    "data check": "--data",
    "data get": "--data --from",
    "export": (
        "--data --effects --history --ids --output --select --set --steps --store --summary "
        "--unfinished --where -o"
    ),
    "gc": "--store --yes -y",
    "import domainbed": "--name --store",
    "logs": "--data --failed --follow --set --store --trial --where -f",
    "ls": "--json --store",
    "merge": "--store --trust --yes -y",
    "new": "--from",
    "plan": ("--data --json --measure --set --shard --slurm --store --where --workers"),
    "report": ("--data --figure --output --pick --select --set --store --where --width -o"),
    "rm": "--set --store --where --yes -y",
    "schema": "",
    "show": ("--best --better --data --json --metric --select --set --store --trial --where"),
    "status": "--data --json --set --store --watch --where",
    "stop": "--store",
    "submit": (
        "--accept --address --data --detach --extend --report --rerun --set --shard --slurm "
        "--store --where --workers"
    ),
    "try": "--data --set --store --trial --where",
    "tune": ("--address --data --force --output --select --set --store --where --workers -o"),
    "watch": "--data --port --select --set --store --where",
}
ARGUMENTS = {
    "submit": (
        "grid name store data set where address workers detach rerun accept report slurm shard "
        "extend"
    ),
    "load": "grid store data set where select steps unfinished history ids",
    "summarize": "grid store data set where select history",
    "figure": "grid store data set where select",
    "trial.Contract": (
        "name version eval_only metrics rules default_rules resolve check data_fingerprint cost "
        "note prerequisites leave_one_out advice"
    ),
    "Metric": "better reads_target counts_pool needs",
    "Rule": "metric best last_step extra_runs",
}
GRID_KEYS = (
    "axes cases checkpoint_every command description exclude grace inputs isolation "
    "keep_models leave_one_out metrics params report resources retries search seeds select "
    "stop_if timeout workdir workload"
)
VIEW_KEYS = (
    "average average_over baseline beside better color columns digits facet goal kind log_x "
    "log_y percent published rows spread title tolerance where x y"
)
IMPORTS = {
    "orchestrator": ("InputError Interrupted Metric OrchError ParameterError Rule Trial workload"),
    "orchestrator.trial": "Contract stream_seed",
    "workloads.algorithms": "Algorithm",
    "workloads.datasets": "Arrays Dataset Files",
    "workloads.domainbed": "Featurizer",
    "workloads.inference": "load_model",
    "workloads.models": "Classifier",
}
ALGORITHM_MEMBERS = (
    "add_optimizer backward before_evaluation build capturable defaults device_draws effort "
    "evaluated features head hyper limits losses metrics min_batch min_domains objective "
    "rng step_draws step_phase updates"
)
VARIABLES = (
    "ORCH_CACHE ORCH_DATA ORCH_DIR ORCH_GPU_SPEEDUPS ORCH_HEAD_ADDRESS ORCH_METRICS "
    "ORCH_NODE_WAIT ORCH_REQUEUES ORCH_SEED ORCH_START_WAIT ORCH_STORE ORCH_WARNING"
)
BUNDLED_GRIDS = (
    "blurred-cifar budget cinic divergence-pacs divergence-rotated-mnist domainbed "
    "domainbed-pacs domainnet domains-colored domains-cpu domains-leave-one-out "
    "domains-rotated domains-samples domains-vgg fld lower-bound pacs quickstart remedies "
    "rotated-cifar rotated-mnist selection-cifar selection-pacs split-cifar "
    "target-size-cifar target-size-domainnet"
)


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


def test_an_algorithm_keeps_its_members():
    source = inspect.getsource(pkgutil.resolve_name("workloads.algorithms:Algorithm"))
    defined = re.findall(r"(?:^    (?:def )?|self\.)(\w+)", source, re.M)
    assert set(ALGORITHM_MEMBERS.split()) <= set(defined)


def test_released_environment_variables_are_still_named_in_the_code():
    files = [*ROOT.glob("orchestrator/**/*.py"), *ROOT.glob("workloads/**/*.py")]
    source = "".join(file.read_text() for file in [*files, ROOT / "deploy/slurm.sh"])
    assert set(VARIABLES.split()) <= set(re.findall(r"""["'{](ORCH_\w+)""", source))


def test_released_grids_stay():
    assert set(BUNDLED_GRIDS.split()) <= {grid.stem for grid in ROOT.glob("grids/*.yaml")}
