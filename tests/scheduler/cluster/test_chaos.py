from benchmarks.chaos import run_chaos


def test_no_cell_is_lost_doubled_or_changed_by_killing_actors_a_node_and_the_driver(root):
    verdict = run_chaos(trials=60, faults=6, seed=0)
    assert set(verdict.faults) == {"actor", "node", "driver"} and verdict.resumed
    assert verdict.between > verdict.veterans > 0
    assert (verdict.lost, verdict.twice, verdict.different) == (0, 0, 0)
