"""Between a cell's parameters and the `hparams` that a DomainBed class reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from torch import nn

from orchestrator.trial import ParameterError, Params
from workloads.domainbed.checkout import mentions, registered

FROM_THE_CELL = {
    "lr": "lr",
    "weight_decay": "weight_decay",
    "batch_size": "batch",
    "optimizer": "optimizer",
    "freeze_bn": "freeze_bn",
    "resnet_dropout": "dropout",
    "vit_dropout": "dropout",
}
DECIDED_BY = FROM_THE_CELL | {
    **dict.fromkeys(("resnet18", "resnet50_augmix", "vit", "dinov2", "vit_attn_tune"), "model"),
    "pretrained": "weights",
    "data_augmentation": "augment",
    "val_augment": "augment",
    "class_balanced": "per_domain",
}
"""DomainBed reads these where it builds networks and batches, which `classify` does instead."""


class NoDefault(KeyError):
    """A class reads a hyper-parameter that neither the registry nor the cell has."""


class Hparams(dict[str, Any]):
    """Notes which keys are read. Some forks read them as attributes."""

    def __init__(self, *values: Any) -> None:
        super().__init__(*values)
        self.read: set[str] = set()

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def __missing__(self, key: str) -> Any:
        raise NoDefault(f"{key} has no default; set hyper.{key} in the grid")

    def __getattr__(self, key: str) -> Any:
        if key not in self:
            raise AttributeError(key)
        return self[key]


def hparams_of(kind: type, params: Mapping[str, Any], hyper: Mapping[str, Any]) -> Hparams:
    values = Hparams(registered(kind, params["dataset"]))
    values.update({key: params[name] for key, name in FROM_THE_CELL.items()} | dict(hyper))
    return values


def cell_defaults(kind: type, dataset: str) -> Params:
    known = registered(kind, dataset)
    return {FROM_THE_CELL[key]: known[key] for key in ("lr", "batch_size") if key in known}


def settable(kind: type, dataset: str, given: Mapping[str, Any]) -> Params:
    """The defaults of what `hyper` may set. A key that only the class's source names has none."""
    known = dict.fromkeys(key for key in given if mentions(kind, key)) | registered(kind, dataset)
    return {key: value for key, value in known.items() if key not in DECIDED_BY}


def general(dataset: str) -> Params:
    """The registry's entries for all algorithms, which a cell names only where it changes them."""
    return registered(nn.Module, dataset)


def conflicts(kind: type, cell: Mapping[str, Any]) -> Iterator[ParameterError]:
    """What the cell asks for and would not get."""
    for key in DECIDED_BY.keys() & cell.get("hyper", {}):
        yield ParameterError(
            "hyper", f"hyper.{key} would have no effect; use the parameter {DECIDED_BY[key]}"
        )
    plain = {"optimizer": "adam", "schedule": "constant", "head_only": 0}
    if "optimizer" in registered(kind, cell["dataset"]):
        del plain["optimizer"]
    for name, value in plain.items():
        if cell.get(name, value) != value:
            yield ParameterError(
                name,
                f"{kind.__name__} makes and steps its own optimizers, so it cannot follow "
                f"{name}: {cell[name]}. Remove that, or exclude this combination",
            )
