"""The laws of a view of the kind `law`, and what they predict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from orchestrator.analysis.groups import dividing
from orchestrator.analysis.stats.intervals import Estimate
from orchestrator.analysis.stats.laws import Law, fit_law
from orchestrator.analysis.stats.samples import Floats
from orchestrator.analysis.stats.scaling import Declined
from orchestrator.analysis.study import Study
from orchestrator.description import View
from orchestrator.grid.columns import column_of

MOST_LAWS = 6
_SAME_AMOUNT = 1.1
"""An axis that changes no amount by this factor gives other laws, and not other points."""
_COST_ERROR = 1e-6
"""How far, in its log, a cost may lie from a product of powers of the amounts.

A budget lies far beyond the runs, where a cost that is only nearly such a product can be anything.
"""


@dataclass(frozen=True)
class Prediction:
    """For one entry of `predict`."""

    asked: Mapping[str, float]
    value: Estimate
    split: Sequence[Estimate] = ()
    """For a budget: the best value of each amount."""
    growth: Sequence[Estimate] = ()
    """For a budget: the power of it by which each of those grows."""


@dataclass(frozen=True)
class LawClaim:
    """One law, or the reason for none."""

    settings: dict[str, str]
    """What its groups share, by column."""
    varied: list[str]
    """The columns in which they differ."""
    groups: list[str]
    x: Floats
    """[groups, amounts]."""
    law: Law | Declined
    predictions: Sequence[Prediction | Declined] = ()


def amounts_of(study: Study, view: View) -> tuple[str, ...]:
    """The view's `over`, or else the first two axes that look like amounts."""
    sizes = (study.axis(column) for column in dividing(study.groups))
    return view.over or tuple(axis.name for axis in sizes if axis.is_size)[:2]


def fit_laws(study: Study, view: View, groups: pl.DataFrame, metric: str) -> list[LawClaim]:
    """One for each setting of the axes that leave the amounts alone, and of the view's `color`."""
    names = list(amounts_of(study, view))
    amounts = [_amount(study, groups, name) for name in names]
    if reason := _unusable(study, names, amounts, metric):
        return [LawClaim({}, [], [], np.empty((0, len(names))), Declined(reason))]
    x = np.stack([each for each in amounts if each is not None], axis=-1)
    named = [column_of(name) for name in view.down if column_of(name) in groups.columns]
    columns = [*named, *dividing(groups, named)]
    apart = [c for c in columns if c in named or _leaves_alone(groups, columns, c, x, names)]
    varied = [column for column in columns if column not in apart]
    indexed = groups.with_row_index("position")
    claims = []
    for part in (indexed.partition_by(apart) if apart else [indexed])[:MOST_LAWS]:
        own, ids = x[part["position"].to_numpy()], part["group"].to_list()
        law = fit_law(own, study.sample(metric, ids), names)
        predictions = []
        if isinstance(law, Law):
            predictions = [_predict(study, part, own, names, law, each) for each in view.predict]
        settings = {column: part[column][0] for column in apart if part[column][0]}
        claims.append(LawClaim(settings, varied, ids, own, law, predictions))
    return claims


def _amount(study: Study, groups: pl.DataFrame, name: str) -> Floats | None:
    """Each group's value of a parameter, or its mean of a metric. None if it is neither."""
    groups = study.with_constants(groups, [name])
    if column_of(name) in groups.columns:
        values = groups[column_of(name)].cast(pl.String).cast(pl.Float64, strict=False)
    elif name in study.metrics:
        values = groups.join(study.summary(name), "group", "left", maintain_order="left")["mean"]
    else:
        return None
    return values.fill_null(np.nan).to_numpy()


def _unusable(
    study: Study, names: list[str], amounts: list[Floats | None], metric: str
) -> str | None:
    if not names:
        return "the view does not name its amounts, as in `over: [n_params, tokens]`"
    for name, values in zip(names, amounts, strict=True):
        if values is None:
            return f'"{name}" in `over` is no axis or metric of the grid'
    if study.better(metric) == "higher":
        return "a law is for a metric that falls, such as a loss or a derived `1 - accuracy`"
    return None


def _leaves_alone(
    groups: pl.DataFrame, columns: list[str], column: str, x: Floats, names: list[str]
) -> bool:
    """Whether groups that differ only in this column have about the same amounts."""
    if column in map(column_of, names):
        return False
    others = [other for other in columns if other != column]
    amounts = pl.DataFrame(x, orient="row").fill_nan(None)
    alike = groups.select(key=pl.struct(others).hash() if others else pl.col("group").is_null())
    ratios = amounts.group_by(alike["key"]).agg(pl.all().max() / pl.all().min()).drop("key")
    return ratios.height < groups.height and not (ratios.to_numpy() > _SAME_AMOUNT).any()


def _predict(
    study: Study,
    groups: pl.DataFrame,
    x: Floats,
    names: list[str],
    law: Law,
    asked: Mapping[str, float],
) -> Prediction | Declined:
    if asked.keys() == set(names):
        return Prediction(asked, law.at(np.array([asked[name] for name in names])))
    cost = _amount(study, groups, next(iter(asked))) if len(asked) == 1 else None
    if cost is None or not asked.keys().isdisjoint(names):
        return Declined(
            f"an entry of `predict` gives each of {', '.join(names)}, or else one metric that is "
            f"their cost, and not {', '.join(asked) or 'nothing'}"
        )
    [(name, budget)] = asked.items()
    known = np.isfinite(x).all(axis=-1) & (cost > 0)
    design = np.column_stack([np.ones(known.sum()), np.log(x[known])])
    solution = np.linalg.lstsq(design, np.log(cost[known]))[0]
    powers, errors = solution[1:], np.abs(design @ solution - np.log(cost[known]))
    if len(errors) <= len(solution) or errors.max() > _COST_ERROR or powers.min() < 0.01:
        return Declined(
            f"{name} is not a product of powers of {' and '.join(names)}, as a cost such as "
            "the derived 6 * n_params * tokens is"
        )
    split, value = law.best_split(powers, budget / np.exp(solution[0]))
    return Prediction(asked, value, split, [law.growth(powers, i) for i in range(len(names))])
