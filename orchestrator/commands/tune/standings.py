"""How each setting's contest stands, and the table that says so."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.commands.tune.candidates import Candidate, Contest
from orchestrator.commands.tune.endings import CandidateEnding
from orchestrator.terminal import columns
from orchestrator.trial import Rule


@dataclass(frozen=True)
class Standing:
    contest: Contest
    endings: dict[str, CandidateEnding]
    """Of its candidates that have ended, by trial."""
    winner: Candidate | None = None
    """The best of those that ran to the end, and ended on a number."""
    score: float = math.nan
    last_step: int = 0
    """That of the setting's first full run."""

    @classmethod
    def of(cls, contest: Contest, endings: Mapping[str, CandidateEnding], rule: Rule) -> Standing:
        ended = [each for each in contest.candidates if each.trial in endings]
        own = {each.trial: endings[each.trial] for each in ended}
        scores = {each: own[each.trial].final_score(rule) for each in ended}
        complete = [each for each in ended if not math.isnan(scores[each])]
        if not complete:
            return cls(contest, own)
        winner = (max if rule.best == "max" else min)(complete, key=scores.__getitem__)
        return cls(contest, own, winner, scores[winner], own[complete[0].trial].step)

    @property
    def full_lengths(self) -> list[int]:
        """The last steps of the candidates that ran to their ends."""
        return [e.step for e in self.endings.values() if e.has_result and e.stopped_at is None]

    @property
    def waiting(self) -> list[str]:
        return [each.trial for each in self.contest.candidates if each.trial not in self.endings]


def standings_table(standings: Sequence[Standing], rule: Rule) -> str:
    rows = [["setting", "draw", str(rule.metric), "winner"]]
    for each in standings:
        if each.winner is None:
            rows.append([each.contest.label, "", "", "none ran to the end; left as it was"])
        else:
            rows.append(
                [each.contest.label, str(each.winner.draw), f"{each.score:.6g}", each.winner.drawn]
            )
    if not any(each.contest.label for each in standings):
        rows = [row[1:] for row in rows]
    return "\n".join([columns(rows), _counts_line(standings), _savings_line(standings)])


def _counts_line(standings: Sequence[Standing]) -> str:
    endings = [ending for each in standings for ending in each.endings.values()]
    stopped = sum(ending.stopped_at is not None for ending in endings)
    whole = sum(ending.has_result for ending in endings) - stopped
    failed = sum(bool(ending.failure) for ending in endings)
    cancelled = sum(ending.cancelled for ending in endings)
    line = (
        f"Of {len(endings):,} candidates, {whole:,} ran to the end, {stopped:,} stopped early and "
        f"{failed:,} failed."
    )
    return f"{line} You cancelled {cancelled:,}." if cancelled else line


def _savings_line(standings: Sequence[Standing]) -> str:
    """A stopped candidate is taken to be as long as its setting's full runs are on average."""
    saved, run, is_exact = 0, 0, True
    for each in standings:
        results = [ending for ending in each.endings.values() if ending.has_result]
        lengths = each.full_lengths
        usual = round(statistics.fmean(lengths or [0]))
        saved += sum(max(0, usual - e.step) for e in results if e.stopped_at is not None)
        run += sum(ending.step for ending in results)
        is_exact = is_exact and len(set(lengths)) <= 1
    amount = f"{saved:,} of {saved + run:,} steps ({saved / max(saved + run, 1):.0%})"
    if is_exact:
        return f"Early stopping saved {amount}."
    return f"Early stopping saved about {amount}, by the mean length of the full runs."
