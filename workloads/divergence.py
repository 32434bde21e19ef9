"""Is a target out of distribution? Measures its distance to the sources, and theirs to each other.

`dataset`, `sources`, `target`, `classes` and `size` are spelt as `classify` spells them, so that a
report can set a distance beside the error on the same domains.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, Literal

import numpy as np

from orchestrator.trial import Metric, ParameterError, Params, Trial, stream_seed, workload
from workloads import datasets, fld, h_divergence
from workloads.datasets import Domain, Images, Sample, Selection, orders
from workloads.h_divergence import Points
from workloads.names import as_number, folded
from workloads.refusals import beyond, refuse
from workloads.streams import stream

FEWEST_POINTS = 10
MOST_POINTS = 100_000
MOST_SOURCES = 16
SIDE = 16
"""Images are averaged down to this many pixels a side."""
FEATURES = 384


def resolve(params: Params, data: Path = Path("data")) -> Params:
    cell = {name: value for name, value in params.items() if value is not None}
    if folded(cell["dataset"]) == "fld":
        cell = _resolve_fld(cell | {"dataset": "fld"})
    else:
        cell = datasets.canonical(_without(cell, "mu", "shift"), data)
        cell.setdefault("size", datasets.find(cell["dataset"]).size)
    if not 1 <= len(cell.get("sources", ())) <= MOST_SOURCES:
        raise ParameterError("sources", f"divergence needs a list of 1 to {MOST_SOURCES} sources")
    refuse(beyond({"points": (FEWEST_POINTS, MOST_POINTS)}, cell))
    return cell


def _resolve_fld(cell: Params) -> Params:
    """Sources at 0 and one more shift also carry `shift`, as the `fld` workload's cells do."""
    refuse(beyond(fld.LIMITS, {"mu": cell.setdefault("mu", fld.MU)}))
    given = cell.get("sources", (0, cell.get("shift", fld.SHIFT)))
    shifts = [given] if isinstance(given, str) else given
    sources = tuple(sorted(_shift("sources", value) for value in shifts))
    resolved = _without(cell, "classes", "size", "shift")
    if len(sources) == 2 and 0 in sources:
        resolved["shift"] = sum(sources)
    if "shift" in cell and cell["shift"] != resolved.get("shift"):
        raise ParameterError("shift", "shift stands for sources: [0, shift]; give only one of them")
    return resolved | {"sources": sources, "target": _shift("target", cell["target"])}


def _shift(parameter: str, value: Any) -> float:
    shift = as_number(str(value))
    if shift is None or not math.isfinite(shift):
        raise ParameterError(parameter, f'a domain of fld is a shift such as 1.2, not "{value}"')
    return shift


def _without(cell: Params, *names: str) -> Params:
    return {name: value for name, value in cell.items() if name not in names}


def check(
    data: Path, dataset: str, sources: Any, target: Domain, classes: Any, size: Any, points: int
) -> list[str]:
    if dataset == "fld":
        return []
    selection = Selection.of(locals())
    warnings = datasets.check(selection, data, target)
    domains = ImageDomains(selection, data, points, seed=0)
    smallest = min([*domains.source_images, domains.target_images(target)], key=len)
    has = f'{dataset}: the domain "{smallest.domain}" has {len(smallest)} images to compare'
    if len(smallest) < FEWEST_POINTS:
        raise ParameterError("dataset", f"{has}, and a distance needs {FEWEST_POINTS}")
    if len(smallest) < points:
        warnings.append(f"{has}, so its distances use that many points and not {points}")
    return warnings


def data_fingerprint(
    data: Path, dataset: str, sources: Any, target: Domain, classes: Any, size: Any
) -> str:
    return "fld" if dataset == "fld" else datasets.fingerprint(Selection.of(locals()), data, target)


@workload(
    name="divergence",
    eval_only=("target",),
    metrics={
        "distance": Metric("lower", reads_target=True),
        "near": Metric("lower", reads_target=True),
        "far": Metric("lower", reads_target=True),
        "epsilon": Metric(),
        "compared": Metric(),
        "verdict": Metric(),
    },
    resolve=resolve,
    check=check,
    data_fingerprint=data_fingerprint,
)
def divergence(
    trial: Trial,
    *,
    dataset: str,
    target: int | float | str,
    sources: list[int | float | str] | Literal["others"] | None = None,
    classes: list[str] | None = None,
    size: int | None = None,
    points: int = 2000,
    shift: float | None = None,
    mu: float | None = None,
    seed: int = 0,
) -> None:
    """Estimates each target's H-divergence from the sources, and says whether it is among them."""
    params = resolve(_without(locals(), "trial"), trial.data)
    domains = (
        FldDomains(params["sources"], params["mu"], points, seed)
        if params["dataset"] == "fld"
        else ImageDomains(Selection.of(params), trial.data, points, seed)
    )
    classifier = h_divergence.threshold if params["dataset"] == "fld" else h_divergence.ridge
    between = partial(h_divergence.distance, classifier=classifier, seed=stream_seed(seed, "folds"))

    samples = domains.sources()
    epsilon = max((between(*pair) for pair in combinations(samples, 2)), default=None)
    trial.log(epsilon=epsilon)
    mixtures = h_divergence.mixtures(len(samples))
    for done, cell in enumerate(trial.cells):
        unseen = domains.target(cell.get("target", params["target"]))
        count = min(map(len, [*samples, unseen]))
        distances = {
            shares: between(h_divergence.mix(samples, shares, count), unseen) for shares in mixtures
        }
        near = min(distances.values())
        # The distance is convex in the shares, so it is largest at a single source. Looking
        # among the other mixtures too would only pick up noise.
        far = max(value for shares, value in distances.items() if 1 in shares)
        trial.log(
            cell=cell,
            distance=distances[mixtures[0]],
            near=near,
            far=far,
            verdict=h_divergence.verdict(near, far, epsilon),
            compared=count,
        )
        trial.progress(done + 1, len(trial.cells))


class FldDomains:
    def __init__(self, shifts: tuple[float, ...], mu: float, points: int, seed: int) -> None:
        self._shifts, self._mu, self._points, self._seed = shifts, mu, points, seed

    def sources(self) -> list[Points]:
        return [self._draw(shift, "source", i) for i, shift in enumerate(self._shifts)]

    def target(self, shift: Domain) -> Points:
        return self._draw(float(shift), "target")

    def _draw(self, shift: float, *purpose: object) -> Points:
        both = fld.draw(stream(self._seed, *purpose), math.ceil(self._points / 2), shift, self._mu)
        return both.reshape(-1, 1)[: self._points]


class ImageDomains:
    """Images as random ReLU features of their pixels. No two samples share a base image."""

    def __init__(self, selection: Selection, data: Path, points: int, seed: int) -> None:
        self._selection, self._data, self._points, self._seed = selection, data, points, seed
        self._sample = Sample(selection, data, seed)
        self.source_images = [self._balanced(images) for images in self._sample.train]

    def target_images(self, target: Domain) -> Images:
        named = datasets.find(self._selection.dataset).quantity is None
        if named and target not in self._sample.sources:
            # All of its images are its own, and its test pool is often only a fifth of them.
            whole = replace(self._selection, sources=(target,), split="domainbed")
            return self._balanced(Sample(whole, self._data, self._seed).train[0])
        return self._balanced(self._sample.target(target)[0])

    def sources(self) -> list[Points]:
        return [self._features(images) for images in self.source_images]

    def target(self, target: Domain) -> Points:
        return self._features(self.target_images(target))

    def _balanced(self, images: Images) -> Images:
        """At most `points` of them, with the classes taking turns."""
        classes = images.collection.labels[images.indices]
        rows = np.lexsort((classes, orders.ranks(classes)))[: self._points]
        return replace(
            images,
            indices=images.indices[rows],
            labels=images.labels[rows],
            values=images.values[rows],
        )

    def _features(self, images: Images) -> Points:
        # Imported here, so that planning and FLD's data do not wait for torch.
        from torch.nn.functional import adaptive_avg_pool2d

        from workloads.datasets.tensors import Loader

        side = min(SIDE, self._sample.size)
        chunks = Loader([images], "cpu").chunks(512)
        pixels = np.concatenate([adaptive_avg_pool2d(x, side).flatten(1) for x, _ in chunks])
        rng = stream(self._seed, "features")
        directions = rng.standard_normal((pixels.shape[1], FEATURES), np.float32)
        features: Points = np.maximum((pixels - 0.5) @ directions, 0)
        return features
