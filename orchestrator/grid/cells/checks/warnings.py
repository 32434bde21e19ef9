"""Warnings about a grid that can run, but hardly does what was meant."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, get_origin, is_typeddict

import polars as pl

from orchestrator.description import PARAM, param_names
from orchestrator.grid.file.spec import Case, Grid, Setting
from orchestrator.grid.file.wandb_sweeps import is_parameter, parameter_message
from orchestrator.grid.mistakes import Mistakes, Place
from orchestrator.grid.values.annotated import DICTS, Argument, is_record, members
from orchestrator.grid.values.ranges import Range
from orchestrator.grid.workload.loading import Workload
from orchestrator.trial import Metric, Rule


def short_ranges(grid: Grid) -> list[str]:
    return [
        f"{setting.place}: {name}: the range ends at {setting.values.last} and never lands on "
        f"{setting.values.stop}; change `to`, or list the values"
        for case in grid.cases
        for name, setting in case.settings.items()
        if isinstance(setting.values, Range) and setting.values.falls_short
    ]


def shadowed_limits(grid: Grid, workload: Workload) -> Iterator[str]:
    """Warns where a case's `timeout` or `resources` may have been meant for the workload."""
    for case in grid.cases:
        for name in case.own_limits:
            if name in workload.parameters.annotations and name not in case.settings:
                yield (
                    f"{case.place}: {name} in a case is the grid key. For the workload's parameter "
                    f"of that name, write params: {{{name}: ...}}"
                )


def without_wandb_spellings(
    case: Case, workload: Workload, mistakes: Mistakes, warnings: list[str]
) -> Case:
    """Refuses W&B's `{values: [1, 2]}` and its like, unless the parameter takes a mapping."""
    settings = dict(case.settings)
    for name, setting in case.settings.items():
        nodes = setting.values if isinstance(setting.values, tuple) else ()
        given: Any = nodes[0].plain() if len(nodes) == 1 else None
        if not is_parameter(given):
            continue
        try:
            kinds = members(workload.parameters.annotation(name))
        except ValueError:
            continue
        if any(leaf.startswith(f"{name}.") for leaf in workload.parameters.leaves) or any(
            is_record(kind) or is_typeddict(kind) or (get_origin(kind) or kind) in DICTS
            for kind in kinds
        ):
            continue
        message = f"{name}: {parameter_message(name, given)}"
        if Any in kinds or Argument in kinds:
            if not setting.bare or setting.flag:
                warnings.append(f"{setting.place}: {message}. As it is, {name} gets that mapping.")
                continue
            message += ". If the mapping is the value, put it in brackets or under params."
        mistakes.add(setting.place, message)
        settings[name] = Setting((), setting.place)
    return replace(case, settings=settings)


def int_float_twins(
    cells: pl.DataFrame, places: Mapping[tuple[str, str | None], Place]
) -> Iterator[str]:
    """Warns of 1 beside 1.0 on an axis without an annotation, where they are two cells."""
    for name in param_names(cells):
        texts = cells[PARAM + name].unique().cast(pl.String).drop_nulls()
        wholes = texts.filter(texts.str.ends_with(".0")).str.strip_suffix(".0")
        twins = wholes.filter(wholes.is_in(texts.implode())).sort()
        if len(twins) and (place := places.get((name, None))):
            yield (
                f"{place}: {name}: {twins[0]} and {twins[0]}.0 are separate cells, since the "
                "workload does not say which type it takes; spell them alike if they mean the same"
            )


def select_warnings(
    select: str | Rule | None, cells: pl.DataFrame, grid: Grid, workload: Workload
) -> Iterator[str]:
    """Warns if the grid's selection rule reads a metric or runs that the grid will not give."""
    rule = workload.contract.rules.get(select) if isinstance(select, str) else select
    if rule is None or rule.metric is None:
        return
    start = f"{grid.places['select']}: select reads {rule.metric}"
    if rule.extra_runs and not grid.leave_one_out:
        yield f"{start} from runs that this grid lacks; add `leave_one_out: true`"
    name = workload.contract.metrics.get(rule.metric, Metric()).needs
    if name is None:
        return
    default = workload.defaults.get(name) or "null"
    counts = cells[PARAM + name].value_counts().rows() if PARAM + name in cells else []
    lacking = sum(
        n for text, n in counts or [(None, len(cells))] if not json.loads(text or default)
    )
    if lacking:
        yield (
            f"{start}, which is logged only with {name}, and {lacking:,} of {len(cells):,} cells "
            f"have none; set {name} in params, or select another rule"
        )
