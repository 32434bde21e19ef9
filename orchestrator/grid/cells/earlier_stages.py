"""Crosses a grid with the cells of the earlier stages that it needs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from orchestrator.dependencies.inputs import id_entry
from orchestrator.description import PARAM, AdaptiveSeeds, Description, GridCells, Need, param_names
from orchestrator.errors import InputError
from orchestrator.grid.cells.filters import filter_cells
from orchestrator.grid.cells.ids import is_within
from orchestrator.grid.cells.input_keys import OWN_KEY
from orchestrator.grid.cells.resolution import Resolver
from orchestrator.grid.file.keys.command_template import placeholders
from orchestrator.grid.file.spec import Grid, NeededGrid
from orchestrator.grid.mistakes import Mistakes, listed, unknown
from orchestrator.grid.workload.loading import Workload


@dataclass(frozen=True)
class _Source:
    """What one entry of `needs` offers."""

    need: NeededGrid
    grid: Description
    rows: pl.DataFrame
    """One for each group and seed, with the parameters that all of a group's cells share."""
    seeds: list[int]


class EarlierStages:
    """Raises `InputError` for what makes the crossing impossible."""

    def __init__(self, grid: Grid, workload: Workload, earlier: Mapping[str, GridCells]) -> None:
        mistakes = Mistakes(grid.mistakes)
        self._grid = grid
        self._sources = [_source(need, earlier[need.name], mistakes) for need in grid.needs]
        self.seeds = self._seeds(mistakes) if grid.needs else grid.seeds
        self._names = _column_names(grid, workload, self._sources)
        if grid.needs:
            _check_grid(grid, workload, mistakes)
            for need in grid.needs:
                _check_placeholders(grid, need, earlier[need.name], mistakes)
        if len(mistakes.found) > len(grid.mistakes):
            raise mistakes.error()

    @property
    def inherited(self) -> tuple[str, ...]:
        """The names that the earlier stages' parameters have here."""
        return tuple(self._names.values())

    @property
    def axes(self) -> list[str]:
        pairs = [(s.need.name, axis) for s in self._sources for axis in s.grid.axes]
        return [self._names[pair] for pair in pairs if pair in self._names]

    @property
    def needs(self) -> tuple[Need, ...]:
        return tuple(
            Need(s.need.name, s.grid.name, s.grid.sets, s.grid.wheres) for s in self._sources
        )

    @property
    def adaptive(self) -> AdaptiveSeeds | None:
        """The rule that chose the seeds which the grid takes over. A race is the stricter one."""
        taken = [] if "seeds" in self._grid.places else self._sources
        rules = [s.grid.seed_rule for s in taken if s.grid.seed_rule and len(s.seeds) > 1]
        return max(rules, key=lambda rule: (rule.until is not None, rule.max), default=None)

    @property
    def settings(self) -> int:
        """By how much the crossing multiplies the grid's own cells."""
        count = 1
        for source in self._sources:
            count *= source.rows["group"].n_unique()
        return count

    def cross(self, cells: pl.DataFrame, resolver: Resolver) -> pl.DataFrame:
        """`cells` are the grid's own at `seeds`. They get new ids and the inputs' columns."""
        if not self._sources:
            return cells
        table = pl.DataFrame({"seed": self.seeds}, {"seed": pl.Int64})
        for source in self._sources:
            rows = self._columns_of(source)
            if len(source.seeds) == 1:
                table = table.join(rows.drop("seed"), how="cross", maintain_order="left_right")
            else:
                table = table.join(rows, on="seed", maintain_order="left_right")
        names = [source.need.name for source in self._sources]
        members = pl.concat_str([f"_needs.{name}" for name in names], separator=",")
        table = table.with_columns(needs=pl.format("{}{}{}", pl.lit("{"), members, pl.lit("}")))
        if "cases" not in self._grid.places:
            cells = cells.drop("case")
            table = table.with_columns(case=pl.coalesce(f"_case.{name}" for name in names))
        crossed = table.cast({"needs": pl.Categorical}).join(
            cells, on="seed", maintain_order="left_right"
        )

        entries = [PARAM + id_entry(name) for name in names]
        # The own group already leaves out what the grid selects among.
        own_group = pl.format('"{}"', "group").alias(PARAM + id_entry(""))
        group = resolver.identity.ids(crossed.select(own_group, *entries), ["_"], seeded=False)
        inherited = crossed.select(PARAM + name for name in self.inherited)
        identified = resolver.identified(crossed.drop(inherited.columns).with_columns(group=group))
        return identified.drop(entries).with_columns(inherited.get_columns())

    def _columns_of(self, source: _Source) -> pl.DataFrame:
        name = source.need.name
        # What lies behind the input is listed too, so that analysis can tell what seeds share.
        behind = pl.col("needs").cast(pl.String).str.strip_chars("{}")
        behind = behind.str.replace_all(r'"([^"]*)":', f'"{name}.${{1}}":')
        own = pl.format(f'"{name}":"{{}}"', OWN_KEY)
        return source.rows.select(
            "seed",
            pl.concat_str(own, behind, separator=",", ignore_nulls=True).alias(f"_needs.{name}"),
            pl.col("case").alias(f"_case.{name}"),
            pl.format('"{}"', "group").cast(pl.Categorical).alias(PARAM + id_entry(name)),
            *(
                pl.col(PARAM + theirs).alias(PARAM + self._names[name, theirs])
                for theirs in param_names(source.rows)
            ),
        )

    def _seeds(self, mistakes: Mistakes) -> range | tuple[int, ...]:
        """An earlier stage with one seed serves every seed. Otherwise equal seeds go together."""
        several = [source for source in self._sources if len(source.seeds) > 1]
        if "seeds" in self._grid.places:
            for source in several:
                lacking = sorted(set(self._grid.seeds) - set(source.seeds))
                if lacking:
                    mistakes.add(
                        self._grid.places["seeds"],
                        f"seeds: {source.need.grid} has no seed {listed(lacking)} to go on from. "
                        "Leave `seeds` out to take its seeds, or use only one of them, as in "
                        f"{{grid: {source.need.grid}, where: {{seed: {source.seeds[0]}}}}}",
                    )
            return self._grid.seeds
        if not several:
            return tuple(self._sources[0].seeds)
        shared = set.intersection(*(set(source.seeds) for source in several))
        if not shared:
            mistakes.add(self._grid.places["needs"], "needs: these grids have no seed in common")
        return tuple(sorted(shared))


def _source(need: NeededGrid, earlier: GridCells, mistakes: Mistakes) -> _Source:
    grid, cells = earlier.grid, earlier.cells.filter(pl.col("role") == "cell")
    rows, chosen = cells, []
    if grid.searched:
        rows = cells.unique(["group", "seed"], keep="first", maintain_order=True)
        # That covers what the workload derives from them, too.
        chosen = [
            name
            for name in param_names(cells)
            if is_within(name, grid.searched)
            or cells.select("group", PARAM + name).n_unique() > cells["group"].n_unique()
        ]
    if rows.height < cells.height and grid.select is None and not grid.workload.default_rules:
        mistakes.add(
            need.place,
            f"needs.{need.name}: {need.grid} has draws, and does not say which goes on. Give it a "
            "rule such as `select: {min: val_loss}`",
        )
    rows = rows.drop(PARAM + name for name in chosen)
    for name in (where.partition("=")[0] for where in need.wheres):
        if name in (*chosen, "draw"):
            message = f"{need.grid} selects {name} for each seed, so it cannot be fixed here"
            raise InputError(f"{need.place}: needs.{need.name}.where: {message}")
    try:
        rows = filter_cells(rows, need.wheres)
    except InputError as error:
        why = str(error).partition(": ")[2]
        raise InputError(f"{need.place}: needs.{need.name}.where: in {need.grid}, {why}") from None
    return _Source(need, grid, rows, rows["seed"].unique().sort().to_list())


def _column_names(
    grid: Grid, workload: Workload, sources: list[_Source]
) -> dict[tuple[str, str], str]:
    """For each input's name and parameter: `width`, or `base.width` where that name is taken."""
    given = (name for case in grid.cases for name in (*case.settings, *case.spaces))
    own = {*workload.parameters.leaves, *given, *(each.name for each in grid.derived)}
    offered = Counter(name for source in sources for name in param_names(source.rows))
    inputs = [source.need.name for source in sources]

    def is_taken(name: str) -> bool:
        overlaps = any(is_within(name, [other]) or is_within(other, [name]) for other in own)
        return overlaps or offered[name] > 1 or is_within(name, inputs)

    return {
        (source.need.name, name): f"{source.need.name}.{name}" if is_taken(name) else name
        for source in sources
        for name in param_names(source.rows)
    }


def _check_grid(grid: Grid, workload: Workload, mistakes: Mistakes) -> None:
    place = grid.places["needs"]
    if grid.adaptive is not None:
        message = "a grid with `needs` cannot add seeds by itself. Make its first stage's adaptive"
        mistakes.add(grid.places["seeds"], f"seeds: {message}")
    if grid.leave_one_out:
        mistakes.add(grid.places["leave_one_out"], "leave_one_out cannot go with `needs`")
    if workload.contract.prerequisites is not None:
        mistakes.add(place, f"needs: {workload.name} has prerequisites, so it takes no other input")
    names = [need.name for need in grid.needs]
    for case in grid.cases:
        for name in (*case.settings, *case.spaces):
            if is_within(name, names):
                mistakes.add(
                    case.settings[name].place if name in case.settings else case.place,
                    f"{name} comes from an earlier stage, so it cannot be set here. To keep some "
                    "of its values, use `where` in `needs`, or --where",
                )


def _check_placeholders(
    grid: Grid, need: NeededGrid, earlier: GridCells, mistakes: Mistakes
) -> None:
    known = [f"{need.name}.{name}" for name in ("dir", "seed", *param_names(earlier.cells))]
    texts = [*(grid.command or ()), *(s.where for s in grid.execution.metrics if s.is_files)]
    for name in placeholders(texts):
        is_metric = name.startswith(f"{need.name}.metrics.")
        if is_within(name, [need.name]) and name not in known and not is_metric:
            mistakes.add(grid.place, f"command: {unknown('placeholder', name, known)}")
