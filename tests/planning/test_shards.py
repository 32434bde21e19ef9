import json

import polars as pl
import pytest

from orchestrator.errors import InputError
from orchestrator.planning.plan import expand_grid, grid_to_run, make_plan
from orchestrator.request import Request, Shard
from orchestrator.store.opening import open_store
from orchestrator.store.runs.claims import Claim, live_run, refuse_other_splits

WORKLOAD = """
import random
from orchestrator import workload

@workload(
    eval_only=("target",),
    cost=lambda size: size,
    prerequisites=lambda base: {"base": {"size": 9, "lr": base}} if base else {},
    leave_one_out=lambda params: [params | {"held": i} for i in (1, 2)] if params["loo"] else [],
)
def run(trial, size: int, target=0, base=0, lr=0.0, held=0, loo=False):
    trial.keep(size)
    noise = random.Random(f"{trial.seed} {size} {lr}").gauss(0, size - 1)
    for cell in trial.cells:
        trial.log(cell=cell, error=lr + noise)
"""


def shards(lab, text, count):
    """The whole grid's cells, and those of each shard."""
    lab.write("w.py", WORKLOAD)
    grid = lab.write("g.yaml", f"workload: w.py:run\n{text}")
    files = open_store(lab.folder / "results")
    expansion, _ = expand_grid(files, grid_to_run(files, Request(str(grid))), lab.folder)
    parts = [make_plan(files, expansion, shard=Shard(i, count)).cells for i in range(count)]
    return expansion.cells, parts


def trained(cells, role=None):
    return cells.filter(pl.col("role") == role if role else True).unique("trial")


def test_shards_split_the_trials_at_about_equal_cost(lab):
    text = "axes: {size: [1, 2, 4, 8, 16], target: [0, 1], lr: [1, 2, 3]}\nseeds: 4"
    whole, parts = shards(lab, text, 5)
    assert sorted(cell for part in parts for cell in part["cell"]) == sorted(whole["cell"])
    assert sum(trained(part).height for part in parts) == trained(whole).height
    costs = [trained(part)["cost"].sum() for part in parts]
    assert max(costs) - min(costs) <= 1


def test_without_known_costs_no_shard_gets_one_value_of_an_axis(lab):
    _, parts = shards(
        lab, "params: {size: 1}\naxes: {lr: [1, 2, 3, 4, 5, 6], held: [1, 2, 3, 4]}", 4
    )
    assert all(part.height == 6 and part["param.held"].n_unique() > 1 for part in parts)


@pytest.mark.parametrize(("bases", "trainings"), [("[1, 2, 3]", 3), ("[1]", 3)])
def test_a_prerequisite_is_repeated_only_where_one_shard_would_do_it_all(lab, bases, trainings):
    _, parts = shards(lab, f"params: {{size: 5}}\naxes: {{base: {bases}}}\nseeds: 6", 3)
    assert sum(trained(part, "prerequisite").height for part in parts) == trainings
    for part in parts:
        needed = {json.loads(text)["base"] for text in part["needs"].drop_nulls()}
        assert needed == set(trained(part, "prerequisite")["trial"]) != set()


def test_more_shards_than_trials_leaves_some_with_nothing_to_do(lab):
    shards(lab, "params: {size: 1}", 1)
    assert "shard 2/3: 0 cells" in lab.orch("submit", "g.yaml", "--shard", "2/3").stderr
    assert "from 0 to N - 1" in lab.orch("submit", "g.yaml", "--shard", "3/3", code=2).stderr


@pytest.mark.parametrize("grid", ["g", "长" * 40])
def test_shards_of_one_split_run_together_and_are_seen_as_one(tmp_path, grid):
    files = open_store(tmp_path)
    with Claim(files, grid, Shard(0, 2)):
        refuse_other_splits(files, grid, Shard(1, 2))
        for other in (None, Shard(0, 2), Shard(1, 3)):
            with pytest.raises(InputError, match=r"shard 0/2 of .* already running"):
                refuse_other_splits(files, grid, other)
        with Claim(files, grid, Shard(1, 2)):
            assert live_run(files, grid).shards == ["0/2", "1/2"]
    assert live_run(files, grid) is None


def test_shards_in_stores_of_their_own_give_an_adaptive_searchs_results(cluster_lab):
    lab = cluster_lab
    lab.write("w.py", WORKLOAD)
    lab.write(
        "g.yaml",
        """
        workload: w.py:run
        params: {base: 1, loo: true}
        axes: {size: [1, 2, 3], target: [0, 1]}
        search: {draws: 2, lr: {uniform: [0, 1]}}
        select: {min: error}
        leave_one_out: true
        seeds: {min: 2, max: 4, metric: error, half_width: 3}
        """,
    )
    runs = [lab.start("submit", "g.yaml", "--workers", 1, "--store", "whole")]
    for i in range(2):
        runs += [lab.start("submit", "g.yaml", "--workers", 1, "--store", i, "--shard", f"{i}/2")]
    for run in runs:
        lab.finish(run)
    whole, *parts = (
        set(
            lab.records(store)
            .select("cell", "seed", pl.col("metrics").list.first())
            .map_rows(str)["map"]
        )
        for store in ("whole", "0", "1")
    )
    assert whole == parts[0] | parts[1] and len(parts[0] & parts[1]) == 1
    assert lab.records("whole")["seed"].max() == 3
