"""Each vectorised objective against a plain loop, in value and gradient."""

import copy
from functools import partial
from itertools import combinations

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from workloads.algorithms import coral, irm, mldg, mmd


def mean(values):
    return torch.stack(list(values)).mean()


def loop_irm(logits, y):
    def slope(rows, labels):
        scale = torch.ones((), dtype=rows.dtype, requires_grad=True)
        return torch.autograd.grad(cross_entropy(rows * scale, labels), scale, create_graph=True)[0]

    pairs = zip(logits, y, strict=True)
    return mean(slope(a[::2], b[::2]) * slope(a[1::2], b[1::2]) for a, b in pairs)


def loop_coral(z):
    return mean(
        (a.mean(0) - b.mean(0)).square().mean() + (a.T.cov() - b.T.cov()).square().mean()
        for a, b in combinations(z, 2)
    )


def loop_mmd(z):
    def kernel(a, b):
        distances = (a[:, None] - b).square().sum(2)
        return sum((-(10.0**power) * distances).exp() for power in range(-3, 4)).mean()

    return mean(kernel(a, a) + kernel(b, b) - 2 * kernel(a, b) for a, b in combinations(z, 2))


def value_and_gradient(function, z):
    z = z.clone().requires_grad_()
    value = function(z)
    return value.detach(), *torch.autograd.grad(3 * value, z)


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def assert_same(ours, loop, z):
    assert_close(value_and_gradient(ours, z), value_and_gradient(loop, z), rtol=1e-8, atol=1e-11)


SHAPES = [(2, 2, 3), (3, 7, 4), (5, 4, 9)]


@pytest.mark.parametrize("shape", SHAPES)
def test_irms_closed_form_is_the_derivative_by_a_scale(shape):
    y = normal(*shape).flip(1).argmax(2)
    assert_same(partial(irm.penalty, y=y), partial(loop_irm, y=y), normal(*shape))


@pytest.mark.parametrize("shape", SHAPES)
def test_coral_equals_a_loop_over_pairs(shape):
    assert_same(coral.CORAL.penalty, loop_coral, normal(*shape))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("scale", [1e-4, 0.01, 1, 100])
@pytest.mark.parametrize("side", [3, 8, 256])
def test_mmd_equals_a_loop_over_pairs_however_tiles_cut_the_domains(
    shape, scale, side, monkeypatch
):
    monkeypatch.setattr(mmd, "CPU_TILE", side)
    assert_same(mmd.MMD.penalty, loop_mmd, scale * normal(*shape))


@pytest.mark.parametrize("dead", [2, 5])
def test_mmd_is_exact_on_features_that_have_died(dead):
    z = normal(3, 4, 5).relu()
    z[..., :dead] = 0
    assert_same(mmd.MMD.penalty, loop_mmd, z)


@pytest.mark.parametrize(
    ("ours", "loop"), [(mmd.MMD.penalty, loop_mmd), (coral.CORAL.penalty, loop_coral)]
)
@pytest.mark.parametrize("scale", [3e-4, 0.003, 0.1, 3])
def test_float32_keeps_three_digits_on_features_far_from_the_origin(ours, loop, scale):
    z = (5 + scale * normal(6, 64, 32)).float()
    value, gradient = value_and_gradient(ours, z)
    exact, exact_gradient = value_and_gradient(loop, z.double())
    assert value.item() == pytest.approx(exact.item(), rel=1e-3)
    assert (gradient - exact_gradient).norm() < 1e-3 * exact_gradient.norm()


def assert_same_step(algorithm, batch, loop):
    """`loop` takes a copy of the model, leaves gradients on it, and returns the objective."""
    model = copy.deepcopy(algorithm.setup.model)
    expected = loop(model, *batch)
    assert_close(algorithm.update(*batch), expected.detach())
    for ours, theirs in zip(algorithm.setup.model.parameters(), model.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad)


def test_groupdro_raises_the_weights_of_domains_with_high_loss(make_algorithm, batches):
    q = torch.ones(4, dtype=torch.float64)

    def loop(model, x, y):
        losses = torch.stack([cross_entropy(model(a), b) for a, b in zip(x, y, strict=True)])
        q.mul_((2 * losses.detach()).exp()).div_(q.sum())
        (q @ losses).backward()
        return q @ losses

    algorithm = make_algorithm("groupdro", hyper={"groupdro_eta": 2})
    for batch in batches[:3]:
        algorithm.zero_grad()
        assert_same_step(algorithm, batch, loop)


def test_mixup_equals_a_loop_around_the_ring(make_algorithm, batches):
    algorithm = make_algorithm("mixup", hyper={"mixup_alpha": 2})
    rng = copy.deepcopy(algorithm.rng)

    def loop(model, x, y):
        ring, losses = rng.permutation(4), []
        for a, b, share in zip(ring, np.roll(ring, -1), rng.beta(2, 2, 4), strict=True):
            logits = model(share * x[a] + (1 - share) * x[b])
            losses += [
                share * cross_entropy(logits, y[a]) + (1 - share) * cross_entropy(logits, y[b])
            ]
        mean(losses).backward()
        return mean(losses)

    assert_same_step(algorithm, batches[0], loop)


@pytest.mark.parametrize("domains", [2, 4])
@pytest.mark.parametrize("side_by_side_from", [1, 8])
def test_mldg_equals_a_fresh_adam_on_a_copy_and_trains_at_two_domains(
    make_algorithm, batches, domains, side_by_side_from, monkeypatch
):
    monkeypatch.setattr(mldg, "MIN_SIDE_BY_SIDE", side_by_side_from)
    adam = partial(torch.optim.Adam, lr=0.05, weight_decay=0.1)
    algorithm = make_algorithm("mldg", optimizer=adam, domains=domains, hyper={"mldg_beta": 0.5})
    order = copy.deepcopy(algorithm.rng).permutation(domains)
    pairs = [order] if domains == 2 else [order[[0, 2]], order[[1, 3]]]

    def loop(model, x, y):
        objective = 0
        for weight in model.parameters():
            weight.grad = torch.zeros_like(weight)
        for i, j in pairs:
            inner = copy.deepcopy(model)
            inner.zero_grad()
            train = cross_entropy(inner(x[i]), y[i])
            train.backward()
            adam(inner.parameters()).step()
            test = 0.5 * cross_entropy(inner(x[j]), y[j])
            test.backward()
            objective += (train + test) / domains
            for weight, moved in zip(model.parameters(), inner.parameters(), strict=True):
                weight.grad += moved.grad / domains
        return objective

    assert_same_step(algorithm, [part[:domains] for part in batches[0]], loop)


@pytest.mark.parametrize("frozen", [False, True])
def test_mldg_takes_one_step_whether_pairs_run_in_turn_in_groups_or_all_at_once(
    make_algorithm, frozen
):
    x = normal(21, 10, 6)
    weights = []
    for chunk in (10, 100, None):
        algorithm = make_algorithm("mldg", domains=21, chunk=chunk)
        algorithm.freeze_features(frozen)
        algorithm.update(x, x[..., :3].argmax(2))
        weights.append(list(algorithm.parameters()))
    assert_close(weights[1], weights[0])
    assert_close(weights[2], weights[0])


def test_mldgs_pairs_run_side_by_side_with_dropout_and_without_reading_the_device(make_algorithm):
    algorithm = make_algorithm("mldg", domains=12, layer=torch.nn.Dropout, to="meta")
    x, y = torch.empty(12, 4, 6, device="meta"), torch.empty(12, 4, device="meta").long()
    assert algorithm.update(x, y).is_meta


def test_cdann_weighs_every_class_alike(make_algorithm, batches):
    algorithm = make_algorithm("cdann")
    y = batches[0][1]

    def loop(z):
        total = 0
        for domain, row in np.ndindex(y.shape):
            seen = z[domain, row] + algorithm.adversary["embedding"].weight[y[domain, row]]
            loss = cross_entropy(algorithm.adversary["discriminator"](seen), torch.tensor(domain))
            total += loss / ((y == y[domain, row]).sum() * 3)
        return total

    assert_same(partial(algorithm.domain_loss, y=y), loop, normal(4, 10, 8))
