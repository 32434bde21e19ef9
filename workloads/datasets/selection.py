"""The parameters that choose images, and their canonical form."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import Any

from orchestrator.trial import ParameterError, Params
from workloads.datasets.dataset import Domain
from workloads.datasets.registry import find
from workloads.datasets.storage.listing import plain
from workloads.names import as_number, folded, unknown
from workloads.refusals import beyond, refuse
from workloads.streams import stream

LIMITS = {"E": (1, 10_000), "N": (1, math.inf), "size": (1, 2048)}
OTHERS = "others"

PerDomain = int | Mapping[str, int]
"""One count for all sources, or a count for each, where `others` stands for the unnamed ones."""


@dataclass(frozen=True)
class Selection:
    """All that decides the training images, but for the seed. Values are in canonical form."""

    dataset: str
    sources: tuple[Domain, ...] | None = None
    E: int | None = None
    N: int | None = None
    per_domain: int | tuple[tuple[str, int], ...] | None = None
    holdout: float = 0.0
    split: str = "pool"
    classes: tuple[str, ...] | None = None
    size: int | None = None
    domain_seed: int | None = None
    leave_out: int | None = None
    """The position, among the drawn sources, of one that does not train."""

    @classmethod
    def of(cls, params: Mapping[str, Any]) -> Selection:
        """From canonical parameters. Those that are absent or None take the defaults above."""
        return cls(**{k: _frozen(params[k]) for k in _FIELDS if params.get(k) is not None})

    def __post_init__(self) -> None:
        refuse(out_of_range(vars(self)))
        self._check_sources()

    def _check_sources(self) -> None:
        if self.sources is None:
            if find(self.dataset).span is None:
                example = "a list" if find(self.dataset).quantity else 'a list, or "others"'
                raise ParameterError("sources", f"{self.dataset} needs sources: {example}")
            if self.E is None:
                raise ParameterError("sources", "give sources, or E to draw that many at random")
        elif self.E is not None and len(self.sources) < self.E:
            raise ParameterError("E", f"cannot draw {self.E} of {len(self.sources)} sources")
        if self.leave_out is not None:
            if self.count < 1:
                raise ParameterError("leave_out", "leaving a source out needs at least two")
            if not 0 <= self.leave_out <= self.count:
                raise ParameterError("leave_out", f"leave_out must be from 0 to {self.count}")

    @property
    def count(self) -> int:
        """How many sources train."""
        return (self.E or len(self.sources or ())) - (self.leave_out is not None)

    def images_of(self, source: Domain) -> int | None:
        """How many images `per_domain` asks of a source, before the holdout."""
        if not isinstance(self.per_domain, tuple):
            return self.per_domain
        counts = dict(self.per_domain)
        return counts.get(str(source), counts.get(OTHERS))

    def draw(self, seed: int) -> tuple[Domain, ...]:
        """The sources, with the one left out. Those at E are the first of those at a larger E."""
        if self.E is None:
            return self.sources or ()
        rng = stream(seed if self.domain_seed is None else self.domain_seed, "domains")
        if self.sources:
            return tuple(self.sources[i] for i in rng.permutation(len(self.sources))[: self.E])
        span = find(self.dataset).span
        assert span is not None
        return tuple(rng.uniform(*span, self.E).tolist())


_FIELDS = tuple(field.name for field in fields(Selection))


def out_of_range(params: Mapping[str, Any]) -> Iterator[ParameterError]:
    """The mistakes in a selection that hold for any dataset."""
    yield from beyond(LIMITS, params)
    if isinstance(params.get("per_domain"), int):
        yield from beyond({"per_domain": (1, math.inf)}, params)
    if params.get("N") is not None and params.get("per_domain") is not None:
        yield ParameterError("N", "give N (images in total) or per_domain, not both")
    if not 0 <= (holdout := params.get("holdout", 0)) < 1:
        yield ParameterError("holdout", f"holdout must be in [0, 1), not {holdout}")
    if (split := params.get("split", "pool")) not in ("pool", "domainbed"):
        yield unknown("split", "split", split, ("pool", "domainbed"))


def canonical(params: Mapping[str, Any], data: Path = Path("data")) -> Params:
    """A copy of `params` with one spelling of `dataset`, `classes` and every domain.

    The lists come back as sorted tuples, and `domain_seed` is dropped where nothing is drawn.
    Only `sources: others` on a folder reads `data`.
    """
    dataset, target = folded(params["dataset"]), params.get("target")
    result: Params = dict(params, dataset=dataset)
    find(dataset)
    if target is not None:
        target = result["target"] = canonical_domain(dataset, _frozen(target), "target")
    sources = _frozen(params.get("sources"))
    all_but_target = sources in (OTHERS, (OTHERS,))
    if all_but_target:
        result["sources"] = _others(dataset, target, data)
    elif sources is not None:
        result["sources"] = _sources(dataset, sources)
    if isinstance(params.get("per_domain"), Mapping):
        counts = _counts_by_domain(dataset, params["per_domain"])
        if all_but_target:
            # One mapping can then serve every target.
            counts.pop(str(target), None)
        elif sources is None and OTHERS not in counts:
            result["sources"] = _sources(dataset, tuple(counts))
        result["per_domain"] = counts
        _check_counts(counts, result.get("sources"), params.get("E"))
    if params.get("classes") is not None:
        result["classes"] = _classes(_frozen(params["classes"]))
    if params.get("E") is None:
        result.pop("domain_seed", None)
    return result


@lru_cache(maxsize=65536, typed=True)
def canonical_domain(name: str, value: Any, parameter: str) -> Domain:
    dataset = find(name)
    if isinstance(value, tuple):
        raise ParameterError(parameter, f"{parameter} takes single domains, not {list(value)}")
    if dataset.quantity is None:
        text = plain(str(_whole(value)))
        if not dataset.domains or text in dataset.domains:
            return text
        alike = [domain for domain in dataset.domains if domain.casefold() == text.casefold()]
        if len(alike) != 1:
            raise unknown(parameter, f"{name} domain", text, dataset.domains)
        return alike[0]
    if isinstance(value, str) and (amount := as_number(value)) is not None:
        value = amount
    low, high = dataset.limits
    if isinstance(value, str | bool) or not (math.isfinite(value) and low <= value <= high):
        raise ParameterError(parameter, f'a domain of {name} is {dataset.quantity}, not "{value}"')
    return _whole(float(value))


@lru_cache(maxsize=65536)
def _sources(dataset: str, given: Any) -> tuple[Domain, ...]:
    values = given if isinstance(given, tuple) else (given,)
    sources = [canonical_domain(dataset, value, "sources") for value in values]
    if not sources:
        raise ParameterError("sources", "sources is empty")
    if len(set(sources)) < len(sources):
        raise ParameterError("sources", f"sources names a domain twice: {sources}")
    return tuple(sorted(sources))


def _counts_by_domain(dataset: str, given: Mapping[Any, int]) -> dict[str, int]:
    if not given:
        raise ParameterError("per_domain", "per_domain is empty; give a count for each source")
    counts: dict[str, int] = {}
    for key, count in given.items():
        domain = OTHERS if key == OTHERS else str(canonical_domain(dataset, key, "per_domain"))
        if domain in counts:
            raise ParameterError("per_domain", f'per_domain names "{domain}" twice')
        if count < 0:
            raise ParameterError(
                "per_domain", f'per_domain asks for {count} images of "{domain}"; give 0 or more'
            )
        counts[domain] = count
    return dict(sorted(counts.items()))


def _check_counts(
    counts: Mapping[str, int], sources: tuple[Domain, ...] | None, E: int | None
) -> None:
    if E is not None:
        raise ParameterError(
            "per_domain", "E draws the sources anew for each seed, so per_domain must be one number"
        )
    if sources is None:
        raise ParameterError("per_domain", f'per_domain has "{OTHERS}", so give sources as well')
    names = [str(source) for source in sources]
    for domain in counts:
        if domain not in (*names, OTHERS):
            raise ParameterError(
                "per_domain",
                f'per_domain names "{domain}", which is not among the sources {", ".join(names)}',
            )
    for name in names:
        if name not in counts and OTHERS not in counts:
            raise ParameterError(
                "per_domain",
                f'per_domain has no count for the source "{name}"; add one, or one for "{OTHERS}"',
            )
    if not any(counts.get(name, counts.get(OTHERS)) for name in names):
        raise ParameterError("per_domain", "per_domain gives no source any images")


def _others(name: str, target: Domain | None, data: Path) -> tuple[Domain, ...]:
    dataset = find(name)
    if dataset.quantity is not None:
        raise ParameterError(
            "sources", f'"others" needs named domains, and one of {name} is {dataset.quantity}'
        )
    # A folder is listed once a second, not once for each of a million cells.
    names = dataset.domains or _listed_domains(name, data, int(time.monotonic()))
    if target is not None and target not in names:
        raise unknown("target", f"{name} domain", str(target), names)
    others = tuple(sorted(domain for domain in names if domain != target))
    if not others:
        raise ParameterError("sources", f'{name} has no domain other than "{target}"')
    return others


@lru_cache(maxsize=64)
def _listed_domains(name: str, data: Path, second: int) -> tuple[str, ...]:
    return tuple(find(name).domain_names(data))


@lru_cache(maxsize=4096)
def _classes(given: Any) -> tuple[str, ...]:
    names = {plain(str(_whole(name))) for name in (given if isinstance(given, tuple) else (given,))}
    if len(names) < 2:
        raise ParameterError("classes", "classes must name at least two")
    return tuple(sorted(names))


def _whole(value: Domain) -> Domain:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return tuple(value.items())
    return tuple(value) if isinstance(value, list) else value
