"""What a figure is drawn from: one view, under one rule, for one metric and one slice."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.stats.intervals import Estimate
from orchestrator.analysis.stats.samples import Sample
from orchestrator.analysis.study import Study
from orchestrator.analysis.summaries import to_sample
from orchestrator.analysis.viewed import seen_by
from orchestrator.description import View
from orchestrator.grid.columns import column_of
from orchestrator.report.axes import COLOURS, SYMBOLS, colour_of, symbol_of
from orchestrator.report.group_means import MARK, Summary, summaries_of, tested_on
from orchestrator.report.layout import Layout, Places, Slice, lay_out
from orchestrator.report.sheet import Sheet
from orchestrator.report.wording import basis, joined, listed
from orchestrator.view_kinds import KEYS_BY_KIND


@dataclass(frozen=True)
class Group:
    id: str
    note: str | None
    values: dict[str, str | None]

    def on(self, axis: Axis | None) -> str | None:
        return self.values[axis.column] if axis else None


@dataclass(frozen=True)
class Series:
    """The groups of one colour or row in one panel, in the order of x."""

    label: str
    subject: str
    """Tells it from every other series of the view."""
    colour: str
    symbol: str
    groups: list[Group]
    note: str = ""
    """Its groups' note, if that holds in this panel only and so cannot be part of the label."""

    @classmethod
    def nth(cls, rank: int, label: str = "") -> Series:
        """Only a look, for what is no value of an axis."""
        return cls(label, "", COLOURS[rank % len(COLOURS)], SYMBOLS[rank % len(SYMBOLS)], [])


@dataclass(frozen=True)
class Panel:
    title: str
    subject: str
    series: list[Series]
    groups: list[Group]


@dataclass(frozen=True)
class Scene:
    study: Study
    view: View
    layout: Layout
    slice: Slice
    metric: str

    @cached_property
    def groups(self) -> list[Group]:
        """In the order of panels, series and x."""
        rows = self.slice.groups.iter_rows(named=True)
        groups = [Group(row.pop("group"), row.pop("note"), row) for row in rows]
        return sorted(groups, key=lambda group: [a.ranks[group.on(a)] for a in self.shown])

    @cached_property
    def shown(self) -> list[Axis]:
        layout = self.layout
        axes = (*layout.facets, layout.series, *layout.partial, *layout.along, layout.x)
        return [axis for axis in axes if axis]

    @cached_property
    def fixed(self) -> str:
        """What the view's `where` and the selectors hold fixed."""
        fixed = dict(self.slice.fixed)
        groups = self.slice.groups
        for column in map(column_of, self.view.where):
            if column in groups.columns and groups[column].n_unique() == 1:
                fixed[column] = groups[column][0]
        return joined(self.study.axis(c).setting(v) for c, v in fixed.items() if v is not None)

    @cached_property
    def subject(self) -> str:
        over = listed([self.study.labels.axis(column) for column in self.study.averaged_over])
        return joined([self.fixed, over and f"averaged over {over}"])

    @cached_property
    def scale(self) -> int:
        """What the metric's values have been multiplied by."""
        return 100 if self.study.in_percent(self.metric) else 1

    @property
    def is_own(self) -> bool:
        """Whether it shows the view's own metric, which alone its title, goal and scale are for."""
        return self.metric == self.view.y

    @property
    def metric_label(self) -> str:
        """The metric's name in a sentence."""
        return self.study.labels.metric(self.metric)

    @cached_property
    def label(self) -> str:
        """The metric's name on an axis or in a title."""
        return self.study.label_with_unit(self.metric)

    @cached_property
    def panels(self) -> list[Panel]:
        panels = []
        for groups in _split(self.groups, self.layout.facets):
            title = joined(axis.setting(groups[0].on(axis)) for axis in self.layout.facets)
            subject = joined([self.subject, title])
            by = [self.layout.series, *self.layout.partial] if self.layout.series else []
            series = [self._series(part, subject) for part in _split(groups, by)]
            if not by and title:
                title += noted(groups)
            panels.append(Panel(title, subject, series, groups))
        return panels

    def _series(self, groups: list[Group], within: str) -> Series:
        axis, note = self.layout.series, noted(groups)
        if axis is None:
            return Series("", (within + note).strip(), COLOURS[0], SYMBOLS[0], groups)
        value = groups[0].on(axis)
        subject = joined([within, axis.setting(value)]) + note
        common = noted([group for group in self.groups if group.on(axis) == value])
        local = "" if common or not note else groups[0].note or ""
        label = axis.text(value) + common
        return Series(label, subject, colour_of(axis, value), symbol_of(axis, value), groups, local)

    def values_on(self, axis: Axis | None) -> list[str | None]:
        present = {group.on(axis) for group in self.groups}
        return sorted(present, key=axis.ranks.__getitem__) if axis else [None]

    def labels_on(self, axis: Axis | None) -> list[str]:
        """For `values_on`, each with the note that all its groups have."""
        if axis is None:
            return [""]
        parts = sorted(_split(self.groups, [axis]), key=lambda part: axis.ranks[part[0].on(axis)])
        return [axis.text(part[0].on(axis)) + noted(part) for part in parts]

    def place(self, group: Group) -> str:
        """Tells a group from the others of its panel."""
        axes = self.shown[len(self.layout.facets) :]
        return (joined(axis.setting(group.on(axis)) for axis in axes) + noted([group])).strip()

    def setting(self, group: Group) -> str:
        """Tells a group from all others of the view."""
        return self._settings[group.id]

    @cached_property
    def _settings(self) -> dict[str, str]:
        return {g.id: joined([p.subject, self.place(g)]) for p in self.panels for g in p.groups}

    def own(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The rows of a frame that are about this scene's groups."""
        return frame.filter(pl.col("group").is_in(self.slice.groups["group"].implode()))

    @cached_property
    def samples(self) -> pl.DataFrame:
        return self.own(self.study.samples(self.metric))

    @cached_property
    def _seeds(self) -> tuple[dict[str | None, int], Sample]:
        ids = [None, *(group.id for group in self.groups)]
        rows = {group: row for row, group in enumerate(ids)}
        return rows, to_sample(self.study.results.grid, self.samples, ids)

    def sample(self, groups: Sequence[Group | None]) -> Sample:
        """All the samples of a scene have the same seeds. None gives a row without any."""
        rows, whole = self._seeds
        return whole[[rows[group.id if group else None] for group in groups]]

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        return summaries_of(self.study, self.metric, self.slice.groups["group"].to_list())

    def basis(self, groups: Sequence[Group], *estimates: Estimate) -> str:
        """Such as "n = 5, 359 test examples": what these groups, or their estimates, rest on."""
        summaries = [self.summaries[group.id] for group in groups]
        caveats = [summary.caveat for summary in summaries if summary.caveat]
        text = basis(estimates or summaries, any(summary.one_prerequisite for summary in summaries))
        text = joined([text, tested_on(summaries)])
        if all(set(summary.flaws) == {"copied"} for summary in summaries):
            return f"{text}, the same in every seed"
        if len(caveats) > 1:
            return f"{text}; {MARK} {len(caveats)} groups are marked"
        return f"{text}; {MARK} {caveats[0]}" if caveats else text


@dataclass(frozen=True)
class Kind:
    """A kind of view. `views.KINDS` lists them."""

    name: str
    draw: Callable[[Scene], Sheet]
    title: Callable[[Scene], str]
    places: Places
    metrics: Callable[[Study], list[str]] = lambda study: study.metrics
    """What its metric control offers."""
    groups: Callable[[Study, View], pl.DataFrame] = lambda study, view: study.matching(view.where)
    reads_selection: bool = True
    """False if it shows the same whichever step a rule selects."""
    label: str = "Figure"

    @property
    def keys(self) -> set[str]:
        return KEYS_BY_KIND[self.name]

    @property
    def of_means(self) -> bool:
        """False if it reads the cells themselves."""
        return "average_over" in self.keys

    def scenes(
        self, study: Study, view: View, metric: str, start: Mapping[str, str] = {}
    ) -> list[Scene]:
        """One for each state of the view's selectors."""
        study = seen_by(study, view)
        layout = study.once(
            ("layout", self.name, self.places, repr(view), *start.items()),
            lambda: lay_out(study, view, self.groups(study, view), self.places, start),
        )
        return [Scene(study, view, layout, piece, metric) for piece in layout.slices]

    def context(self, scene: Scene) -> str:
        """What a figure holds fixed, which its saved file must say too."""
        study = scene.study
        chooses = self.reads_selection or study.results.has_candidates
        parts = [scene.subject]
        if included := [name for name in scene.view.include if name in study.results.beside]:
            parts.append(f"with the results of {listed(included)}")
        if chooses and any(rule.metric for rule in study.selection.rules):
            parts.append(f"selected by {study.rule_label(scene.metric)}")
        return joined(parts)


def noted(groups: Sequence[Group]) -> str:
    """Such as " (in-distribution)", if that is the note of all these groups."""
    notes = {group.note for group in groups}
    return f" ({groups[0].note})" if len(notes) == 1 and groups[0].note else ""


def _split(groups: Sequence[Group], axes: Sequence[Axis]) -> list[list[Group]]:
    parts: dict[tuple[str | None, ...], list[Group]] = {}
    for group in groups:
        parts.setdefault(tuple(group.on(axis) for axis in axes), []).append(group)
    return list(parts.values())
