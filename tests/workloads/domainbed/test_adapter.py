"""The classes here are our own, in a package that is shaped like DomainBed."""

import sys
import textwrap

import pytest
import torch

from orchestrator.trial import CODE_FOLDER, ParameterError, Trial
from tests.workloads.test_classify import NEAR, SMALL, Killed, Mortal, logged, run
from workloads.domainbed.rehearsal import check_adapted
from workloads.hooks.parameters import resolve

FILES = {
    "domainbed/__init__.py": "",
    "domainbed/networks.py": """
        from torch import nn

        def Featurizer(shape, hparams):
            raise AssertionError("this is not the cell's model")

        def Classifier(inputs, outputs):
            return nn.Linear(inputs, outputs)
    """,
    "domainbed/hparams_registry.py": """
        def default_hparams(algorithm, dataset):
            small = dataset == "RotatedMNIST"
            own = {"noise": 0.5, "batch_size": 4} if algorithm == "Restless" else {}
            return {"lr": 0.002 if small else 0.1, "resnet18": False, "warm": 0} | own
    """,
    "domainbed/algorithms.py": """
        import random
        import numpy as np
        import torch
        from torch import nn
        from domainbed import networks

        class Plain(nn.Module):
            def __init__(self, shape, classes, domains, hparams):
                super().__init__()
                self.shape, self.hparams = shape, hparams
                body = self.body()
                self.net = nn.Sequential(body, networks.Classifier(body.n_outputs, classes))
                self.opt = torch.optim.Adam(self.net.parameters(), self.rate())

            def body(self):
                return networks.Featurizer(self.shape, self.hparams)

            def rate(self):
                return self.hparams["lr"]

            def update(self, minibatches, unlabeled=None):
                x, y = map(torch.cat, zip(*minibatches))
                loss = nn.functional.cross_entropy(self.net(x), y)
                self.opt.zero_grad()
                loss.backward()
                self.opt.step()
                return {"count": 3, "loss": loss.item()}

            def predict(self, x):
                return self.net(x)

        class Restless(Plain):
            steps = 0

            def update(self, minibatches, unlabeled=None):
                self.steps += 1
                self.spare = self.body()
                drift = (random.random() + np.random.rand() + torch.rand(())) / self.steps
                drift *= self.hparams["noise"]
                return super().update([(x + drift, y) for x, y in minibatches])

            def predict(self, x):
                return (logits := self.net(x)).roll(self.steps, 1) + torch.rand_like(logits)

            def train(self):
                self.net.train()

            def eval(self):
                self.net.eval()
    """,
    "fork.py": """
        import torch
        from torch import nn
        from domainbed.algorithms import Plain, Restless
        from domainbed.networks import Featurizer
        from workloads.algorithms.erm import ERM as Native

        class Lists(Plain):
            def update(self, x, y, **others):
                return super().update(list(zip(x, y)))

        class Wider(Restless):
            def body(self):
                return Featurizer((2, *self.shape[1:]), self.hparams)

            def update(self, minibatches):
                scale = self.hparams["scale"]
                return super().update([(x.repeat(1, scale, 1, 1), y) for x, y in minibatches])

            def predict(self, x):
                return self.net(x.repeat(1, 2, 1, 1))

        class Stubborn(Plain):
            def body(self):
                self.unused = super().body()
                own = nn.Flatten()
                own.n_outputs = 256
                return own

        class Hooked(Plain):
            def rate(self):
                self.hook = lambda: None
                return 0.01
    """,
}


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(textwrap.dedent(text))
    monkeypatch.setenv(CODE_FOLDER, str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("domainbed", "fork")]:
        del sys.modules[name]


@pytest.mark.parametrize("algorithm", ["domainbed:Plain", "fork.py:Lists"])
def test_a_class_trains_the_cells_model_from_the_same_weights_and_batches(algorithm):
    params = {"lr": 0.01, "holdout": 0.2, "normalize": [0.5, 0.25], "model": "mlp", "dropout": 0}
    expected = logged(run(**params))
    assert logged(run(algorithm=algorithm, **params)) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(AssertionError):
        sys.modules["domainbed.networks"].Featurizer((1, 8, 8), {})


@pytest.mark.parametrize("average", [None, "swad"])
def test_state_that_no_state_dict_holds_is_checkpointed_and_kept(average):
    params = {
        "algorithm": "domainbed:Restless",
        "holdout": 0.2,
        "eval_every": 2,
        "average": average,
    }
    whole = logged(run(Trial([NEAR, {"target": 60}]), **params))
    mortal = Mortal([3])
    with pytest.raises(Killed):
        run(mortal, **params)
    assert logged(run(mortal, **params)) == whole
    assert mortal.steps_taken == 7
    assert logged(run(Trial([NEAR], kept=mortal.model), **params))[6, "error"] == whole[6, "error"]


def test_defaults_come_from_the_registry_also_for_a_subclass():
    def resolved(**params):
        cell = resolve({"dataset": "rotated_digits", "sources": [0], "target": 9} | params)
        assert resolve(cell) == cell
        return cell["lr"], cell["batch"], cell.get("hyper")

    assert resolved(algorithm="domainbed:Plain", hyper={"warm": 0}) == (0.002, 32, None)
    assert resolved(algorithm="domainbed:Plain", hyper={"warm": 1}, lr=1.0) == (1, 32, {"warm": 1})
    assert resolved(algorithm="domainbed:Restless", dataset="rotated_cifar10")[0] == 0.1
    wider = {"algorithm": "fork.py:Wider", "hyper": {"scale": 2}}
    assert resolved(**wider) == (0.002, 4, {"noise": 0.5, "scale": 2})
    assert torch.tensor(logged(run(**wider))[6, "train_loss"]).isfinite()


@pytest.mark.parametrize("algorithm", ["domainbed:Plain", "fork.py:Native"])
def test_an_algorithm_ignores_the_hyper_parameters_of_domainbeds_others(algorithm):
    cell = SMALL | {"target": 9, "algorithm": algorithm}
    assert resolve(cell | {"hyper": {"noise": 2}}) == resolve(cell)
    for key in ("nosie", "lr"):
        with pytest.raises(ParameterError, match=key):
            resolve(cell | {"hyper": {key: 2}})


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"algorithm": "domainbed:plain"}, 'did you mean "Plain"'),
        ({"algorithm": "fork.py:Stubborn"}, 'a network of its own, and not with model "tinyconv"'),
        ({"hyper": {"resnet18": True}}, "use the parameter model"),
        ({"hyper": {"wram": 1}}, 'did you mean "warm"'),
        ({"schedule": "cosine"}, "cannot follow schedule"),
        ({"optimizer": "sgd"}, "cannot follow optimizer"),
    ],
)
def test_what_a_class_would_silently_ignore_is_refused(params, message):
    with pytest.raises(ParameterError, match=message):
        run(**{"algorithm": "domainbed:Plain"} | params)


def test_without_a_checkout_the_message_says_where_to_put_one(tmp_path):
    (tmp_path / "domainbed").rename(tmp_path / "elsewhere")
    with pytest.raises(ParameterError, match="beside the grid"):
        resolve(SMALL | {"target": 9, "algorithm": "domainbed:Plain"})


def test_plan_says_what_cannot_be_saved_and_the_trial_goes_on_without():
    def warnings(name):
        return check_adapted(name, "rotated_digits", "tinyconv", (1, 16, 16))

    assert warnings("domainbed:Restless") == []
    assert "no checkpoints" in warnings("fork.py:Hooked")[0]
    with pytest.raises(ParameterError, match="network of its own"):
        warnings("fork.py:Stubborn")
    mortal = Mortal([3])
    with pytest.raises(Killed):
        run(mortal, algorithm="fork.py:Hooked")
    assert logged(run(mortal, algorithm="fork.py:Hooked")) == logged(
        run(algorithm="fork.py:Hooked")
    )
    assert (mortal.steps_taken, mortal.model) == (10, None)
    assert "cannot be pickled" in mortal.warning
