"""What is read from the user's DomainBed: its classes, and their default hyper-parameters."""

from __future__ import annotations

import importlib
import inspect
import sys
from functools import cache
from types import ModuleType
from typing import Any

from torch import nn

from orchestrator.trial import ParameterError, Params
from workloads.names import unknown

PACKAGE = "domainbed"

DATASETS = {
    "rotated_digits": "RotatedMNIST",
    "rotated_mnist": "RotatedMNIST",
    "colored_mnist": "ColoredMNIST",
    "pacs": "PACS",
    "vlcs": "VLCS",
    "office_home": "OfficeHome",
    "terra_incognita": "TerraIncognita",
    "domainnet": "DomainNet",
}
"""The registry gives any other name the defaults of its large images."""


def has_interface(kind: object) -> bool:
    return (
        isinstance(kind, type)
        and issubclass(kind, nn.Module)
        and all(callable(getattr(kind, name, None)) for name in ("update", "predict"))
    )


def find_class(name: str) -> type[nn.Module]:
    algorithms = _module("algorithms")
    if algorithms is None:
        raise ParameterError(
            "algorithm",
            f'"{PACKAGE}:{name}" needs your DomainBed. Put or link its folder "{PACKAGE}" beside '
            "the grid, or put the checkout on PYTHONPATH",
        )
    known = _classes(algorithms)
    if name not in known:
        choices = [key for key in getattr(algorithms, "ALGORITHMS", known) if key in known]
        raise unknown("algorithm", "DomainBed algorithm", name, choices)
    return known[name]


@cache
def registered(kind: type, dataset: str) -> Params:
    """The registry's defaults, then those of the class's own `defaults`.

    A class that the registry does not know, such as a subclass of CORAL, has its parents' entries.
    """
    registry = _module("hparams_registry")
    found: Params = {}
    if registry is not None:
        name = DATASETS.get(dataset, dataset)
        general = registry.default_hparams("ERM", name)
        entries = (registry.default_hparams(each.__name__, name) for each in kind.__mro__)
        found = next((entry for entry in entries if entry != general), general)
    return {**found, **getattr(kind, "defaults", {})}


def specific_keys(dataset: str) -> frozenset[str]:
    """The hyper-parameters that the checkout has for some of its algorithms, and not for all."""
    algorithms = _module("algorithms")
    return frozenset() if algorithms is None else _specific_keys(algorithms, dataset)


@cache
def _specific_keys(algorithms: ModuleType, dataset: str) -> frozenset[str]:
    kinds: list[type] = list(_classes(algorithms).values())
    keys = {key for kind in kinds for key in registered(kind, dataset)}
    return frozenset(keys - registered(nn.Module, dataset).keys())


@cache
def mentions(kind: type, key: str) -> bool:
    """Whether the class or a parent of it may read `hparams[key]`."""
    for each in kind.__mro__[: kind.__mro__.index(nn.Module)]:
        try:
            source = inspect.getsource(each)
        except (OSError, TypeError):
            return True
        if f'"{key}"' in source or f"'{key}'" in source:
            return True
    return False


def places_of(name: str, kind: type) -> list[dict[str, Any]]:
    """The namespaces from which the class may take `networks.NAME`."""
    original = getattr(sys.modules.get(f"{PACKAGE}.networks"), name, None)
    own = {each.__module__ for each in kind.__mro__}
    modules = [m for key, m in sys.modules.items() if key in own or key.startswith(f"{PACKAGE}.")]
    return [vars(m) for m in modules if original is not None and vars(m).get(name) is original]


def _classes(algorithms: ModuleType) -> dict[str, type[nn.Module]]:
    return {name: kind for name, kind in vars(algorithms).items() if has_interface(kind)}


def _module(name: str) -> ModuleType | None:
    """None if there is no DomainBed, or it has no such module."""
    dotted = f"{PACKAGE}.{name}"
    try:
        return importlib.import_module(dotted)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in (PACKAGE, dotted):
            return None
        message = f"cannot import {dotted}: {type(error).__name__}: {error}"
        raise ParameterError("algorithm", message) from error
