"""Training algorithms, over stacked batches: x is [E, batch, ...] and y is [E, batch].

Before training, for `resolve` and `plan`:

    kind = find_algorithm("irm")            # or "my.py:MyAlgorithm"; raises ParameterError
    kind.defaults                           # {"irm_lambda": 100.0, "irm_anneal": 500}
    kind.check(domains, batch, irm_lambda=10)           # raises ParameterError
    HYPERPARAMETERS                         # every built-in's defaults, to drop the unused ones

The training loop, with a model that is on its device already and in training mode:

    setup = Setup(model, lambda weights: Adam(weights, lr=1e-3), domains=E, classes=10,
                  steps_per_epoch=50, seed=seed, bf16=False, chunk=None)
    algorithm = kind(setup, irm_lambda=10)
    algorithm.load_state_dict(checkpoint)   # to resume
    for step in ...:
        algorithm.set_lr(lr)                # for a schedule
        algorithm.freeze_features(step < head_steps)    # free when nothing changes
        objective = algorithm.update(x, y)  # detached; no wait for the device
        if algorithm.metrics:               # `reward` and `unit_reward`, at an episode's end
            trial.log(step=step + 1, **algorithm.metrics)
        if trial.checkpoint_due:
            trial.save(algorithm.state_dict())
    algorithm.kept(features)                # [n, d] -> the rows that it would train on, or None

`state_dict` holds the model, the optimizers, the algorithm's random stream and torch's global one.
Ask for bf16 in the `Setup` and do not wrap `update` in autocast: the features then run in bf16,
and the head, the penalties and the backward pass outside autocast. Where `kind.capturable`, a CUDA
graph of one `update` can be replayed in place of the later ones.
"""

from __future__ import annotations

import difflib

from orchestrator.trial import ParameterError, import_reference
from workloads.algorithms.base import Algorithm, Setup
from workloads.algorithms.cdann import CDANN
from workloads.algorithms.coral import CORAL
from workloads.algorithms.dann import DANN
from workloads.algorithms.erm import ERM
from workloads.algorithms.groupdro import GroupDRO
from workloads.algorithms.irm import IRM
from workloads.algorithms.mixup import Mixup
from workloads.algorithms.mldg import MLDG
from workloads.algorithms.mmd import MMD
from workloads.algorithms.random_select import RandomSelect
from workloads.algorithms.rl_select import RLSelect

__all__ = ["ALGORITHMS", "HYPERPARAMETERS", "Algorithm", "Setup", "find_algorithm"]

ALGORITHMS: dict[str, type[Algorithm]] = {
    "erm": ERM,
    "irm": IRM,
    "groupdro": GroupDRO,
    "mixup": Mixup,
    "mldg": MLDG,
    "coral": CORAL,
    "mmd": MMD,
    "dann": DANN,
    "cdann": CDANN,
    "random_select": RandomSelect,
    "rl_select": RLSelect,
}

HYPERPARAMETERS = {
    name: default for kind in ALGORITHMS.values() for name, default in kind.defaults.items()
}


def find_algorithm(name: str) -> type[Algorithm]:
    """A built-in algorithm, or a user's as `file.py:Class` or `module:Class`."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    if ":" not in name:
        nearest = difflib.get_close_matches(name.lower(), ALGORITHMS, n=1)
        hint = f'did you mean "{nearest[0]}"? The' if nearest else "the"
        choices = f"{', '.join(ALGORITHMS)}, or your own as file.py:Class"
        raise ParameterError(
            "algorithm", f'unknown algorithm "{name}"; {hint} choices are {choices}'
        )
    try:
        kind = import_reference(name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ParameterError("algorithm", f'cannot load algorithm "{name}": {error}') from error
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise ParameterError(
            "algorithm", f'"{name}" must be a subclass of workloads.algorithms.Algorithm'
        )
    if kind.objective is Algorithm.objective and kind.backward is Algorithm.backward:
        raise ParameterError("algorithm", f'"{name}" needs a method objective(self, x, y)')
    return kind
