"""What the training loop relies on, for every algorithm."""

import pickle
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from orchestrator.trial import CODE_FOLDER, ParameterError
from workloads.algorithms import ALGORITHMS, find_algorithm

every_algorithm = pytest.mark.parametrize("name", ALGORITHMS)
batch_norm = partial(nn.BatchNorm1d, 8)
nesterov = partial(torch.optim.SGD, lr=0.01, momentum=0.9, nesterov=True, weight_decay=0.01)


def weights_of(module):
    return nn.utils.parameters_to_vector(module.parameters()).detach()


def train(algorithm, batches):
    return [(algorithm.update(x, y), algorithm.metrics) for x, y in batches]


@every_algorithm
def test_a_resumed_run_goes_on_bit_for_bit(name, make_algorithm, batches):
    def noisy():
        return nn.Sequential(batch_norm(), nn.Dropout(0.3))

    make = partial(make_algorithm, name, layer=noisy, hyper={"irm_anneal": 4})
    whole = make()
    train(whole, batches[:3])
    saved = pickle.dumps(whole.state_dict())
    expected = train(whole, batches[3:])

    resumed = make()
    resumed.load_state_dict(pickle.loads(saved))
    assert_close(train(resumed, batches[3:]), expected, rtol=0, atol=0)
    assert torch.equal(weights_of(resumed), weights_of(whole))
    assert_close(list(resumed.buffers()), list(whole.buffers()), rtol=0, atol=0)


@every_algorithm
@pytest.mark.parametrize("chunk", [None, 16])
def test_a_step_never_reads_from_the_device(name, chunk, make_algorithm, batches):
    algorithm = make_algorithm(name, layer=batch_norm, to="meta", chunk=chunk)
    x, y = batches[0]
    for _ in range(2):
        objective = algorithm.update(x.float().to("meta"), y.to("meta"))
        assert objective.is_meta and objective.shape == () and not objective.requires_grad


@every_algorithm
def test_chunks_take_the_same_steps_as_whole_batches(name, make_algorithm, batches):
    whole, chunked = make_algorithm(name), make_algorithm(name, chunk=7)
    seen = []
    chunked.body.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    assert_close(train(chunked, batches[:3]), train(whole, batches[:3]))
    assert_close(weights_of(chunked.setup.model), weights_of(whole.setup.model))
    assert max(seen) == 7


def test_batch_norm_learns_from_a_recomputed_chunk_once(make_algorithm, batches):
    once, twice = (make_algorithm(name, layer=batch_norm, chunk=20) for name in ("erm", "coral"))
    once.update(*batches[0])
    twice.update(*batches[0])
    assert_close(twice.body[1].running_mean, once.body[1].running_mean)


@every_algorithm
def test_batch_norm_learns_its_statistics(name, make_algorithm, batches):
    algorithm = make_algorithm(name, layer=batch_norm, optimizer=nesterov)
    train(algorithm, batches[:2])
    assert algorithm.body[1].running_mean.abs().min() > 0
    assert algorithm.body[1].momentum == 0.1


@every_algorithm
def test_bf16_covers_the_features_and_not_the_objective(name, make_algorithm, batches):
    exact, rough = (make_algorithm(name, to=torch.float32, bf16=bf16) for bf16 in (False, True))
    seen = set()
    rough.body.register_forward_hook(lambda _, inputs, output: seen.add(output.dtype))
    for x, y in batches[:2]:
        assert_close(rough.update(x.float(), y), exact.update(x.float(), y), rtol=0.02, atol=0.02)
    assert seen == {torch.bfloat16}


@every_algorithm
@pytest.mark.parametrize("chunk", [None, 16])
def test_frozen_features_stay_while_the_head_trains(name, chunk, make_algorithm, batches):
    algorithm = make_algorithm(name, optimizer=nesterov, chunk=chunk)
    body, head = weights_of(algorithm.body), weights_of(algorithm.head)
    algorithm.freeze_features(True)
    train(algorithm, batches[:2])
    assert torch.equal(weights_of(algorithm.body), body)
    assert not torch.equal(weights_of(algorithm.head), head)
    algorithm.freeze_features(False)
    train(algorithm, batches[2:4])
    assert not torch.equal(weights_of(algorithm.body), body)


@pytest.mark.parametrize("name", ["erm", "mldg", "cdann"])
@pytest.mark.parametrize("lr", [float, torch.tensor])
def test_the_schedule_reaches_every_optimizer(name, lr, make_algorithm, batches):
    algorithm = make_algorithm(name, optimizer=partial(torch.optim.Adam, lr=lr(0.1)))
    before = weights_of(algorithm)
    algorithm.set_lr(0.0)
    train(algorithm, batches[:2])
    assert torch.equal(weights_of(algorithm), before)


@pytest.mark.parametrize("name", [name for name, kind in ALGORITHMS.items() if kind.capturable])
def test_a_capturable_step_draws_nothing_and_keeps_its_buffers_in_place(
    name, make_algorithm, batches
):
    algorithm = make_algorithm(name)

    def host_state():
        return algorithm.rng.bit_generator.state, [b.data_ptr() for b in algorithm.buffers()]

    x, y = batches[0]
    draws, before = algorithm.send_draws(y), host_state()
    algorithm.device_step(x, y, draws)
    assert host_state() == before


def test_a_users_algorithm_needs_one_method(tmp_path, monkeypatch, make_algorithm, batches):
    (tmp_path / "worst_domain.py").write_text(
        "from workloads.algorithms import Algorithm\n"
        "class Worst(Algorithm):\n"
        "    def objective(self, x, y):\n"
        "        return self.losses(self.features(x), y).max()\n"
    )
    monkeypatch.setenv(CODE_FOLDER, str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    algorithm = make_algorithm(find_algorithm("worst_domain.py:Worst"))
    objectives = [algorithm.update(*batches[0]) for _ in range(20)]
    assert objectives[-1] < objectives[0] - 0.05


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("CORL", 'did you mean "coral"'),
        ("no_such_module:Mine", "cannot load"),
        ("pathlib:Path", "must be a subclass"),
        ("workloads.algorithms:Algorithm", "needs a method objective"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(ParameterError, match=message):
        find_algorithm(name)


@pytest.mark.parametrize(
    ("name", "domains", "batch", "hyper", "blamed"),
    [
        ("mmd", 1, 8, {}, "algorithm"),
        ("coral", 2, 1, {}, "batch"),
        ("rl_select", 1, 8, {"keep": 1.5}, "keep"),
        ("mixup", 2, 8, {"mixup_alpha": 0}, "mixup_alpha"),
        ("irm", 2, 8, {"irm_lambda": float("nan")}, "irm_lambda"),
    ],
)
def test_what_cannot_train_is_blamed_on_its_parameter(name, domains, batch, hyper, blamed):
    kind = ALGORITHMS[name]
    kind.check(2, 2, **kind.defaults)
    with pytest.raises(ParameterError) as refusal:
        kind.check(domains, batch, **hyper)
    assert refusal.value.name == blamed
