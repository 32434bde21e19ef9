"""The settings in the order of their means, and which of them the seeds cannot tell apart."""

from __future__ import annotations

from dataclasses import replace

from orchestrator.analysis.claims.best import Best, Setting, rank_view
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.panels import compose
from orchestrator.report.findings.best_finding import best_finding, best_verdicts, name, scope
from orchestrator.report.findings.limits import BECAUSE, advice, coverage, test_set_advice
from orchestrator.report.group_means import MARK, marked
from orchestrator.report.layout import WHOLE
from orchestrator.report.scene import Kind, Scene
from orchestrator.report.sheet import Sheet, Table
from orchestrator.report.wording import centre, estimate, interval, joined
from orchestrator.words import counted

_MOST_DRAWN = 16
_MOST_LISTED = 200


def draw(scene: Scene) -> Sheet:
    study, view = scene.study, scene.view
    best = rank_view(study, view, scene.slice.groups, scene.metric)
    better, finding = best.better, best_finding(best, scene.fixed)
    if not best.settings:
        return Sheet(caption=[f"No setting has a finite {scene.metric_label}."], findings=[finding])
    rivals = [best.against_first(i) for i, each in enumerate(best.settings) if i and each.rival]
    # Adaptive seeds decide the first view's baseline if it has one, and otherwise the best.
    adaptable = bool(better) and not any(each.baseline for each in study.results.grid.views[:1])
    # More seeds would not make an average the answer for places that it does not speak for.
    adaptable &= not best.exceptions
    tip = advice(study, rivals, adaptable) or test_set_advice([best.settings[0].estimate])
    ends = best.settings if better else [*best.settings, *best.from_highest.settings]
    near = {each.groups[0] for each in ends if each.rival}
    columns = list(dict.fromkeys(column for each in best.settings for column in each.values))
    drawn = _ends(best, _MOST_DRAWN)
    dots = [
        traces.Dot(
            at,
            each.estimate,
            each.by_seed,
            canvas.lines(
                joined([scope(best, scene.fixed), name(best, each)]),
                f"{scene.label} {estimate(each.estimate)}",
                joined([f"n = {each.estimate.n}", _flaws(each)]),
            ),
            each.groups[0] in near,
        )
        for at, each in enumerate(drawn)
    ]
    labels = [
        marked(joined(best.labels.value(*pair) for pair in each.values.items()), _flaws(each))
        for each in drawn
    ]
    plot = compose(
        [(scope(best), traces.dots(traces.PLAIN, dots))],
        canvas.titled(scene.label),
        canvas.row_axis(labels, joined(map(best.labels.axis, columns))),
        height=max(26 * len(labels), 90),
    )

    end = "the first" if better else "the lowest or the highest"
    caption = [
        "Means over seeds. The 95% intervals allow for picking among "
        f"{counted(len(best.settings), 'setting')} (Bonferroni's correction), so they are wider "
        "than in other figures.",
        f"Filled markers: not told apart from {end} (paired by seed, Holm's correction).",
        *coverage(study, (each.estimate.test_set for each in best.settings)),
    ]
    if any(map(_flaws, drawn)):
        caption.append(f"{MARK}: lost seeds, stopped early or not compared.")
    if best.left_out:
        caption.append(f"Left out: {counted(best.left_out, 'setting')} without a number.")
    if len(drawn) < len(best.settings):
        caption.append(
            f"The figure shows {len(drawn)} settings, and the table up to {_MOST_LISTED}."
        )
    rows = [
        [
            *(best.labels.value(column, each.values.get(column)) for column in columns),
            centre(each.estimate),
            interval(each.estimate),
            str(each.estimate.n),
            _told(each, each.groups[0] in near),
            _flaws(each),
        ]
        for each in _ends(best, _MOST_LISTED)
    ]
    header = [*map(best.labels.axis, columns), "Mean", "95% interval", "n"]
    header += [f"Told from {end}", MARK]
    table = Table("The numbers: settings by their means", header, rows, folded=True)
    return Sheet(
        plot, caption, [table], [replace(finding, advice=tip)], best_verdicts(best, scene.subject)
    )


def _ends(best: Best, most: int) -> list[Setting]:
    """The first settings, or without a known direction those at both ends."""
    if best.better or len(best.settings) <= most:
        return best.settings[:most]
    return best.settings[: most // 2] + best.settings[-most // 2 :]


def _told(setting: Setting, is_near: bool) -> str:
    if is_near:
        return "alone, but not after correction" if setting.only_alone else "no"
    return "–" if setting.reason else "yes"


def _flaws(setting: Setting) -> str:
    counts = {"lost": setting.lost, "stopped early": setting.stopped_early}
    flaws = [f"{count} {word}" for word, count in counts.items() if count]
    return joined([*flaws, f"not compared: {BECAUSE[setting.reason]}" if setting.reason else ""])


def _title(scene: Scene) -> str:
    known = scene.study.better(scene.metric)
    return f"The best settings for {scene.label}" if known else f"Settings by their {scene.label}"


BEST = Kind("best", draw, _title, WHOLE)
