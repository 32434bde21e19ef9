"""Image datasets with domains, and the protocol that samples from them.

A `Selection` holds the parameters that choose images, a `Sample` their indices at one seed, and a
`tensors.Loader` their pixels on a device. Only the last needs torch.

A new dataset subclasses `Dataset` and takes one line in `registry.py`, or is named `my.py:Class`.
"""

from workloads.datasets.checks import check, fingerprint
from workloads.datasets.dataset import Dataset, Domain
from workloads.datasets.registry import find
from workloads.datasets.sampling import Images, Sample
from workloads.datasets.selection import Selection, canonical
from workloads.datasets.storage.groups import Arrays, Files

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
