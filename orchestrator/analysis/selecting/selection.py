"""Model selection: a step for each cell, then one candidate for each seed.

A candidate is a draw of a search, or a value of an axis that `select` names under `over`.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from orchestrator.analysis.selecting.chosen_values import at_an_end, chosen_values, listed_columns
from orchestrator.analysis.selecting.leave_one_out import absent_runs, extra_scores, unfinished_runs
from orchestrator.analysis.selecting.rules import LAST, named_rules, parse_rule, rule_name
from orchestrator.analysis.selecting.untested import untested_note, untested_rows
from orchestrator.analysis.stats.samples import Floats
from orchestrator.description import Description, param_names
from orchestrator.errors import InputError
from orchestrator.grid.cells.derived_metrics import logged_sources, refuse_unknown_names
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.results import Results
from orchestrator.trial import UNTESTED, Metric, Rule
from orchestrator.words import counted

_DONE = pl.col("state") == "done"


@dataclass(frozen=True)
class Selection:
    results: Results
    rules: tuple[Rule, ...]
    """One rule, unless the workload's defaults gave different cells different ones."""
    cells: pl.DataFrame
    """The rows of `Results.cells` with the role "cell", and three more columns.

    `row` counts them from 0, `step` is the selected one, and `selected` says that the cell stands
    for its seed. A rule without a metric cannot choose a draw: then each draw is a `group` of its
    own. Elsewhere `draw` does not divide groups.
    """
    values: pl.DataFrame
    """`row`, `name`, `value`, `text`: the metrics of each finished cell at its selected step."""
    seeds: pl.DataFrame
    """A row for each `group` and `seed`.

    `row` is the selected cell, or null. Without one, the seed has `failed`, was `cancelled`, is
    done but `unscored` by the rule, or else is still missing. `partial`: the cell was chosen from
    only some of the draws, or rests on a flawed input from an earlier stage.
    """
    logged: tuple[str, ...]
    """The metrics' names in the workload's own order: what it returned, then what it logged."""
    notes: tuple[str, ...] = ()
    """Sentences on what the rule could not do, for whoever reads the results."""
    warnings: tuple[str, ...] = ()
    """Sentences on the metrics that the selected step lacks, and on choices at a list's end."""

    @property
    def grid(self) -> Description:
        return self.results.grid

    @property
    def name(self) -> str:
        """Such as "source_val" or "max:val_acc"."""
        return " or ".join(rule_name(self.grid, rule) for rule in self.rules)

    def peeks(self, metric: str | None = None) -> bool:
        """Whether the choice read the target, or a metric that the reported one is made of."""
        known = self.grid.workload.metrics
        params = param_names(self.cells)
        reported = logged_sources(self.grid.derived, metric, params) if metric else set()
        return any(
            name in reported or known.get(name, Metric()).reads_target
            for rule in self.rules
            # The target of a leave-one-out run is one of the cell's sources.
            if rule.metric is not None and not rule.extra_runs
            for name in logged_sources(self.grid.derived, rule.metric, params)
        )


def select(results: Results, rule: str | Rule | None = None) -> Selection:
    """Applies a rule: by default the grid's `select`, or else the workload's default for each cell.

    NaN never beats a number, and ties go to the earliest step and the last draw.
    """
    grid = results.grid
    cells = results.cells.filter(pl.col("role") == "cell").with_row_index("row")
    done = cells.select("cell", "row", "state").filter(_DONE).drop("state")
    logged = results.metrics.join(done, on="cell").drop("cell")

    if grid.derived and not done.is_empty():
        numbers = logged.drop_nulls("value")["name"].unique().to_list()
        refuse_unknown_names(grid.derived, param_names(cells), numbers)

    asked = grid.select if rule is None else rule
    if asked is None:
        candidates = [parse_rule(grid, name) for name in grid.workload.default_rules] + [LAST]
        notes = []
    else:
        candidates = [parse_rule(grid, asked)]
        notes = _check(results, candidates[0])

    rules, choices, untested = [], [], 0
    for candidate in candidates:
        choice = _choose_steps(results, done, logged, candidate)
        late = untested_rows(cells, logged, choice, candidate)
        untested += len(late)
        choices.append(choice.filter(~pl.col("row").is_in(late.implode())))
        if not choice.is_empty():
            rules.append(candidate)
            done = done.join(choice, on="row", how="anti")
    rules = rules or candidates[:1]
    chosen = cells.select("row").join(
        pl.concat(choices), on="row", how="left", maintain_order="left"
    )
    values = _values_at(logged, chosen)

    last_step = pl.Series(_highest(logged["row"], logged["step"], cells.height), nan_to_null=True)
    cells = cells.hstack(chosen.drop("row")).with_columns(
        step=pl.col("step").fill_null(last_step.cast(pl.Int64))
    )
    listed = listed_columns(grid, cells)
    first_alike = pl.col("row").first().over("draw", *listed)
    cells = cells.with_columns(candidate=first_alike if listed else pl.col("draw"))
    cells, blind = _divide_by_draw(cells, any(rule.metric for rule in rules))
    seeds = _choose_draws(cells)
    notes += _shortfalls(cells, seeds, blind, untested)
    if results.flawed_inputs:
        flawed = cells.filter(pl.col("cell").is_in(results.flawed_inputs))["row"].implode()
        seeds = seeds.with_columns(pl.col("partial") | pl.col("row").is_in(flawed).fill_null(False))
    cells = cells.with_columns(selected=pl.col("row").is_in(seeds["row"].drop_nulls().implode()))
    warnings = _passed_over(logged, chosen, values)
    if listed and not blind:
        values = pl.concat([values, chosen_values(cells.filter("selected"), listed)])
        warnings += at_an_end(cells, listed)
    cells = cells.drop("score", "scored", "candidate")
    returned = results.metrics.select("name", "step").filter(pl.col("step").is_null())
    names = pl.concat([returned["name"], results.metrics["name"]]).unique(maintain_order=True)
    return Selection(
        results, tuple(rules), cells, values, seeds, tuple(names), tuple(notes), tuple(warnings)
    )


def usable_rules(results: Results) -> list[str]:
    """The names of the rules that these results can serve, the grid's own among them."""
    grid = results.grid
    rules = named_rules(grid)
    if grid.select is not None:
        own = parse_rule(grid, grid.select)
        rules[rule_name(grid, own)] = own
    usable = []
    for name, rule in rules.items():
        try:
            _check(results, rule)
        except InputError:
            continue
        usable.append(name)
    return usable


def has_choice(results: Results) -> bool:
    """False where all rules must agree, because there is one draw and one step to choose from."""
    if results.has_candidates:
        return True
    stepped = results.metrics.select("cell", "step").drop_nulls()
    if stepped["step"].n_unique() <= 1:
        return False
    return bool((stepped.group_by("cell").agg(pl.col("step").n_unique())["step"] > 1).any())


def require_logged(results: Results, metric: str, needed_by: str) -> None:
    """Refuses a metric that no finished cell logged as a number, once any cell is finished."""
    numbers = results.metrics.select("name", "value").drop_nulls("value")["name"]
    if (numbers == metric).any() or not (results.cells["state"] == "done").any():
        return
    names = sorted(numbers.unique())
    if (results.metrics["name"] == metric).any():
        raise InputError(
            f'{needed_by} needs a number, but the metric "{metric}" is text. '
            f"The numbers that {results.grid.name} logged: {', '.join(names) or 'none'}."
        )
    raise InputError(
        f'{needed_by} needs the metric "{metric}", which no cell of {results.grid.name} logged'
        f"{did_you_mean(metric, names)} They logged: {', '.join(names) or 'no numbers'}. "
        "Use one of those, or submit cells that log it (a validation metric needs a holdout)."
    )


def _check(results: Results, rule: Rule) -> list[str]:
    """Refuses a rule that the results cannot serve, and returns notes on one that they can."""
    grid = results.grid
    if rule.extra_runs:
        if absent := absent_runs(results):
            raise InputError(absent)
        if unfinished := unfinished_runs(results):
            # A grid that is still running must be able to report under its own rule.
            if grid.select is not None and parse_rule(grid, grid.select) == rule:
                return [unfinished]
            raise InputError(unfinished)
    if rule.metric is not None:
        require_logged(results, rule.metric, f'the selection rule "{rule_name(grid, rule)}"')
    return []


def _choose_steps(
    results: Results, done: pl.DataFrame, logged: pl.DataFrame, rule: Rule
) -> pl.DataFrame:
    """`row`, `step`, `score` and `scored` for the cells of `done` that the rule can serve.

    A null step means each metric's last value. A higher score is better, and NaN has become null.
    """
    no_step = pl.lit(None, pl.Int64)
    if rule.metric is None:
        return done.select("row", step=no_step, score=pl.lit(None, pl.Float64), scored=False)
    if rule.extra_runs:
        scores = extra_scores(results, rule.metric).join(done, on="cell")
    else:
        scores = logged.filter(pl.col("name") == rule.metric).drop_nulls("value")
        scores = scores.join(done, on="row", how="semi")
    sign = 1 if rule.best == "max" else -1
    scores = scores.select("row", "step", score=sign * pl.col("value").fill_nan(None))
    if rule.last_step:
        lateness = scores["step"].cast(pl.Float64).fill_null(np.inf)
        chosen = scores.filter(_is_highest(scores["row"], lateness))
        return chosen.with_columns(step=no_step, scored=True)
    best = scores.filter(_is_highest(scores["row"], scores["score"]))
    return best.filter(_is_highest(best["row"], -best["step"])).with_columns(
        step=pl.when(pl.col("score").is_not_null()).then("step"), scored=True
    )


def _values_at(logged: pl.DataFrame, chosen: pl.DataFrame) -> pl.DataFrame:
    """`chosen` has the `step` and `scored` of every row, in order."""
    step, rows = pl.col("step"), logged["row"]
    if logged["step"].null_count() < logged.height:
        wanted = chosen["step"].gather(rows)
        # A returned value comes after every logged one, but yields to the selected step's own.
        lateness = pl.when(step == pl.col("wanted")).then(np.inf).when(step.is_null()).then(1e300)
        logged = logged.with_columns(wanted=wanted).with_columns(lateness=lateness.otherwise(step))
        logged = pl.concat(map(_at_wanted_step, logged.partition_by("name") or [logged]))
    served = chosen["scored"].is_not_null().gather(logged["row"])
    return logged.select("row", "name", "value", "text").filter(served)


def _at_wanted_step(metric: pl.DataFrame) -> pl.DataFrame:
    """Each row's value of one metric at its `wanted` step, or without one its last.

    A value without a step holds at every step only if the metric has no curve. Beside a curve, it
    is from the end of training.
    """
    step, wanted = pl.col("step"), pl.col("wanted")
    holds = step.is_null()
    if 0 < metric["step"].null_count() < metric.height:
        holds &= step.count().over("row") == 0
    metric = metric.filter(wanted.is_null() | (step == wanted) | holds)
    return metric.filter(_is_highest(metric["row"], metric["lateness"]))


def _passed_over(logged: pl.DataFrame, chosen: pl.DataFrame, values: pl.DataFrame) -> list[str]:
    """Names the metrics that cells logged, but only at other steps than the selected one."""
    if not (stepped := chosen["step"].is_not_null()).any():
        return []
    lacking = (
        logged.lazy()
        .select("row", "name")
        .filter(pl.col("name") != UNTESTED)
        .unique()
        .join(values.lazy(), on=["row", "name"], how="anti")
        .collect()
    )
    lacking = lacking.filter(stepped.gather(lacking["row"]))
    if lacking.is_empty():
        return []
    names = sorted(lacking["name"].unique())
    more = f" and {len(names) - 5:,} more" * (len(names) > 5)
    return [
        f"{', '.join(names[:5])}{more} {'has' if len(names) == 1 else 'have'} no value at the "
        f"selected step in {counted(lacking['row'].n_unique(), 'cell')}, only at other steps. "
        "`orch export --steps` shows every step, and `--select last` each metric's last value. "
        "A value that is returned, or logged without a step at the end, holds at every step."
    ]


def _highest(rows: pl.Series, values: pl.Series, length: int) -> Floats:
    """The highest value of each row number, and NaN for one without any.

    Row numbers are dense, so this takes a fraction of the time and memory of a `group_by`.
    """
    highest = np.full(length, np.nan)
    np.fmax.at(highest, rows.to_numpy(), values.cast(pl.Float64).to_numpy())
    return highest


def _is_highest(rows: pl.Series, values: pl.Series) -> pl.Series:
    """Where a value is its row's highest. If a row has only nulls, they all are."""
    positions = rows.to_numpy()
    highest = _highest(rows, values, int(positions.max(initial=0)) + 1)[positions]
    return pl.Series(np.isnan(highest) | (highest == values.cast(pl.Float64).to_numpy()))


def _divide_by_draw(cells: pl.DataFrame, by_metric: bool) -> tuple[pl.DataFrame, bool]:
    """Makes each candidate a group where no metric can choose one, and says if it did."""
    if cells["candidate"].drop_nulls().n_unique() < 2:
        return cells, False
    blind = (pl.col("candidate").n_unique().over("group") > 1) & (
        ~pl.col("scored").max().over("group").fill_null(by_metric)
    )
    divided = pl.when(blind).then(pl.format("{}/{}", "group", "candidate")).otherwise("group")
    return cells.with_columns(group=divided), cells.select(blind.any()).item()


def _choose_draws(cells: pl.DataFrame) -> pl.DataFrame:
    usable, state = pl.col("scored").is_not_null(), pl.col("state")
    failed, cancelled, unscored = (pl.col(name) for name in ("failed", "cancelled", "unscored"))
    seeds = cells.select(
        "group",
        "seed",
        "candidate",
        "score",
        row=pl.when(usable).then("row"),
        failed=state == "failed",
        cancelled=state == "cancelled",
        unscored=_DONE & ~usable,
    )
    if cells["candidate"].null_count() == cells.height:
        return seeds.drop("candidate", "score").with_columns(partial=False)
    row = pl.col("row")
    return (
        seeds.sort(row.is_not_null(), "score", "candidate")
        .group_by("group", "seed")
        .agg(
            row.last(), failed.any(), cancelled.any(), unscored.any(), partial=row.null_count() > 0
        )
        .with_columns(
            failed=row.is_null() & failed,
            cancelled=row.is_null() & cancelled & ~failed,
            unscored=row.is_null() & unscored & ~failed & ~cancelled,
            partial=row.is_not_null() & pl.col("partial"),
        )
        .sort("group", "seed")
    )


def _shortfalls(cells: pl.DataFrame, seeds: pl.DataFrame, blind: bool, untested: int) -> list[str]:
    unscored, diverged = cells.select(
        unscored=(_DONE & pl.col("scored").is_null()).sum() - untested,
        diverged=(pl.col("scored") & pl.col("score").is_null()).sum(),
    ).row(0)
    counts = {
        "Finished cells that are left out, since the rule has no score for them": unscored,
        "Cells that are read at their last step, since the rule's score is NaN": diverged,
        "Seeds that were chosen from only some of their draws or values": seeds["partial"].sum(),
    }
    notes = [f"{what}: {count:,}." for what, count in counts.items() if count]
    if untested:
        notes.append(untested_note(untested))
    if blind:
        notes.append(
            "A rule without a metric cannot choose a draw or a value, so each is a group. "
            "To choose, select by a validation metric: --select max:METRIC or min:METRIC."
        )
    return notes
