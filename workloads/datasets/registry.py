"""From the `dataset` parameter to a dataset."""

import os
from functools import cache

from orchestrator.trial import CODE_FOLDER, ParameterError
from workloads.datasets.builtin.cifar import BlurredCifar10, Cinic10, RotatedCifar10, SplitCifar10
from workloads.datasets.builtin.digits import ColoredMnist, RotatedDigits, RotatedMnist
from workloads.datasets.builtin.trees import DomainNet, OfficeHome, Pacs, TerraIncognita, Tree, Vlcs
from workloads.datasets.dataset import Dataset
from workloads.names import load, unknown

DATASETS: dict[str, Dataset] = {
    "rotated_digits": RotatedDigits(),
    "rotated_mnist": RotatedMnist(),
    "colored_mnist": ColoredMnist(),
    "rotated_cifar10": RotatedCifar10(),
    "blurred_cifar10": BlurredCifar10(),
    "split_cifar10": SplitCifar10(),
    "cinic10": Cinic10(),
    "pacs": Pacs("PACS"),
    "vlcs": Vlcs("VLCS"),
    "office_home": OfficeHome("office_home"),
    "terra_incognita": TerraIncognita("terra_incognita"),
    "domainnet": DomainNet("domain_net"),
}


def find(name: str) -> Dataset:
    """A built-in dataset, `folder:NAME` or `file.py:Class`. Reads none of its data."""
    if name in DATASETS:
        return DATASETS[name]
    kind, _, rest = name.partition(":")
    if not kind or not rest:
        raise unknown("dataset", "dataset", name, [*DATASETS, "folder:NAME", "FILE.py:CLASS"])
    return Tree(rest) if kind == "folder" else _own(name, os.environ.get(CODE_FOLDER))


@cache
def _own(reference: str, code_folder: str | None) -> Dataset:
    found = load("dataset", reference)
    if not (isinstance(found, type) and issubclass(found, Dataset)):
        raise ParameterError("dataset", f'"{reference}" must subclass workloads.datasets.Dataset')
    try:
        return found()
    except TypeError as error:
        raise ParameterError("dataset", f'cannot create "{reference}": {error}') from error
