"""How each setting's contest stands, and the table that says so."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.commands.tune.candidates import Candidate, Contest
from orchestrator.commands.tune.endings import Ending
from orchestrator.terminal import columns
from orchestrator.trial import Rule


@dataclass(frozen=True)
class Standing:
    contest: Contest
    endings: dict[str, Ending]
    """Of its candidates that have ended, by trial."""
    winner: Candidate | None = None
    """The best of those that ran to the end, and ended on a number."""
    score: float = math.nan
    last_step: int = 0
    """That of the setting's first full run."""

    @classmethod
    def of(cls, contest: Contest, endings: Mapping[str, Ending], rule: Rule) -> Standing:
        ended = [each for each in contest.candidates if each.trial in endings]
        own = {each.trial: endings[each.trial] for each in ended}
        scores = {each: own[each.trial].final_score(rule) for each in ended}
        complete = [each for each in ended if not math.isnan(scores[each])]
        if not complete:
            return cls(contest, own)
        winner = (max if rule.best == "max" else min)(complete, key=scores.__getitem__)
        return cls(contest, own, winner, scores[winner], own[complete[0].trial].step)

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
    endings = [(each.last_step, ending) for each in standings for ending in each.endings.values()]
    ran = [ending for _, ending in endings if not ending.failure]
    saved = [max(0, last - each.step) for last, each in endings if each.stopped_at is not None]
    full = sum(saved) + sum(ending.step for ending in ran)
    return (
        f"{columns(rows)}\n"
        f"Of {len(endings):,} candidates, {len(ran) - len(saved):,} ran to the end, "
        f"{len(saved):,} stopped early and {len(endings) - len(ran):,} failed.\n"
        f"Early stopping saved {sum(saved):,} of {full:,} steps ({sum(saved) / max(full, 1):.0%})."
    )
