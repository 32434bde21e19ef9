"""Builds an adapted class before any trial does, to say in `orch plan` what it cannot do."""

from __future__ import annotations

import contextlib
import io
from functools import lru_cache

from orchestrator.trial import ParameterError
from workloads.algorithms import find_algorithm
from workloads.algorithms.base import Unsaveable
from workloads.domainbed.adapter import Adapter
from workloads.domainbed.checkout import mentions
from workloads.domainbed.hparams import NoDefault, cell_defaults
from workloads.models import Shape
from workloads.training.assembly import bare_algorithm


def check_adapted(algorithm: str, dataset: str, model: str, shape: Shape) -> list[str]:
    """Refuses a class that would train another network, and returns warnings."""
    kind = find_algorithm(algorithm)
    if not issubclass(kind, Adapter):
        return []
    adapted: type = kind.adapted
    return [f"{algorithm} {said}" for said in _rehearse(adapted, algorithm, dataset, model, shape)]


@lru_cache(maxsize=1024)
def _rehearse(
    kind: type, algorithm: str, dataset: str, model: str, shape: Shape
) -> tuple[str, ...]:
    params = {"algorithm": algorithm, "dataset": dataset, "model": model, "optimizer": "adam"}
    usual = {"lr": 1e-3, "weight_decay": 0.0, "batch": 2, "dropout": 0.0, "freeze_bn": False}
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            built = bare_algorithm(params | usual | cell_defaults(kind, dataset), shape, 2, 2)
            built.state_dict()
    except ParameterError:
        raise
    except NoDefault:
        # The grid may well give it.
        return ()
    except Unsaveable as error:
        return (f"will have no checkpoints or kept models, since {error}",)
    except Exception as error:
        # It may need a GPU, which only the workers have.
        return (f"could not be built on this machine: {type(error).__name__}: {error}",)
    assert isinstance(built, Adapter)
    if "lr" in built.hparams.read or mentions(kind, "lr"):
        return ()
    rates = [f"hyper.{key}" for key in sorted(built.hparams.read) if "lr" in key.split("_")]
    return ("does not read lr" + (f"; set {' and '.join(rates)}" if rates else ""),)
