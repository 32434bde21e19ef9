"""What can be said of a cell's data before it runs."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from workloads.datasets.collection import Collection, Library
from workloads.datasets.dataset import Domain, Indices
from workloads.datasets.sampling import Images, Sample
from workloads.datasets.selection import Selection


def check(
    selection: Selection, data: Path, target: Domain | None = None, M: int | None = None
) -> list[str]:
    """Raises what would stop the cell at any seed, and returns warnings. Decodes nothing."""
    if selection.leave_out:
        # All sources are sampled whichever is left out, so one of a cell's extra runs serves.
        selection = replace(selection, leave_out=0)
    library = Library(selection, data)
    counts = [
        (each.name, *np.bincount(2 * each.labels + each.in_pool).tolist())
        for each in _collections(library, selection, target)
    ]
    own = [f"{selection.dataset}: {w}" for w in library.dataset.warnings(data, selection.split)]
    return [*own, *_check(selection, data, target, M, (library.classes, *counts))]


@lru_cache(maxsize=4096)
def _check(
    selection: Selection, data: Path, target: Domain | None, M: int | None, counts: Hashable
) -> tuple[str, ...]:
    """Many cells share one sample. Of the files, only `counts` by class and pool matter to it."""
    warnings = []
    for case in _hardest_draws(selection, data, target):
        sample = Sample(case, data, seed=0)
        warnings += _source_warnings(case, sample)
        if target is not None:
            warnings += _target_warnings(sample, sample.target(target, M)[0], M)
    return tuple(f"{selection.dataset}: {warning}" for warning in dict.fromkeys(warnings))


def fingerprint(selection: Selection, data: Path, target: Domain | None = None) -> str:
    """A hash of the content, classes and test pool of the domains that the cell can read."""
    library = Library(selection, data)
    digest = hashlib.sha256(ascii(library.classes).encode())
    for collection in _collections(library, selection, target):
        digest.update(ascii((collection.name, collection.digests)).encode())
        if selection.split == "pool":
            digest.update(collection.in_pool.tobytes())
    return digest.hexdigest()[:16]


def _collections(library: Library, selection: Selection, target: Domain | None) -> list[Collection]:
    """Those that the cell can read at any seed, by name."""
    found = {library.collection(source) for source in selection.sources or selection.draw(0)}
    if target is not None:
        found.add(library.collection(target, "target"))
    return sorted(found, key=lambda collection: collection.name)


def _hardest_draws(selection: Selection, data: Path, target: Domain | None) -> list[Selection]:
    """Where each seed draws other named sources: the smallest, and a draw with the target."""
    if selection.E is None or not selection.sources or selection.domain_seed is not None:
        return [selection]
    library = Library(selection, data)
    if library.dataset.quantity:
        return [selection]

    sizes = {name: _trainable(selection, library.collection(name)) for name in selection.sources}
    smallest = sorted(sizes, key=lambda name: sizes[name].sum())
    draws = [smallest, sorted(smallest, key=lambda name: name != target)]
    return [replace(selection, E=None, sources=tuple(draw[: selection.E])) for draw in draws]


def _trainable(selection: Selection, collection: Collection) -> Indices:
    """How many images of each class a source can draw on."""
    labels = collection.labels
    if selection.split == "pool":
        labels = labels[~collection.in_pool]
    return np.bincount(labels, minlength=len(collection.groups))


def _source_warnings(selection: Selection, sample: Sample) -> list[str]:
    name = "N" if selection.N else "per_domain"
    warnings = []
    for images in sample.train:
        amount = selection.N or selection.images_of(images.domain)
        # Numeric sources all draw on the same images, so one warning serves them all.
        source = f'the source "{images.domain}"' if images.collection.name else "a source"
        counts = images.class_counts
        absent = _trainable(selection, images.collection) == 0
        short = ~absent & (counts < counts.max() - 1)
        if absent.any():
            warnings.append(f"{source} has no training images of {_some(sample.classes, absent)}")
        if amount and short.any():
            warnings.append(
                f"at {name} = {amount}, {source} runs out of {_some(sample.classes, short)}; "
                "the other classes fill up"
            )
    sizes = np.array([len(images) for images in sample.train])
    if selection.N and (short := sizes < sizes.max() - 1).any():
        sources = _some([str(source) for source in sample.sources], short)
        warnings.append(
            f"at N = {selection.N}, all of {sources} is used; the other sources fill up"
        )
    return warnings


def _target_warnings(sample: Sample, test: Images, M: int | None) -> list[str]:
    target = f'the target "{test.domain}"' if test.collection.name else "the target"
    counts = test.class_counts
    warnings = []
    if not counts.all():
        warnings.append(f"{target} has no test images of {_some(sample.classes, counts == 0)}")
    if M is not None and (short := (counts > 0) & (counts < M)).any():
        counted = [f"{name} ({count})" for name, count in zip(sample.classes, counts, strict=True)]
        warnings.append(
            f"M is {M}, but {target} has fewer test images of {_some(counted, short)}; "
            "all of them are used"
        )
    return warnings


def _some(names: Sequence[str], chosen: NDArray[np.bool_]) -> str:
    picked = [name for name, wanted in zip(names, chosen, strict=True) if wanted]
    return ", ".join(picked[:5]) + (f" and {len(picked) - 5} more" if picked[5:] else "")
