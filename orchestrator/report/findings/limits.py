"""What a claim's interval covers, why a comparison has no verdict, and what would settle one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from orchestrator.analysis.stats.comparisons import Claim
from orchestrator.analysis.stats.intervals import Estimate
from orchestrator.analysis.stats.samples import Reason
from orchestrator.analysis.study import Study
from orchestrator.analysis.summaries import look_count
from orchestrator.report.wording import are, listed
from orchestrator.words import counted

_ONE_OBSERVATION = "seeds that all gave the same number are one observation"
BECAUSE = {
    Reason.ONE_SEED: "a test takes two seeds on both sides",
    Reason.PREREQUISITE: "seeds that start from one earlier run are one observation",
    Reason.COPIES: _ONE_OBSERVATION,
    Reason.TIED: _ONE_OBSERVATION,
    Reason.OTHER_SIDE: "the setting that it would be tested against cannot be",
    Reason.EXPLODED: "some runs exploded",
    Reason.OUTDATED: "some results are stale, and ran under another version than the rest",
    Reason.NO_SHARED_SEED: "seeds are paired by their number, and none has a result on both sides",
    Reason.NO_COUNTERPART: "the two sides have no setting of the other axes in common",
}
_SUGGESTED_MOST = 30


def not_compared(names: Iterable[tuple[str, Reason]]) -> list[str]:
    """A clause for each reason among these. Names without a reason are passed over."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in names:
        if reason:
            by_reason.setdefault(BECAUSE[reason], []).append(name)
    return [
        f"{listed(own, 4)} {are(own)} not compared, because {why}" for why, own in by_reason.items()
    ]


def explained(verdict: str, claim: Claim) -> str:
    if verdict == "undecided" and claim.only_alone:
        return f"undecided: significant alone, but not{after_correction([claim])}"
    return f"{verdict}: {BECAUSE[claim.reason]}" if verdict == "not compared" else verdict


def after_correction(claims: Iterable[Claim]) -> str:
    """To follow "undecided", where a figure with fewer tests may have decided the same pair."""
    return next((corrected_for(claim.tests) for claim in claims if claim.only_alone), "")


def corrected_for(tests: int) -> str:
    return f" after Holm's correction for {counted(tests, 'comparison')}"


def advice(study: Study, claims: Sequence[Claim], adaptable: bool = False) -> str:
    """`adaptable`: they are the kind of question that adaptive seeds can decide."""
    changes = [claim.change for claim in claims if claim.undecided]
    if limited := test_set_advice(changes or [c.change for c in claims if not c.reason]):
        return limited
    grid = study.results.grid
    if not changes or not adaptable or grid.is_imported or grid.needs or look_count(grid) > 1:
        return ""
    least = max(3, *(change.n for change in changes))
    seeds = f"{{min: {least}, max: {max(_SUGGESTED_MOST, 3 * least)}, until: decided}}"
    return f"To settle this, use `seeds: {seeds}` and not simply more seeds."


def test_set_advice(estimates: Sequence[Estimate]) -> str:
    if estimates and all(each.test_bound for each in estimates):
        return "More seeds would no longer narrow this much, but more test examples would."
    return ""


def coverage(
    study: Study, test_set: Iterable[bool], what: str = "Intervals and verdicts"
) -> list[str]:
    """For a caption. `test_set` says of each interval whether it allows for that."""
    kinds, grid = set(test_set), study.results.grid
    if kinds == {True}:
        sentences = [f"{what} allow for the luck of the seeds and of the test set."]
    elif True in kinds:
        sentences = [f"{what} allow for the test set only where results have parts."]
    else:
        why = ", since no parts of the test set were stored" if study.test_set else ""
        sentences = [f"{what} are over seeds alone{why}."]
    if (looks := look_count(grid)) > 1:
        sentences.append(f"They also allow for the {looks} looks that decided the number of seeds.")
    elif grid.seed_rule:
        sentences.append("The intervals of means follow Stein's two-stage rule.")
    if study.units["origin"].sum():
        sentences.append("They leave out the luck of an earlier run that all seeds start from.")
    return sentences
