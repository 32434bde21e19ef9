"""What went wrong: runs that diverged, exploded, failed, were cancelled or were stopped early."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import islice

import polars as pl

from orchestrator.analysis.failures import onsets, troubled_cells
from orchestrator.analysis.groups import dividing
from orchestrator.analysis.labels import spelled
from orchestrator.analysis.study import Study
from orchestrator.report.scene import Group, Panel, Scene
from orchestrator.report.sheet import Finding, Table
from orchestrator.report.wording import about, joined, listed, number
from orchestrator.words import counted

MOST_SETTINGS = 200
_LONGEST_CAUSE = 80


def losses(scene: Scene, groups: Sequence[Group], in_training: bool = False) -> str:
    """Such as "NaN in 5 of 5 seeds from step 450". Empty if these groups lost nothing.

    A run that diverged after its selected step counts only `in_training`.
    """
    summaries = [scene.summaries[group.id] for group in groups]
    diverged = onsets(scene.study, scene.metric)
    began = [onset for group in groups for onset in diverged.get(group.id, ())]
    counts = [
        (
            len(diverged.get(group.id, ())) if in_training else summary.flaws.get("nan", 0),
            *(summary.flaws.get(flaw, 0) for flaw in ("failed", "cancelled", "stopped_early")),
            summary.n + summary.lost,
        )
        for group, summary in zip(groups, summaries, strict=True)
    ]
    alike = len(set(counts)) == 1
    nan, failed, cancelled, early, total = (
        counts[0] if alike else map(sum, zip(*counts, strict=True))
    )
    of = f"of {counted(total, 'seed' if alike else 'run')}"
    steps = [step for step, _ in began if step is not None]
    word = _word([value for _, value in began])
    said = {
        f"{word} in {nan} {of}{_since(steps)}": nan,
        f"{failed} {of} failed": failed,
        f"{cancelled} {of} cancelled": cancelled,
        f"{early} {of} stopped early": early,
    }
    return joined(text for text, count in said.items() if count)


def remarks(scene: Scene, panel: Panel, in_training: bool = False) -> list[str]:
    """What a panel's curves or rows lost, to be written into the figure."""
    x, colour = scene.layout.x, scene.layout.series
    alike: dict[tuple[str, str], list[str | None]] = {}
    for series in panel.series:
        if hurt := [group for group in series.groups if losses(scene, [group], in_training)]:
            where = ""
            if x and len(hurt) < len(series.groups):
                where = listed(x.labels.values(x.column, [group.on(x) for group in hurt]), 3)
            loss = losses(scene, hurt, in_training)
            alike.setdefault((where, loss), []).append(hurt[0].on(colour))
    said = []
    for (where, loss), values in alike.items():
        if colour and len(values) < len(panel.series):
            names = colour.labels.values(colour.column, list(dict.fromkeys(values)))
            where = joined([listed(names, 3), where])
        said.append(f"{where}: {loss}" if where else loss)
    return said


def summarize_failures(study: Study, metric: str | None) -> tuple[Finding | None, Table]:
    """A sentence for the opening, and a table of the settings."""
    cells, hurt = study.selection.cells, troubled_cells(study, metric)
    if hurt.is_empty():
        return None, Table("", [], [])
    columns = dividing(study.groups)
    sizes = cells.group_by("group").len()
    groups = study.groups.select("group", *columns).join(sizes, on="group", maintain_order="left")
    clauses = [_clause(study, groups, part) for part in hurt.partition_by("kind")]

    parts = hurt.group_by("group", "kind", maintain_order=True)
    rows = []
    for (group, _), part in islice(parts, MOST_SETTINGS):
        values = groups.filter(group=group).row(0, named=True)
        setting = joined(study.axis(c).setting(values[c]) for c in columns if values[c])
        seeds = listed([str(seed) for seed in part["seed"].unique().sort()], most=12)
        rows.append([setting or "all", part["kind"][0], seeds, _cause(study, part)])
    total = hurt.n_unique(["group", "kind"])
    title = "Settings with failed, diverged or stopped runs"
    if total > MOST_SETTINGS:
        title += f" (the first {MOST_SETTINGS} of {total:,})"
    table = Table(title, ["Setting", "What happened", "Which seeds", "Cause"], rows)
    claim = "; ".join(clauses)
    return Finding("", claim[0].upper() + claim[1:]), table


def _clause(study: Study, groups: pl.DataFrame, hurt: pl.DataFrame) -> str:
    """Names the settings that all these cells share."""
    own = groups.join(hurt, on="group", how="semi")
    shared = {c: own[c][0] for c in groups.columns[1:-1] if own[c].n_unique() == 1 and own[c][0]}
    total = int(groups.filter(True, *(pl.col(c) == v for c, v in shared.items()))["len"].sum())
    count = f"all {total:,}" if hurt.height == total > 1 else f"{hurt.height:,} of {total:,}"
    where = listed([study.axis(column).setting(value) for column, value in shared.items()])
    kind, cause = hurt["kind"][0], _cause(study, hurt)
    if kind in ("cancelled", "stopped early"):
        kind = f"{'was' if hurt.height == 1 else 'were'} {kind}"
    if len(cause) > _LONGEST_CAUSE:
        cause = cause[:_LONGEST_CAUSE] + "…"
    cells = f"{count} {'cell' if total == 1 else 'cells'}"
    return about(f"{cells} with {where} {kind}" if where else f"{cells} {kind}", cause)


def _cause(study: Study, hurt: pl.DataFrame) -> str:
    if hurt["kind"][0] == "diverged":
        names = listed(
            [*map(study.labels.metric, hurt["name"].unique(maintain_order=True))], most=3
        )
        word, steps = _word(hurt["value"].to_list()), hurt["onset"].drop_nulls().to_list()
        return f"{word} in {names}{_since(steps)}"
    if hurt["kind"][0] == "exploded":
        largest = number(max(hurt["huge"], key=abs))
        return f"{study.labels.metric(hurt['huge_metric'][0])} reached {largest}"
    first, *others = hurt["cause"].drop_nulls().unique(maintain_order=True).to_list() or [""]
    return f"such as {first}" if others else str(first)


def _word(values: Sequence[float]) -> str:
    return "∞" if values and all(map(math.isinf, values)) else "NaN"


def _since(steps: Sequence[int]) -> str:
    if not steps:
        return ""
    return f" from step {spelled(min(steps))}" + (" or later" if min(steps) < max(steps) else "")
