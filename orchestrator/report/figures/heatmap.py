"""Means as colours over two axes: sources against targets, or the surface of N against E."""

from __future__ import annotations

from dataclasses import replace

from orchestrator.analysis.claims.domains import compare_doublings
from orchestrator.report.drawing import canvas
from orchestrator.report.drawing.canvas import Trace
from orchestrator.report.findings import summary
from orchestrator.report.findings.limits import BECAUSE, advice
from orchestrator.report.group_means import MARK, marked
from orchestrator.report.layout import Places
from orchestrator.report.scene import Group, Kind, Panel, Scene
from orchestrator.report.sheet import Finding, Sheet, Verdict
from orchestrator.report.wording import about, estimate, joined, number

_MOST_WRITTEN_COLUMNS = 14
# Darker throughout, so it prints in grey, and pale enough for black numbers.
_SHADES = [[0, "#ffffd9"], [0.35, "#c7e9b4"], [0.7, "#63c1c0"], [1, "#3b92cf"]]


def draw(scene: Scene, upward: bool = False) -> Sheet:
    x, y = scene.layout.x, scene.layout.series
    across = canvas.named_ticks(scene.labels_on(x))
    down = canvas.named_ticks(scene.labels_on(y), backward=not upward)
    bare = {"showline": False, "tickcolor": "white"}
    rows = len(scene.values_on(y))
    plot = summary.in_panels(
        scene,
        [[_tiles(scene, panel)] for panel in scene.panels],
        canvas.titled(x.label if x else "", **across, **bare),
        canvas.titled(y.label if y else "", **down, **bare),
        height=min(max(56 * rows, 170), 560),
        most_columns=2,
        coloraxis={
            "colorscale": _SHADES,
            "colorbar": {
                "title": {"text": canvas.wrapped(scene.label, 24), "side": "right"},
                "thickness": 14,
                "outlinewidth": 0,
            },
        },
    )
    caption = summary.caption(scene, f"Hover labels give {summary.INTERVALS}", MARK)
    findings = [
        replace(summary.extremes(scene, p.subject, p.groups), weight="minor") for p in scene.panels
    ]
    return Sheet(plot, caption, [summary.summary_table(scene)], findings)


def _tiles(scene: Scene, panel: Panel) -> Trace:
    x, y = scene.layout.x, scene.layout.series
    placed = {(group.on(y), group.on(x)): group for group in panel.groups}
    columns = scene.values_on(x)
    rows = [[placed.get((row, column)) for column in columns] for row in scene.values_on(y)]

    def mean_of(group: Group | None) -> float | None:
        return scene.summaries[group.id].mean if group else None

    def written(group: Group) -> str:
        found = scene.summaries[group.id]
        text = number(found.mean) if found.n else found.absence
        return canvas.lines(marked(text, found.caveat), group.note or "")

    tiles = {
        "type": "heatmap",
        "z": [canvas.coordinates(mean_of(g) for g in row) for row in rows],
        "hovertext": [[summary.hover(scene, g) if g else "" for g in row] for row in rows],
        "hoverinfo": "text",
        "hoverongaps": False,
        "coloraxis": "coloraxis",
        "xgap": 2,
        "ygap": 2,
    }
    if len(columns) * min(len(scene.panels), 2) > _MOST_WRITTEN_COLUMNS or len(rows) > 25:
        return tiles
    text = [[written(group) if group else "" for group in row] for row in rows]
    return tiles | {
        "text": text,
        "texttemplate": "%{text}",
        "textfont": {"size": 12, "color": "black"},
    }


def draw_surface(scene: Scene) -> Sheet:
    sheet = draw(scene, upward=True)
    compared = [found for panel in scene.panels if (found := _doubling(scene, panel))]
    if not compared:
        return sheet
    findings, verdicts = zip(*compared, strict=True)
    return replace(sheet, findings=findings, verdicts=verdicts)


def _doubling(scene: Scene, panel: Panel) -> tuple[Finding, Verdict] | None:
    numeric = [a.name for a in (scene.layout.x, scene.layout.series) if a and a.numeric]
    groups = panel.groups
    found = compare_doublings(numeric, [group.values for group in groups], scene.sample(groups))
    if found is None:
        return None
    by_domains, by_size, difference = (
        estimate(c.change, "+") for c in (found.domains, found.per_domain, found.difference)
    )
    better = scene.study.better(scene.metric)
    way = "higher" if found.difference.sign > 0 else "lower"
    more, larger = "doubling the domains", "doubling each domain's size"
    if reason := found.difference.reason:
        answer, claim = "not compared", f"there is no verdict, because {BECAUSE[reason]}"
    elif found.difference.sign == 0:
        answer, claim = "undecided", f"the seeds do not tell {more} from {larger}"
    elif better is None:
        answer, claim = (
            f"{way} with domains",
            f"{more} leaves {scene.metric_label} {way} than {larger}",
        )
    else:
        answer, loser = (more, larger) if way == better else (larger, more)
        claim = f"{answer} is better for {scene.metric_label} than {loser}"
    basis = f"difference {difference}; {scene.basis(groups, found.difference.change)}"
    detail = (
        f"On average over the grid, {scene.metric_label} changes by {by_domains} for twice "
        f"the domains and by {by_size} for twice the size."
    )
    subject = joined(["More domains or larger ones", panel.subject])
    verdict = Verdict(
        about("the choice of more or larger domains", panel.subject), answer, difference
    )
    tip = advice(scene.study, [found.difference])
    return Finding(subject, claim, basis, detail, weight="asked", advice=tip), verdict


HEATMAP = Kind(
    "heatmap",
    draw,
    summary.crossed_title,
    Places(x=50, series=40, panels=6, completes_facets=False),
)
SURFACE = replace(HEATMAP, name="surface", draw=draw_surface)
