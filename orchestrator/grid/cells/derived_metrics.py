"""Works out a grid's `derived` metrics from its cells' parameters and logged values."""

from __future__ import annotations

import json
import math
from collections.abc import Collection, Iterator, Sequence

import polars as pl

from orchestrator.description import PARAM, Derived
from orchestrator.errors import InputError
from orchestrator.grid.file.keys.derived import place_of
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.grid.values.formulas import column, parse_formula

RUN = "run"
"""The column that tells one result's values from another's."""
_OWN = ("seed", "seconds")
_METRIC = "metric."
_STEP = pl.col("step")


def metrics_read(derived: Sequence[Derived]) -> list[str]:
    """The names of the logged metrics that may be needed. With `step` among them, all are."""
    return [n.removeprefix(_METRIC) for each in derived for n in parse_formula(each.text).names]


def logged_sources(derived: Sequence[Derived], metric: str, params: Collection[str]) -> set[str]:
    """The metric itself, and all the metrics that it is derived from."""
    sources = {metric}
    for each in reversed(derived):
        if each.name in sources:
            names = set(parse_formula(each.text).names) - {*params, "seed", "step"}
            sources |= {name.removeprefix(_METRIC) for name in names}
    return sources


def derive(derived: Sequence[Derived], runs: pl.DataFrame, logged: pl.DataFrame) -> pl.DataFrame:
    """The derived values, as `RUN`, `step`, `name` and `value`, which `logged` has too.

    `runs` has `RUN`, `seed`, `seconds`, and the parameters as the table of cells does.
    """
    known = logged.select(RUN, "step", pl.col("name").cast(pl.String), "value").drop_nulls("value")
    known = known.filter(~pl.col("name").is_in([each.name for each in derived]))
    count = known.height
    for each in derived:
        try:
            known = pl.concat([known, _values(each, runs, known).select(known.columns)])
        except pl.exceptions.PolarsError as error:
            raise InputError(
                f"{place_of(each)}: derived.{each.name}: {each.text} gives no number "
                f"({str(error).splitlines()[0]}). Is one of its parameters text?"
            ) from None
    return known[count:]


def unknown_names(
    derived: Sequence[Derived], params: Collection[str], metrics: Collection[str]
) -> Iterator[tuple[Derived, str, list[str]]]:
    """Each name that is none of these, with its formula and the names that it could have."""
    known = [*params, *sorted(metrics), *_OWN, "step"]
    for each in derived:
        for name in parse_formula(each.text).names:
            if name not in known and name.removeprefix(_METRIC) not in metrics:
                yield each, name, list(known)
        known.append(each.name)


def refuse_unknown_names(
    derived: Sequence[Derived], params: Collection[str], metrics: Collection[str]
) -> None:
    """`metrics` are those that the finished cells have as numbers."""
    for each, name, known in unknown_names(derived, params, metrics):
        whole = [other for other in known if "/" in other and other in each.text]
        hint = f'; write "{whole[0]}" in double quotes.' if whole else did_you_mean(name, known)
        raise InputError(
            f'{place_of(each)}: derived.{each.name}: "{name}" is no parameter, and no '
            f"finished cell logged it as a number{hint} Correcting it reruns nothing."
        )


def _values(derived: Derived, runs: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """A value at each step where its inputs were logged together, and one from final values."""
    formula = parse_formula(derived.text)
    inputs = {column(index): name for index, name in enumerate(formula.names)}
    metrics = {
        alias: known.filter(pl.col("name") == name.removeprefix(_METRIC)).drop("name")
        for alias, name in inputs.items()
        if PARAM + name not in runs.columns and name != "step"
    }
    constants = [_constant(runs, name).alias(alias) for alias, name in inputs.items()]
    stepless = runs.select(RUN, step=pl.lit(None, pl.Int64))
    parts = [known] if "step" in formula.names else metrics.values()
    moments = pl.concat([stepless, *(part.select(RUN, "step") for part in parts)])
    table = moments.unique(maintain_order=True).join(
        runs.select(RUN, *constants), on=RUN, maintain_order="left"
    )
    for alias, part in metrics.items():
        # As in selection, a value without a step holds at every step unless there is a curve.
        holding = part.filter(_STEP.count().over(RUN) == 0).select(RUN, holding="value")
        table = (
            table.join(part, on=[RUN, "step"], how="left", nulls_equal=True, maintain_order="left")
            .join(holding, on=RUN, how="left", maintain_order="left")
            .with_columns(pl.coalesce("value", "holding", alias).alias(alias))
            .drop("value", "holding")
        )
    steps = (_STEP.cast(pl.Float64).alias(a) for a, name in inputs.items() if name == "step")
    # In SQL, NaN is above every number, so `acc > 0.8` would count a diverged run as solved.
    diverged = pl.any_horizontal(False, *(pl.col(alias).is_nan() for alias in metrics))
    value = pl.when(diverged).then(math.nan).otherwise(formula.expression.cast(pl.Float64))
    table = table.with_columns(steps).with_columns(name=pl.lit(derived.name), value=value)
    # `coalesce(loss, 0)` has a value without a step too, which would count as the last.
    has_final = pl.all_horizontal(True, *(pl.col(alias).is_not_null() for alias in metrics))
    has_curve = _STEP.count().over(RUN) > 0
    return table.filter(_STEP.is_not_null() | has_final | ~has_curve).drop_nulls("value")


def _constant(runs: pl.DataFrame, name: str) -> pl.Expr:
    """What the name means apart from a logged metric: numbers if all values are, else text."""
    if PARAM + name not in runs.columns:
        return (pl.col(name) if name in _OWN else pl.lit(None)).cast(pl.Float64)
    texts = runs[PARAM + name].cast(pl.String).drop_nulls().unique().to_list()
    values = list(map(json.loads, texts))
    given = [value for value in values if value is not None]
    dtype: type[pl.DataType] = pl.String
    if given and all(isinstance(value, bool) for value in given):
        dtype = pl.Boolean
    elif all(isinstance(value, int | float) for value in given):
        dtype, values = pl.Float64, [None if value is None else float(value) for value in values]
    else:
        values = [v if isinstance(v, str | None) else t for v, t in zip(values, texts, strict=True)]
    encoded = pl.nth(runs.columns.index(PARAM + name)).cast(pl.String)
    return encoded.replace_strict(texts, pl.Series(values, dtype=dtype), default=None)
