"""The best setting and its rivals, in a sentence."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.analysis.claims.best import Best, Setting
from orchestrator.analysis.stats.samples import Reason
from orchestrator.report.findings.limits import BECAUSE, corrected_for, not_compared
from orchestrator.report.sheet import Finding, Verdict
from orchestrator.report.wording import (
    about,
    among_survivors,
    are,
    basis,
    enclosed,
    estimate,
    joined,
    listed,
)

_NAMED_RIVALS = 3


def best_finding(best: Best, subject: str = "") -> Finding:
    """Without a known direction, it gives both ends and calls neither best."""
    metric, settings = best.labels.metric(best.metric), best.settings
    if subject := scope(best, subject):
        subject = f"A{subject[1:]}" if subject.startswith("averaged over ") else f"At {subject}"
    if not settings:
        return Finding(subject, f"{metric} has no finite value in any setting")
    first = settings[0]
    rests_on = basis([setting.estimate for setting in settings], first.one_prerequisite)
    if len(settings) == 1:
        only = (
            f" with {name(best, first)}, the only setting that has a number" if first.values else ""
        )
        return Finding(
            subject, "; ".join([f"{metric} is {_value(first)}{only}", *_incomplete(best)]), rests_on
        )
    if first.estimate.low < first.estimate.high:
        rests_on += f"; {'the interval allows' if best.better else 'intervals allow'} for picking"
        rests_on += f" among {len(settings):,} settings"

    claim = _winner(best) if best.better else _both_ends(best)
    untested = not_compared(
        (enclosed(name(best, each)), each.reason) for each in settings[1:] if each.reason
    )
    if first.reason == Reason.ONE_SEED:
        clauses = [f"{claim}, but one seed cannot tell it from any other setting"]
    elif first.reason == Reason.OTHER_SIDE:
        clauses = [claim, *untested]
    elif first.reason:
        clauses = [f"{claim}, but there is no verdict, because {BECAUSE[first.reason]}"]
    else:
        clauses = [
            claim + _standing(best, bool(untested or best.incomplete or best.left_out)),
            *untested,
        ]
    return Finding(subject, "; ".join([*clauses, *_exceptions(best), *_incomplete(best)]), rests_on)


def _exceptions(best: Best) -> list[str]:
    """An average is no answer for a place in which another setting wins."""
    places: dict[str, list[str]] = {}
    for place, setting in best.exceptions:
        winner = enclosed(name(best, setting, best.settings[0]))
        places.setdefault(winner, []).append(enclosed(best.labels.place(place)))
    clauses = [
        f"at {listed(own, 3)}, {winner} is significantly better" for winner, own in places.items()
    ]
    return clauses if len(clauses) < 4 else [*clauses[:2], "others are better in further places"]


def _incomplete(best: Best) -> list[str]:
    if not best.incomplete:
        return []
    names = listed([enclosed(best.labels.place(values)) for values in best.incomplete], 4)
    every = listed([best.labels.axis(column) for column in best.averaged_over])
    where = [f"at {best.labels.place(best.held)}"] if best.held else []
    where += [f"for every {every}"] if every else []
    return [f"{names} {are(best.incomplete)} not compared, for lack of a result {' '.join(where)}"]


def _winner(best: Best) -> str:
    first, metric = best.settings[0], best.labels.metric(best.metric)
    winner, value = name(best, first), _value(first)
    if best.is_outscored:
        shared = "on the seeds that settings share"
        return f"{winner} has the best {metric} {shared}, and a mean of {value}"
    return f"{winner} has the best mean {metric}, {value}"


def _both_ends(best: Best) -> str:
    first, last = best.settings[0], best.from_highest.settings[0]
    outscored = best.is_outscored or best.from_highest.is_outscored
    over = "mean over all its seeds: " if outscored else ""
    lowest, highest = (f"{name(best, end)} ({over}{_value(end)})" for end in (first, last))
    claim = f"{best.labels.metric(best.metric)} is lowest with {lowest}"
    if last.groups != first.groups:
        claim += f" and highest with {highest}"
    return f"on the seeds that settings share, {claim}" if outscored else claim


def _standing(best: Best, some_untested: bool) -> str:
    first, *others = best.settings
    rivals = [setting for setting in others if setting.rival]
    but = f", but {'the results' if first.estimate.test_set else 'the seeds'} do not tell"
    after = corrected_for(len(others)) if any(each.only_alone for each in rivals) else ""
    if best.better and rivals:
        return f"{but} it from {_rivals(first, rivals, best)}{after}"
    if best.better:
        beaten = [setting for setting in others if setting.beaten]
        rest = name(best, beaten[0], first) if len(beaten) == 1 else "every other setting"
        compared = " that was compared" if some_untested and len(beaten) > 1 else ""
        return f", and is significantly better than {rest}{compared}"
    if len(rivals) == len(others) and not some_untested:
        return f"{but} the lowest from any other setting{after}"
    last, *below = best.from_highest.settings
    if any(each.only_alone for each in below):
        after = corrected_for(len(others))
    ends = (("the lowest", first, rivals), ("the highest", last, [s for s in below if s.rival]))
    close = [f"{end} from {_rivals(one, near, best)}" for end, one, near in ends if near]
    return f"{but} {', or '.join(close)}{after}" if close else ""


def best_verdicts(best: Best, subject: str) -> list[Verdict]:
    if best.better is None or len(best.settings) < 2:
        return []
    answer = listed(sorted(enclosed(name(best, s)) for s in best.settings if s.rival), 4, "or")
    if not any(setting.beaten for setting in best.settings):
        answer = "undecided"
    question = about(f"the best setting for {best.labels.metric(best.metric)}", subject)
    detail = f"{name(best, best.settings[0])}: {estimate(best.settings[0].estimate)}"
    return [Verdict(question, answer or "not compared", detail)]


def scope(best: Best, subject: str = "") -> str:
    over = listed([best.labels.axis(column) for column in best.averaged_over])
    return joined([subject, best.labels.place(best.held), over and f"averaged over {over}"])


def name(best: Best, setting: Setting, beside: Setting | None = None) -> str:
    """Beside another setting, only what differs from it."""
    known = beside.values.items() if beside else ()
    own = dict(pair for pair in setting.values.items() if pair not in known)
    return best.labels.place(own or setting.values)


def _value(setting: Setting) -> str:
    text = estimate(setting.estimate)
    if setting.lost:
        text += f" only{among_survivors(setting.estimate.n, setting.lost)}"
    return f"{text}, with {setting.stopped_early} stopped early" if setting.stopped_early else text


def _rivals(setting: Setting, rivals: Sequence[Setting], best: Best) -> str:
    if len(rivals) == len(best.settings) - 1 > 1 and not best.incomplete:
        return "any other setting"
    if len(rivals) > _NAMED_RIVALS:
        return f"{len(rivals):,} other settings"
    same = all(setting.values.items() & rival.values.items() for rival in rivals)
    names = [name(best, rival, setting if same else None) for rival in rivals]
    text = names[0] if len(names) == 1 else listed([*map(enclosed, names)], last="or")
    return f"the same setting with {text}" if same else text
