from itertools import combinations

import numpy as np
import pytest
import torch

from workloads.algorithms.random_select import dispersion


def images(generator):
    """Even rows lie five times farther out than odd ones."""
    x = 0.1 * torch.randn(4, 10, 6, generator=generator, dtype=torch.float64)
    x[:, ::2] *= 5
    return x, (x[..., 0] > 0).long()


def episode_rewards(algorithm, episodes):
    generator = torch.Generator().manual_seed(0)
    rewards = []
    while len(rewards) < episodes:
        algorithm.update(*images(generator))
        if algorithm.metrics:
            rewards.append(algorithm.metrics["reward"].item())
    return np.array(rewards)


@pytest.mark.parametrize("seed", [0, 1])
def test_rl_select_learns_to_keep_the_images_that_are_spread_out(seed, make_algorithm):
    learner, control = (
        make_algorithm(name, seed=seed, steps_per_epoch=8)
        for name in ("rl_select", "random_select")
    )
    # With the features held, only the choice of images can raise the reward.
    learner.freeze_features(True)
    control.freeze_features(True)
    learned, random = episode_rewards(learner, 30), episode_rewards(control, 30)

    assert learned[0] == pytest.approx(random.mean(), rel=0.15)
    assert learned[-5:].mean() > 1.25 * random[-5:].mean()
    x, _ = images(torch.Generator().manual_seed(1))
    kept = learner.kept(learner.features(x).flatten(0, 1))
    assert (kept % 2 == 0).double().mean() >= 0.75


def test_the_reward_is_the_mean_distance_of_a_pair():
    features = torch.randn(40, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    distances = torch.stack([(a - b).norm() for a, b in combinations(features, 2)])
    assert dispersion(features).item() == pytest.approx(distances.mean().item())


def test_features_that_merely_grow_raise_the_reward_but_not_the_unit_reward(
    make_algorithm, batches
):
    small, large = (make_algorithm("random_select", steps_per_epoch=1) for _ in range(2))
    for weight in large.body[-1].parameters():
        weight.detach().mul_(10)
    small.update(*batches[0])
    large.update(*batches[0])
    assert large.metrics["reward"].item() == pytest.approx(10 * small.metrics["reward"].item())
    assert large.metrics["unit_reward"].item() == pytest.approx(small.metrics["unit_reward"].item())


@pytest.mark.parametrize("name", ["random_select", "rl_select"])
def test_only_the_kept_share_is_trained_on(name, make_algorithm, batches):
    x, y = batches[0]
    x = x.clone().requires_grad_()
    make_algorithm(name, hyper={"keep": 0.25}).update(x, y)
    assert x.grad.any(2).sum() == 10


def test_asking_what_is_kept_leaves_the_training_stream_alone(make_algorithm):
    algorithm = make_algorithm("rl_select")
    before = algorithm.rng.bit_generator.state
    assert len(algorithm.kept(torch.randn(30, 8)).unique()) == 15
    assert algorithm.rng.bit_generator.state == before
