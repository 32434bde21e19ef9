"""Ray Tune's ASHA in an actor, which the workers of a search ask at each rung.

This module travels by value, since the actor has no snapshot to import orch from.
"""

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import Any

import ray

from orchestrator.commands.tune.rungs import FULL_RUN, REDUCTION, RUNGS, Scores
from orchestrator.scheduler.cluster.connection import on_node


class Asha:
    """Each setting has a scheduler of its own, so that algorithms do not race each other."""

    def __init__(self, mode: str, known: dict[tuple[int, str], Scores]) -> None:
        """`known` has the scores of the candidates that have ended, by setting and trial."""
        self._mode = mode
        self._schedulers: dict[int, Any] = {}
        for (setting, trial), scores in known.items():
            for rung, score in scores.items():
                self.goes_on(setting, trial, rung, score)

    def goes_on(self, setting: int, trial: str, rung: int, score: float) -> bool:
        from ray.tune.schedulers import ASHAScheduler

        if setting not in self._schedulers:
            self._schedulers[setting] = ASHAScheduler(
                time_attr="rung",
                metric="score",
                mode=self._mode,
                grace_period=RUNGS[0],
                reduction_factor=REDUCTION,
                # One less, or the end of a run would be a rung too.
                max_t=FULL_RUN - 1,
                stop_last_trials=False,
            )
        # Of Tune's own trial and controller, it reads only the trial's id.
        scheduler, candidate = self._schedulers[setting], SimpleNamespace(trial_id=trial)
        scheduler.on_trial_add(None, candidate)
        verdict = scheduler.on_trial_result(None, candidate, {"rung": rung, "score": score})
        return bool(verdict == scheduler.CONTINUE)


def start_asha(mode: str, known: dict[tuple[int, str], Scores]) -> Any:
    """Starts it on the driver's node, which no pre-emption takes. It ends with its last handle."""
    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    here = on_node(ray.get_runtime_context().get_node_id())
    actor = ray.remote(num_cpus=0, label_selector=here)(Asha)
    return actor.remote(mode, known)


def ask(asha: Any, setting: int, trial: str, rung: int, score: float) -> bool:
    goes_on = asha.goes_on.options(enable_task_events=False)
    try:
        return bool(ray.get(goes_on.remote(setting, trial, rung, score)))
    except ray.exceptions.RayActorError:
        # Running to the end costs only time, and failing would cost the candidate its chance.
        return True
