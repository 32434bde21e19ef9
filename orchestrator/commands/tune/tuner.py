"""Runs a set of entries under Ray Tune, which is kept quiet and out of the user's folders."""

from __future__ import annotations

import contextlib
import io
import logging
import math
import pickle
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from ray import cloudpickle, tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

from orchestrator.commands.tune import trainable
from orchestrator.commands.tune.racing import (
    FULL_RUN,
    REDUCTION,
    RUNGS,
    Curve,
    Entry,
    Finish,
    rung,
    score,
)
from orchestrator.errors import OrchError
from orchestrator.scheduler.cluster.connection import Cluster, by_value, environment_set
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.scheduler.policy.decisions import Policy
from orchestrator.scheduler.policy.node_wait import RoomWatch
from orchestrator.scheduler.policy.shares import Share
from orchestrator.scheduler.stop_signals import StopSignals
from orchestrator.scheduler.worker.workspace import Setup
from orchestrator.trial import Rule

_TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # A search is never resumed, and each snapshot would rewrite all of its trials.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
}
LEAST_CPU = 0.01
"""Tune refuses a trial that asks for nothing."""


class Judge:
    """One setting's ASHA, which starts out knowing the curve of a full run."""

    def __init__(self, rule: Rule, full_run: Curve) -> None:
        self.last_step = max(full_run)
        self._asha = ASHAScheduler(
            time_attr="rung",
            metric="score",
            mode=rule.best,
            grace_period=RUNGS[0],
            reduction_factor=REDUCTION,
            # One less, or the end of a run would be a rung too.
            max_t=FULL_RUN - 1,
            stop_last_trials=False,
        )
        firsts = {rung(step, self.last_step): step for step in sorted(full_run, reverse=True)}
        for reached in sorted(firsts.keys() - {0}):
            so_far = {step: value for step, value in full_run.items() if step <= firsts[reached]}
            self.passes("the full run", reached, score(so_far, rule))

    def passes(self, trial: str, reached: int, value: float) -> bool:
        if math.isnan(value):
            return False
        # ASHA reads only a trial's id, and nothing of the controller.
        named: Any = SimpleNamespace(trial_id=trial)
        unused: Any = None
        self._asha.on_trial_add(unused, named)
        decision = self._asha.on_trial_result(unused, named, {"rung": reached, "score": value})
        return decision == ASHAScheduler.CONTINUE


@dataclass(frozen=True)
class Tuner:
    cluster: Cluster
    snapshot: Snapshot
    setup: Setup
    workers: int | None
    signals: StopSignals

    def run(
        self,
        entries: Mapping[str, Entry],
        judges: Mapping[str, Judge],
        tell: Callable[[str, Finish], None],
    ) -> dict[str, Finish]:
        """Both mappings are by trial id. `tell` hears of each ending as it happens."""
        by_value()
        cloudpickle.register_pickle_by_value(trainable)
        execution = self.setup.grid.execution
        share = Policy(execution, [node.size for node in self.cluster.nodes()]).share()
        actor = tune.with_parameters(
            trainable.CandidateActor,
            code=vars(self.snapshot),
            grid=pickle.dumps(self.setup.grid),
            worker_setup=pickle.dumps(self.setup),
            entries=pickle.dumps(dict(entries)),
            gpu=share.gpu > 0,
        )
        bundle = {"CPU": max(share.cpu, LEAST_CPU), "GPU": share.gpu, "memory": share.memory}
        referee = _Referee(judges, tell)
        with tempfile.TemporaryDirectory(prefix="orch-tune-") as folder, _quiet():
            tune.Tuner(
                tune.with_resources(actor, tune.PlacementGroupFactory([bundle])),
                param_space={"trial": tune.grid_search(list(entries))},
                tune_config=tune.TuneConfig(
                    scheduler=referee,
                    max_concurrent_trials=self.workers,
                    reuse_actors=not execution.fresh,
                ),
                run_config=tune.RunConfig(
                    storage_path=folder,
                    verbose=0,
                    callbacks=[_Watch(self.cluster, share, self.signals)],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    failure_config=tune.FailureConfig(max_failures=execution.retries),
                ),
            ).fit()
        died = Finish(failure="its process died, or its node was lost")
        for trial in entries.keys() - referee.finishes.keys():
            referee.note(trial, died)
        return referee.finishes


class _Referee(FIFOScheduler):
    """Hands each result to its own setting's judge, so that algorithms do not race each other."""

    def __init__(self, judges: Mapping[str, Judge], tell: Callable[[str, Finish], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.finishes: dict[str, Finish] = {}
        self._judges = judges
        self._tell = tell

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its scheduler for a restore, which never comes."""
        return {}

    def note(self, trial: str, finish: Finish) -> None:
        self.finishes[trial] = finish
        self._tell(trial, finish)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        name = trial.config["trial"]
        if "problem" in result:
            raise OrchError(f"On {result['hostname']}: {result['problem']}")
        if "finish" in result:
            self.note(name, pickle.loads(result["finish"]))
        if "rung" not in result or self._judges[name].passes(name, result["rung"], result["score"]):
            return self.CONTINUE
        self.note(name, Finish(stopped_at=result["step"]))
        return self.STOP

    def on_trial_complete(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> None:
        if "finish" in result:
            self.note(trial.config["trial"], pickle.loads(result["finish"]))


class _Watch(tune.Callback):
    """Ends the search on a signal, and where Tune would wait forever for a node."""

    def __init__(self, cluster: Cluster, share: Share, signals: StopSignals) -> None:
        self._cluster = cluster
        self._share = share
        self._signals = signals
        self._room = RoomWatch(may_grow=not cluster.embedded)
        self._look_at = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if self._signals.received:
            raise KeyboardInterrupt
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + 1
            self._room.check(self._share, [node.size for node in self._cluster.nodes()])


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment_set(_TUNE))
        stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for logger in map(logging.getLogger, ("ray.tune", "ray.train", "ray.air")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
