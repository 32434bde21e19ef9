"""Training algorithms, over stacked batches: x is [E, batch, ...] and y is [E, batch].

A new one subclasses `Algorithm`, and a grid names it as `my.py:MyAlgorithm`. A built-in one gets a
line below, and its hyper-parameters go in the signature of `classify`.
"""

from __future__ import annotations

from orchestrator.trial import ParameterError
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
from workloads.domainbed.checkout import PACKAGE, find_class, has_interface
from workloads.names import load, unknown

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
    """A built-in algorithm, or a user's as `file.py:Class`, `module:Class` or `domainbed:NAME`."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    # The adapter is itself an `Algorithm`, so it imports this package.
    from workloads.domainbed.adapter import adapter_for

    if ":" not in name:
        raise unknown(
            "algorithm", "algorithm", name, [*ALGORITHMS, "domainbed:NAME", "FILE.py:CLASS"]
        )
    module, _, member = name.partition(":")
    kind = find_class(member) if module == PACKAGE else load("algorithm", name)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        if has_interface(kind):
            return adapter_for(kind)
        raise ParameterError(
            "algorithm",
            f'"{name}" must be a subclass of workloads.algorithms.Algorithm, or a torch module '
            "with DomainBed's update(minibatches) and predict(x)",
        )
    if kind.objective is Algorithm.objective and kind.backward is Algorithm.backward:
        raise ParameterError("algorithm", f'"{name}" needs a method objective(self, x, y)')
    return kind
