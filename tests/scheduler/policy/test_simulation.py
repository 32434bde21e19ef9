from benchmarks.simulation import simulate


def test_a_preempted_cluster_finishes_within_five_percent_of_the_lower_bound():
    run = simulate(gpus=200, settings=600, seed=0)
    assert run.preemptions > 10
    assert run.lower_bound <= run.makespan <= 1.05 * run.lower_bound
