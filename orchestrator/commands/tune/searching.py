"""The order of a search: prerequisites, one full run for each setting, and then the race."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

from ray.tune.schedulers import ASHAScheduler

from orchestrator.commands.tune.candidates import Candidate, Contest
from orchestrator.commands.tune.contest_table import Standing
from orchestrator.commands.tune.racing import Entry, Finish, Scores, rung_scores, score
from orchestrator.commands.tune.search_store import SearchStore
from orchestrator.commands.tune.tuner import Judges, Tuner, judge
from orchestrator.errors import OrchError
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.scheduler.messages import TrialSpec
from orchestrator.terminal import say
from orchestrator.trial import Rule
from orchestrator.words import counted


class Search:
    def __init__(
        self,
        tuner: Tuner,
        works: Mapping[str, TrialSpec],
        workload: str,
        rule: Rule,
        store: SearchStore,
    ) -> None:
        self._tuner = tuner
        self._rule = rule
        self._workload = workload
        self._works = works
        self._names: dict[str, str] = {}
        self._store = store
        self._finishes = store.finishes(works)

    def run(self, contests: Sequence[Contest]) -> list[Standing]:
        self._names = {
            candidate.trial: f"{contest.label} draw {candidate.draw} ({candidate.drawn})".strip()
            for contest in contests
            for candidate in contest.candidates
        }
        if earlier := len(self._names.keys() & self._finishes.keys()):
            say(f"Going on from the {counted(earlier, 'candidate')} that had ended.")
        self._prepare(list(self._names))
        # Doubling finds a full run soon where many candidates fail or diverge.
        at_once = 1
        while scouts := [
            trial
            for contest in contests
            if not self._complete(contest)
            for trial in self._waiting(contest)[:at_once]
        ]:
            self._run(map(self._entry, scouts))
            self._check_logged(scouts)
            at_once *= 2
        self._race(contests)
        return list(map(self._standing, contests))

    def _race(self, contests: Sequence[Contest]) -> None:
        judges: dict[str, ASHAScheduler] = {}
        known: dict[str, Scores] = {}
        turns: list[tuple[int, tuple[str, Entry]]] = []
        for contest in contests:
            if (complete := self._complete(contest)) and (waiting := self._waiting(contest)):
                judges |= dict.fromkeys((c.trial for c in contest.candidates), judge(self._rule))
                full_run = self._finishes[complete[0].trial].curve
                ended = (c.trial for c in contest.candidates if c.trial in self._finishes)
                known |= {trial: self._finishes[trial].scores for trial in ended}
                known[complete[0].trial] = rung_scores(full_run, self._rule)
                turns += enumerate(self._entry(trial, max(full_run)) for trial in waiting)
        if known := {trial: scores for trial, scores in known.items() if scores}:
            self._tuner.recall(known, judges)
        # Settings take turns, so that a candidate meets more results at a rung than running rivals.
        self._run((entry for _, entry in sorted(turns, key=lambda turn: turn[0])), judges)

    def _prepare(self, trials: Sequence[str]) -> None:
        needed = sorted({need for trial in trials for need in self._works[trial].needs.values()})
        if not needed:
            return
        self._prepare(needed)
        self._run(self._entry(trial) for trial in needed if trial not in self._finishes)
        for trial in needed:
            if (finish := self._finishes[trial]).model is None:
                failure = finish.failure or "it must call trial.keep(...)"
                raise OrchError(f"a prerequisite failed: {failure}")

    def _run(self, entries: Iterable[tuple[str, Entry]], judges: Judges | None = None) -> None:
        if by_trial := dict(entries):
            self._tuner.run(by_trial, judges or {}, self._tell)

    def _entry(self, trial: str, last_step: int | None = None) -> tuple[str, Entry]:
        work = self._works[trial]
        needs = work.needs.items()
        models = {name: model for name, need in needs if (model := self._finishes[need].model)}
        return trial, Entry(work, self._rule, last_step, models)

    def _tell(self, trial: str, finish: Finish) -> None:
        self._finishes[trial] = finish
        if not finish.failure and (finish.curve or finish.model or finish.stopped_at is not None):
            self._store.add(self._works[trial], finish)
        if finish.failure:
            ending = f"failed: {finish.failure}"
        elif finish.stopped_at is not None:
            ending = f"stopped at step {finish.step:,}"
        elif finish.curve:
            ending = f"{self._rule.metric} {score(finish.curve, self._rule):.6g}"
        else:
            ending = "done"
        say(f"{self._names.get(trial, 'A prerequisite')}: {ending}")

    def _check_logged(self, trials: Sequence[str]) -> None:
        for finish in (self._finishes[trial] for trial in trials):
            if finish.failure or finish.curve or finish.stopped_at is not None:
                continue
            name, metric = self._workload, str(self._rule.metric)
            if not finish.stepped:
                raise OrchError(
                    f"{name} logged no steps, so nothing can be stopped early. Call "
                    f"trial.log(step=..., {metric}=...) as it trains, or in a command add "
                    '"step" to each line of ORCH_METRICS. `orch submit` searches without steps.'
                )
            raise OrchError(
                f'{name} never logged "{metric}" as a number at a step'
                f"{did_you_mean(metric, finish.stepped)} It logged {', '.join(finish.stepped)}."
            )

    def _waiting(self, contest: Contest) -> list[str]:
        return [each.trial for each in contest.candidates if each.trial not in self._finishes]

    def _score(self, candidate: Candidate) -> float:
        finish = self._finishes.get(candidate.trial)
        return math.nan if finish is None or finish.failure else score(finish.curve, self._rule)

    def _complete(self, contest: Contest) -> list[Candidate]:
        """The candidates that ran to the end, and ended on a number."""
        return [each for each in contest.candidates if not math.isnan(self._score(each))]

    def _standing(self, contest: Contest) -> Standing:
        finishes = tuple(self._finishes[each.trial] for each in contest.candidates)
        if not (complete := self._complete(contest)):
            return Standing(contest, None, math.nan, 0, finishes)
        winner = (max if self._rule.best == "max" else min)(complete, key=self._score)
        last_step = self._finishes[complete[0].trial].step
        return Standing(contest, winner, self._score(winner), last_step, finishes)
