from collections import Counter
from itertools import cycle, islice

import pytest

from orchestrator.grid.file.spec import Execution, Resources
from orchestrator.scheduler.messages import Ending, Outcome, TrialSpec
from orchestrator.scheduler.policy.decisions import NODE_LOSSES, Policy
from orchestrator.scheduler.policy.resources import ResourceRequest, capacity, workers_wanted

CPU_NODE = ResourceRequest(8, 0, 32 << 30)
GPU_NODE = ResourceRequest(32, 2, 64 << 30)
DONE = Outcome(Ending.DONE, seconds=1)


def policy_of(specs, node=CPU_NODE, **execution):
    policy = Policy(Execution(**execution), [node])
    policy.add(specs, len(specs))
    return policy


def trials(count):
    return [TrialSpec(f"t{index}", traits=(f"i={index}",)) for index in range(count)]


def drain(policy, outcome_of, gpu_memory=0):
    """Runs one trial at a time. Returns each attempt's trial and share."""
    attempts = []
    while (demand := policy.demand()) and policy.halt is None:
        for spec in policy.take(demand[0]):
            attempts.append((spec.trial, demand[0]))
            outcome = outcome_of(spec, demand[0])
            policy.settle(spec, demand[0], outcome, gpu_memory, "node" in outcome.cause)
    return attempts


@pytest.mark.parametrize("ending", [Ending.ERROR, Ending.CRASH, Ending.TIMEOUT])
def test_a_failing_trial_is_retried_as_often_as_asked_and_the_rest_go_on(ending):
    policy = policy_of(trials(3), retries=2)
    attempts = drain(policy, lambda spec, _: Outcome(ending) if spec.trial == "t1" else DONE)
    assert [trial for trial, _ in attempts] == ["t0", "t1", "t1", "t1", "t2"]
    assert [spec.trial for spec, _ in policy.failed()] == ["t1"]
    assert policy.unfinished == 0


def test_lost_nodes_have_a_budget_apart_from_retries():
    policy = policy_of(trials(1))
    assert (
        len(drain(policy, lambda spec, _: Outcome(Ending.LOST) if spec.attempts < 9 else DONE)) == 9
    )
    assert policy.failed() == []
    hopeless = policy_of(trials(1))
    assert len(drain(hopeless, lambda *_: Outcome(Ending.LOST))) == NODE_LOSSES + 1


def test_ten_equal_failures_at_the_start_halt_the_run():
    policy = policy_of(trials(50))
    assert len(drain(policy, lambda *_: Outcome(Ending.ERROR, site="KeyError a.py:1"))) == 10
    assert policy.halt.site == "KeyError a.py:1"


@pytest.mark.parametrize("fourth", [DONE, Outcome(Ending.ERROR, site="another")])
def test_one_other_ending_among_the_first_ten_lets_the_run_go_on(fourth):
    policy = policy_of(trials(50))
    same = Outcome(Ending.ERROR, site="same")
    assert len(drain(policy, lambda spec, _: fourth if spec.trial == "t3" else same)) == 50


def test_a_trial_short_of_memory_gets_twice_the_share_and_at_last_the_node():
    policy = policy_of(trials(1), resources=Resources(memory=1 << 30))
    attempts = drain(policy, lambda *_: Outcome(Ending.HOST_MEMORY))
    assert [share.cpu for _, share in attempts][:4] == [1, 2, 4, 8]
    assert attempts[-1][1] == ResourceRequest(8, 0, 32 << 30)
    assert len(policy.failed()) == 1


def test_similar_trials_start_with_the_share_that_was_learned():
    specs = [
        TrialSpec(f"{size}-{lr}-{seed}", seed, traits=(f"size={size}", f"lr={lr}"))
        for seed in range(2)
        for lr in range(4)
        for size in ("small", "large")
    ]

    def outcome(spec, share):
        return Outcome(Ending.HOST_MEMORY) if "large" in spec.trial and share.cpu < 2 else DONE

    attempts = drain(policy_of(specs), outcome)
    assert {share.cpu for trial, share in attempts if "small" in trial} == {1}
    assert [t for t, share in attempts if "large" in t and share.cpu == 1] == [
        "large-0-0",
        "large-1-0",
    ]


def test_a_trial_that_outgrows_a_whole_gpu_fails():
    policy = policy_of(trials(1), GPU_NODE, resources=Resources(gpu=0.25))
    attempts = drain(policy, lambda *_: Outcome(Ending.GPU_MEMORY))
    assert [share.gpu for _, share in attempts] == [0.25, 0.5, 1]
    assert len(policy.failed()) == 1


@pytest.mark.parametrize(("node", "gpu"), [(CPU_NODE, 0), (GPU_NODE, 1)])
def test_a_trial_gets_a_gpu_where_there_are_any(node, gpu):
    assert policy_of([], node).request().gpu == gpu


def test_trials_wait_for_a_gpu_once_all_are_preempted():
    policy = policy_of(trials(1), GPU_NODE)
    before = policy.request()
    policy.nodes = [CPU_NODE]
    assert policy.demand() == (before, 1)


def packed(seconds_of, peak, short_above=99):
    policy = policy_of(trials(400), GPU_NODE, resources=Resources(gpu="auto"))

    def outcome(_, share):
        together = round(1 / share.gpu)
        if together > short_above:
            return Outcome(Ending.GPU_MEMORY)
        return Outcome(Ending.DONE, seconds=seconds_of(together), peak_gpu_memory=peak)

    attempts = drain(policy, outcome, gpu_memory=100)
    assert policy.failed() == []
    return round(1 / attempts[-1][1].gpu)


def test_packing_stops_at_the_measured_memory():
    assert packed(lambda _: 1, peak=28) == 3


def test_packing_backs_off_when_throughput_stops_rising():
    assert packed(lambda together: max(1, together / 4), peak=1) == 4


def test_packing_backs_off_after_running_out_of_memory():
    assert packed(lambda _: 1, peak=1, short_above=2) == 2


def test_nothing_is_packed_without_a_measured_peak():
    assert packed(lambda _: 1, peak=0) == 1


def test_trials_can_be_added_while_others_run():
    policy = policy_of(trials(1))
    (running,) = policy.take(policy.request())
    policy.add([TrialSpec("later")], 1)
    assert [spec.trial for spec in policy.take(policy.request())] == ["later"]
    policy.settle(running, policy.request(), DONE)
    assert policy.unfinished == 1


def test_only_short_trials_are_batched_and_the_unstarted_come_back_free():
    slow, quick = policy_of(trials(1000)), policy_of(trials(1000))
    share = quick.request()
    for policy, seconds in ((slow, 1), (quick, 1e-4)):
        for _ in range(50):
            policy.settle(*policy.take(share), share, Outcome(Ending.DONE, seconds=seconds))
    assert len(slow.take(share)) == 1
    batch = quick.take(share)
    assert len(batch) > 10
    quick.give_back(batch)
    assert quick.take(share) == batch and {spec.attempts for spec in batch} == {1}


def test_a_fraction_of_a_gpu_never_spans_two():
    assert capacity(ResourceRequest(1, 0.4), [GPU_NODE]) == 4


def test_only_a_cluster_that_may_grow_is_asked_for_more_than_it_holds():
    share = ResourceRequest(1)
    assert workers_wanted(share, 100, [share] * 8, [CPU_NODE], None, may_grow=False) == 0
    assert workers_wanted(share, 100, [share] * 8, [CPU_NODE], None, may_grow=True) == 8
    assert workers_wanted(share, 100, [share] * 8, [CPU_NODE], 9, may_grow=True) == 1
    assert workers_wanted(share, 2, [], [], None, may_grow=True) == 2


def test_a_trial_that_takes_its_node_down_gets_more_room_and_at_last_fails():
    def fits_in(cpus):
        return lambda _, share: (
            DONE if share.cpu >= cpus else Outcome(Ending.LOST, cause="its node was lost")
        )

    assert [share.cpu for _, share in drain(policy_of(trials(1)), fits_in(4))] == [1] * 3 + [
        2
    ] * 3 + [4]
    hopeless = policy_of(trials(1))
    assert len(drain(hopeless, fits_in(9))) == 3 * 3 + 10
    assert "more memory" in hopeless.failed()[0][1].cause


def settings_by_worker(node, seconds, workers):
    """Runs 12 settings with 7 seeds, queued seed by seed. Lists (worker, setting) as they start."""
    queue = [TrialSpec(f"{i}-{s}", s, traits=(f"i={i}",)) for s in range(7) for i in range(12)]
    policy, last, started = policy_of(queue, node), [None] * workers, []
    for worker in islice(cycle(range(workers)), len(queue)):
        if last[worker]:
            policy.settle(last[worker], policy.request(), Outcome(Ending.DONE, seconds))
        [last[worker]] = policy.take(policy.request(), workers, last[worker])
        started.append((worker, last[worker].traits))
    return started


@pytest.mark.parametrize("workers", [1, 5])
def test_a_gpu_worker_repeats_a_short_setting_once_every_setting_has_a_seed(workers):
    started = settings_by_worker(GPU_NODE, 5, workers)
    assert len({setting for _, setting in started[:12]}) == 12
    assert set(Counter(setting for _, setting in started).values()) == {7}
    repeats = sum(started[i] == started[i - workers] for i in range(workers, len(started)))
    # Rounds of 1, 2 and 4 seeds allow 4 repeats in 7.
    assert repeats >= (48 if workers == 1 else 36)


@pytest.mark.parametrize(("node", "seconds"), [(CPU_NODE, 5), (GPU_NODE, 600)])
def test_other_trials_keep_the_queues_order(node, seconds):
    settings = [setting for _, setting in settings_by_worker(node, seconds, 5)]
    assert settings == [(f"i={i}",) for i in range(12)] * 7
