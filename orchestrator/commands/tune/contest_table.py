"""How each setting's contest ended, and the table that says so."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.commands.tune.candidates import Candidate, Contest
from orchestrator.commands.tune.racing import Finish
from orchestrator.terminal import columns
from orchestrator.trial import Rule


@dataclass(frozen=True)
class Standing:
    contest: Contest
    winner: Candidate | None
    score: float
    last_step: int
    """That of the setting's first full run."""
    finishes: tuple[Finish, ...]


def standings_table(standings: Sequence[Standing], rule: Rule) -> str:
    rows = [["setting", "draw", str(rule.metric), "winner"]]
    for each in standings:
        if each.winner is None:
            rows.append([each.contest.label, "", "", "none ran to the end; left as it was"])
        else:
            rows.append(
                [each.contest.label, str(each.winner.draw), f"{each.score:.6g}", each.winner.drawn]
            )
    ran = [(each, finish) for each in standings for finish in each.finishes if not finish.failure]
    stopped = [each.last_step - f.step for each, f in ran if f.stopped_at is not None]
    saved = sum(stopped)
    full = saved + sum(finish.step for _, finish in ran)
    count = sum(len(each.finishes) for each in standings)
    labelled = any(each.contest.label for each in standings)
    return (
        f"{columns([row[0 if labelled else 1 :] for row in rows])}\n"
        f"Of {count:,} candidates, {len(ran) - len(stopped):,} ran to the end, {len(stopped):,} "
        f"stopped early and {count - len(ran):,} failed.\n"
        f"Early stopping saved {saved:,} of {full:,} steps ({saved / max(full, 1):.0%})."
    )
