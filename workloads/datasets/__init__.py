"""Image datasets with domains, and the protocol that samples from them.

Before anything runs, from listings and counts alone:

    params = canonical(params, data)      # memoised; spells each domain one way, expands `others`
    selection = Selection.of(params)      # the parameters that decide the training images
    warnings = check(selection, data, target, M)
    digest = fingerprint(selection, data, target)
    find(selection.dataset).size          # and `.channels`: no disk
    selection.count                       # how many sources train: no disk

In a trial, by image index:

    sample = Sample(selection, data, seed)
    sample.channels, sample.size, sample.classes
    sample.sources                        # the domains that train, in the order of the next two
    sample.train, sample.validation       # `Images` for each source; no holdout: no validation
    sample.left_out                       # what scores the source that `leave_out` drops, or None
    test, validation = sample.target(target, M)     # validation is None without a holdout

As tensors. Only this module imports torch:

    from workloads.datasets.tensors import Loader

    train = Loader(sample.train, device)
    train.sizes                           # images in each domain
    x, y = train.batch(positions)         # [E, batch] -> [E, batch, C, H, W] in [0, 1], [E, batch]
    for x, y, domain in Loader(sample.validation, device).chunks(512): ...

A new dataset subclasses `Dataset` and takes one line in `registry.py`, or is named `my.py:Class`.
"""

from workloads.datasets.checks import check, fingerprint
from workloads.datasets.dataset import Dataset, Domain
from workloads.datasets.groups import Arrays, Files
from workloads.datasets.registry import find
from workloads.datasets.sampling import Images, Sample
from workloads.datasets.selection import Selection, canonical

__all__ = [
    "Arrays",
    "Dataset",
    "Domain",
    "Files",
    "Images",
    "Sample",
    "Selection",
    "canonical",
    "check",
    "find",
    "fingerprint",
]
