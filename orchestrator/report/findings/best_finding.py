"""The best setting and its rivals, in a sentence."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.analysis.axes import setting_text
from orchestrator.analysis.claims.best import Best, Setting
from orchestrator.grid.columns import name_of
from orchestrator.report.scene import joined
from orchestrator.report.sheet import Finding, Verdict
from orchestrator.report.wording import about, among_survivors, estimate, listed, span

_NAMED_RIVALS = 3


def best_finding(best: Best, subject: str = "") -> Finding:
    """Without a known direction, it gives both ends and calls neither best."""
    metric, settings = best.metric, best.settings
    if subject := scope(best, subject):
        subject = f"A{subject[1:]}" if subject.startswith("averaged over ") else f"At {subject}"
    if not settings:
        return Finding(subject, f"{metric} has no finite value in any setting")
    first, rivals = settings[0], [setting for setting in settings[1:] if setting.rival]
    basis = f"n = {span([setting.estimate.n for setting in settings])}"
    if len(settings) == 1:
        only = f" with {name(first)}, the only setting that has a number" * bool(first.values)
        return Finding(subject, f"{metric} is {_value(first)}{only}", basis)
    seeds = "the seeds do not" if first.estimate.n > 1 else "one seed cannot"
    if first.estimate.n > 1:
        basis += f"; {'the interval allows' if best.better else 'intervals allow'} for picking"
        basis += f" among {len(settings):,} settings"
    if best.better is None:
        last, *like_last = best.like_last
        claim = (
            f"{metric} is lowest with {name(first)} ({_value(first)}) and highest with "
            f"{name(last)} ({_value(last)})"
        )
        ends = (("the lowest", first, rivals), ("the highest", last, like_last))
        close = [f"{end} from {_rivals(one, near, best)}" for end, one, near in ends if near]
        if len(rivals) == len(settings) - 1:
            close = ["the lowest from any other setting"]
        but = f", but {seeds} tell {', or '.join(close)}" * bool(close)
        return Finding(subject, claim + but, basis)
    claim = f"{name(first)} has the best mean {metric}, {_value(first)}"
    if rivals:
        return Finding(
            subject, f"{claim}, but {seeds} tell it from {_rivals(first, rivals, best)}", basis
        )
    rest = name(settings[1], first) if len(settings) == 2 else "every other setting"
    return Finding(subject, f"{claim}, and is significantly better than {rest}", basis)


def best_verdicts(best: Best, subject: str) -> list[Verdict]:
    if best.better is None or len(best.settings) < 2:
        return []
    near = [setting for setting in best.settings if setting.rival]
    answer = listed(sorted(f"({name(s)})" if len(s.values) > 1 else name(s) for s in near), 4, "or")
    question = about(f"the best setting for {best.metric}", subject)
    detail = f"{name(best.settings[0])}: {estimate(best.settings[0].estimate)}"
    return [Verdict(question, answer if len(near) < len(best.settings) else "undecided", detail)]


def scope(best: Best, subject: str = "") -> str:
    over = listed([name_of(column) for column in best.averaged_over])
    held = (setting_text(column, value) for column, value in best.held.items())
    return joined([subject, *held, over and f"averaged over {over}"])


def name(setting: Setting, beside: Setting | None = None) -> str:
    """Beside another setting, only what differs from it."""
    known = beside.values.items() if beside else ()
    own = [pair for pair in setting.values.items() if pair not in known] or setting.values.items()
    return joined(setting_text(column, value) for column, value in own)


def _value(setting: Setting) -> str:
    found = setting.estimate
    lost = among_survivors(found.n, setting.lost)
    early = f", with {setting.stopped_early} stopped early"
    return estimate(found) + f" only{lost}" * bool(lost) + early * bool(setting.stopped_early)


def _rivals(setting: Setting, rivals: Sequence[Setting], best: Best) -> str:
    if len(rivals) == len(best.settings) - 1 > 1:
        return "any other setting"
    if len(rivals) > _NAMED_RIVALS:
        return f"{len(rivals):,} other settings"
    same = all(setting.values.items() & rival.values.items() for rival in rivals)
    names = [name(rival, setting if same else None) for rival in rivals]
    names = [f"({text})" if ", " in text and len(names) > 1 else text for text in names]
    return "the same setting with " * same + listed(names, last="or")
