"""The order of a search: one full run for each setting, and then the race of all the others."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, zip_longest
from typing import Any

import polars as pl

from orchestrator.commands.submit.run_planner import RunPlanner
from orchestrator.commands.tune.candidates import Contest
from orchestrator.commands.tune.endings import CandidateEnding, pickled_endings, read_endings
from orchestrator.commands.tune.rungs import RungJudge, rung_scores
from orchestrator.commands.tune.standings import Standing
from orchestrator.planning.plan import Plan
from orchestrator.planning.trial_queue import trial_specs
from orchestrator.store.files import Files
from orchestrator.store.trial_states import TrialState
from orchestrator.terminal import say
from orchestrator.trial import Rule
from orchestrator.words import counted


class Search:
    """Decides which candidates are due, from how the others have ended."""

    def __init__(self, files: Files, contests: Sequence[Contest], rule: Rule) -> None:
        self.endings: dict[str, CandidateEnding] = {}
        self._files = files
        self._contests = contests
        self._rule = rule
        self._has_planned = False
        self._setting_of = {
            candidate.trial: setting
            for setting, contest in enumerate(contests)
            for candidate in contest.candidates
        }

    def standings(self) -> list[Standing]:
        return [Standing.of(contest, self.endings, self._rule) for contest in self._contests]

    def narrow(self, plan: Plan, since: int) -> Plan:
        """The plan without the candidates that are not due yet. `since` is when the run began."""
        self._take_endings(plan, since)
        standings = self.standings()
        # Doubling finds a full run soon where many candidates fail or diverge.
        first_runs = [
            each.waiting[: len(each.endings) + 1] for each in standings if not each.winner
        ]
        is_race = not any(first_runs)
        # Settings take turns, so that a candidate meets more results at a rung than running rivals.
        turns = zip_longest(*([each.waiting for each in standings] if is_race else first_runs))
        due = [trial for trial in chain(*turns) if trial]

        trial = pl.col("trial")
        needed = plan.trials.filter("is_prerequisite")["trial"].to_list() if due else []
        ended = [each for each, ending in self.endings.items() if not ending.cancelled]
        order = pl.DataFrame({"trial": [*ended, *needed, *due]}, {"trial": pl.String}).unique(
            maintain_order=True
        )
        has_result = trial.is_in([t for t, ending in self.endings.items() if ending.has_result])
        missing = pl.col("missing") & ~has_result
        trials = order.join(plan.trials, on="trial", maintain_order="left")
        return replace(
            plan,
            cells=plan.cells.join(order, on="trial", how="semi").with_columns(
                # A submit would advise running the stopped ones again.
                missing=missing,
                stopped_early=pl.lit(None, pl.String),
            ),
            # Without timings, which would make the order of the race depend on the machine's load.
            trials=trials.with_columns(missing=missing, seconds=0.0),
            judge_for=partial(self._judge, standings) if is_race else None,
        )

    def _take_endings(self, plan: Plan, since: int) -> None:
        grid, trial = plan.expansion.description, pl.col("trial")
        cells = plan.cells.filter(trial.is_in(self._setting_of.keys() - self.endings.keys()))
        # An edit during the search must not undo its progress.
        is_new = (pl.col("finished").dt.epoch("ns") >= since).fill_null(False).all().over("trial")
        done = cells.filter((pl.col("trial_state") == TrialState.DONE) | is_new).unique("cell")
        done = done.select(plan.expansion.cells.columns)
        new = read_endings(self._files, grid, done, str(self._rule.metric))
        failed = cells.filter(pl.col("failed_at").dt.epoch("ns") >= since)
        for each, cause in failed.select("trial", "cause").iter_rows():
            new[each] = CandidateEnding(failure=cause or "see `orch logs --failed`")
        for each in cells.filter(trial_state=TrialState.CANCELLED)["trial"]:
            new[each] = CandidateEnding(cancelled=True)
        if self._has_planned:
            self._announce(new)
        else:
            specs = trial_specs(plan.trials, plan.cells)
            new = pickled_endings(self._files, grid, specs) | new
            if earlier := len(new.keys() & self._setting_of.keys()):
                say(f"Going on from the {counted(earlier, 'candidate')} that had ended.")
            if edited := cells.filter("stale")["trial"].n_unique():
                say(f"The code or data has changed since {counted(edited, 'candidate')} ran.")
        self._has_planned = True
        self.endings |= new

    def _announce(self, endings: Mapping[str, CandidateEnding]) -> None:
        for contest in self._contests:
            for each in contest.candidates:
                if each.trial in endings:
                    name = f"{contest.label} draw {each.draw} ({each.drawn})".strip()
                    say(f"{name}: {endings[each.trial].describe(self._rule)}")

    def _judge(self, standings: Sequence[Standing], trial: str) -> RungJudge | None:
        from orchestrator.commands.tune.asha import ask

        setting = self._setting_of.get(trial)
        if setting is None:
            return None
        goes_on = partial(ask, self._asha, setting, trial)
        return RungJudge(self._rule, standings[setting].last_step, goes_on)

    @cached_property
    def _asha(self) -> Any:
        # It imports Ray, which has to wait until the submit has connected.
        from orchestrator.commands.tune.asha import start_asha

        known = {}
        for setting, standing in enumerate(self.standings()):
            for trial, ending in standing.endings.items():
                scores = ending.scores or rung_scores(ending.curve, standing.last_step, self._rule)
                known[setting, trial] = {r: s for r, s in scores.items() if not math.isnan(s)}
        return start_asha(self._rule.best, known)


class SearchPlanner(RunPlanner):
    """Lets a submit run a search, a stage at a time."""

    def __init__(self, search: Search, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._search = search

    def plan(self, *, repair: bool = False) -> Plan:
        return self._search.narrow(super().plan(repair=repair), self.since)

    def grow(self) -> bool:
        return True

    def growth_note(self, trials: int) -> str:
        return f"Next: {counted(trials, 'more candidate')}."
