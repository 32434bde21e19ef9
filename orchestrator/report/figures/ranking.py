"""The settings in the order of their means, and which of them the seeds cannot tell apart."""

from __future__ import annotations

from dataclasses import replace

from orchestrator.analysis.claims.best import Best, Setting, rank_settings
from orchestrator.analysis.labels import value_label
from orchestrator.grid.columns import column_of, name_of
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.panels import compose
from orchestrator.report.findings.best_finding import best_finding, best_verdicts, name, scope
from orchestrator.report.layout import WHOLE
from orchestrator.report.scene import MARK, Kind, Scene, joined
from orchestrator.report.sheet import Sheet, Table
from orchestrator.report.wording import centre, estimate, interval
from orchestrator.words import counted

_MOST_DRAWN = 16
_MOST_LISTED = 200


def draw(scene: Scene) -> Sheet:
    study, view = scene.study, scene.view
    over = [column_of(view.across)] if view.average and view.across else []
    better = study.better(scene.metric)
    best = rank_settings(
        study.results.grid, scene.slice.groups, scene.samples, scene.metric, better, over
    )
    heading = scope(best)
    best = replace(best, averaged_over=(*study.averaged_over, *best.averaged_over))
    findings = [best_finding(best, scene.fixed)]
    if not best.settings:
        return Sheet(caption=[f"No setting has a finite {scene.metric}."], findings=findings)
    near = {id(each) for each in (() if better else best.like_last)}
    near |= {id(each) for each in best.settings if each.rival}
    columns = list(dict.fromkeys(column for each in best.settings for column in each.values))
    drawn = _ends(best, _MOST_DRAWN)
    dots = [
        traces.Dot(
            at,
            each.estimate,
            each.by_seed,
            canvas.lines(
                joined([scope(best, scene.fixed), name(each)]),
                f"{scene.label} {estimate(each.estimate)}",
                joined([f"n = {each.estimate.n}", _flaws(each)]),
            ),
            id(each) in near,
        )
        for at, each in enumerate(drawn)
    ]
    labels = [
        joined(map(value_label, each.values.values())) + MARK * bool(_flaws(each)) for each in drawn
    ]
    plot = compose(
        [(heading, traces.dots(traces.PLAIN, dots))],
        canvas.titled(scene.label),
        canvas.row_axis(labels, joined(map(name_of, columns))),
        height=max(26 * len(labels), 90),
    )

    end = "the first" if better else "the lowest or the highest"
    caption = [
        "Means over seeds. The 95% intervals allow for picking among "
        f"{counted(len(best.settings), 'setting')} (Bonferroni's correction), so they are wider "
        "than in other figures.",
        f"Filled markers: not told apart from {end} (paired by seed, Holm's correction).",
        f"{MARK}: lost seeds or stopped early." * any(map(_flaws, drawn)),
        f"Left out: {counted(best.left_out, 'setting')} without a number." * bool(best.left_out),
    ]
    if len(drawn) < len(best.settings):
        caption.append(
            f"The figure shows {len(drawn)} settings, and the table up to {_MOST_LISTED}."
        )
    rows = [
        [
            *(value_label(each.values.get(column)) for column in columns),
            centre(each.estimate.mean, each.estimate.low, each.estimate.high),
            interval(each.estimate.low, each.estimate.high),
            str(each.estimate.n),
            "no" if id(each) in near else "yes",
            _flaws(each),
        ]
        for each in _ends(best, _MOST_LISTED)
    ]
    header = [*map(name_of, columns), "Mean", "95% interval", "n", f"Told from {end}", MARK]
    table = Table("The numbers: settings by their means", header, rows, folded=True)
    return Sheet(plot, caption, [table], findings, best_verdicts(best, scene.subject))


def _ends(best: Best, most: int) -> list[Setting]:
    """The first settings, or without a known direction those at both ends."""
    if best.better or len(best.settings) <= most:
        return best.settings[:most]
    return best.settings[: most // 2] + best.settings[-most // 2 :]


def _flaws(setting: Setting) -> str:
    counts = {"lost": setting.lost, "stopped early": setting.stopped_early}
    return joined(f"{count} {word}" for word, count in counts.items() if count)


def _title(scene: Scene) -> str:
    known = scene.study.better(scene.metric)
    return f"The best settings for {scene.label}" if known else f"Settings by their {scene.label}"


BEST = Kind("best", draw, _title, WHOLE)
