"""Runs a set of entries under Ray Tune, which is kept quiet and out of the user's folders."""

from __future__ import annotations

import contextlib
import io
import logging
import math
import pickle
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import ray
from ray import cloudpickle, tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

from orchestrator.commands.tune import trainable
from orchestrator.commands.tune.racing import FULL_RUN, REDUCTION, RUNGS, Entry, Finish, Scores
from orchestrator.errors import Interrupted, OrchError
from orchestrator.scheduler.cluster.connection import Cluster, by_value, environment_set
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.scheduler.policy.decisions import Policy
from orchestrator.scheduler.policy.node_wait import NodeWait
from orchestrator.scheduler.policy.resources import ResourceRequest
from orchestrator.scheduler.stop_signals import StopSignals
from orchestrator.scheduler.worker.relay import Relay
from orchestrator.scheduler.worker.trial_loop import StoreAddress
from orchestrator.scheduler.worker.workspace import WorkerConfig
from orchestrator.store.files import Files
from orchestrator.trial import Rule

_TUNE = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # Tune never restores a search, and each snapshot would rewrite all of its trials.
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",
}
LEAST_CPU = 0.01
"""Tune refuses a trial that asks for nothing."""

Judges = Mapping[str, ASHAScheduler]
"""By trial id."""
Tell = Callable[[str, Finish], None]


def judge(rule: Rule) -> ASHAScheduler:
    """Each setting has its own, so that algorithms do not race each other."""
    return ASHAScheduler(
        time_attr="rung",
        metric="score",
        mode=rule.best,
        grace_period=RUNGS[0],
        reduction_factor=REDUCTION,
        # One less, or the end of a run would be a rung too.
        max_t=FULL_RUN - 1,
        stop_last_trials=False,
    )


class Tuner:
    def __init__(
        self,
        cluster: Cluster,
        snapshot: Snapshot,
        setup: WorkerConfig,
        files: Files,
        workers: int | None,
        signals: StopSignals,
    ) -> None:
        actors = by_value()
        cloudpickle.register_pickle_by_value(trainable)
        self.cluster = cluster
        self.signals = signals
        self.execution = setup.grid.execution
        self.board = ray.remote(num_cpus=0, max_restarts=-1)(actors.Board).remote()
        self._snapshot = snapshot
        self._setup = setup
        self._workers = workers
        # An embedded cluster is sure to reach the store, which need not exist before it is used.
        self._store = StoreAddress(files.url, "id", "" if cluster.embedded else uuid.uuid4().hex)
        self._relay = None
        if not cluster.embedded:
            with contextlib.suppress(OSError):
                files.write(self._store.file, self._store.text.encode())
            self._relay = Relay(files, ray.remote(num_cpus=0)(actors.RelayQueue).remote())

    def close(self) -> None:
        ray.kill(self.board)
        if self._relay is not None:
            self._relay.close()

    def run(self, entries: Mapping[str, Entry], judges: Judges, tell: Tell) -> None:
        """`entries` are by trial id. `tell` hears of each ending as it happens."""
        share = Policy(self.execution, [node.size for node in self.cluster.nodes()]).request()
        actor = tune.with_parameters(
            trainable.CandidateActor,
            code=vars(self._snapshot),
            grid=pickle.dumps(self._setup.grid),
            search=pickle.dumps((self._setup, self._store, dict(entries))),
            board=self.board,
            mailbox=self._relay and self._relay.mailbox,
            gpu=share.gpu > 0,
        )
        watch = _Watch(self, share, tell)
        self._fit(actor, entries, judges, watch, self._workers)
        for trial in entries.keys() - watch.ended:
            tell(trial, Finish(failure="its process died, or its node was lost"))

    def recall(self, scores: Mapping[str, Scores], judges: Judges) -> None:
        """Lets the judges know these trials' scores, from Tune trials that only report them."""
        report = tune.with_parameters(trainable.report_scores, scores=dict(scores))
        watch = _Watch(self, ResourceRequest(LEAST_CPU), lambda trial, finish: None)
        self._fit(report, scores, judges, watch, 1)

    def _fit(
        self, what: Any, trials: Iterable[str], judges: Judges, watch: _Watch, at_once: int | None
    ) -> None:
        execution, share = self.execution, watch.share
        bundle = {"CPU": max(share.cpu, LEAST_CPU), "GPU": share.gpu, "memory": share.memory}
        with tempfile.TemporaryDirectory(prefix="orch-tune-") as folder, _quiet():
            tune.Tuner(
                tune.with_resources(what, tune.PlacementGroupFactory([bundle])),
                param_space={"trial": tune.grid_search(list(trials))},
                tune_config=tune.TuneConfig(
                    scheduler=_BySetting(judges),
                    max_concurrent_trials=at_once,
                    reuse_actors=not execution.fresh,
                ),
                run_config=tune.RunConfig(
                    storage_path=folder,
                    verbose=0,
                    callbacks=[watch],
                    checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                    failure_config=tune.FailureConfig(max_failures=execution.retries),
                ),
            ).fit()


class _BySetting(FIFOScheduler):
    """Hands each of Tune's trials, and its results, to the judge of its setting."""

    def __init__(self, judges: Judges) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._judges = judges

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its scheduler for a restore, which never comes."""
        return {}

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        if asha := self._judges.get(trial.config["trial"]):
            asha.on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if "rung" not in result:
            return self.CONTINUE
        verdict = self.STOP
        if not math.isnan(result["score"]):
            asha = self._judges[trial.config["trial"]]
            verdict = asha.on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if "recalled" in result else verdict


class _Watch(tune.Callback):
    """Tells of endings. Ends the search on a signal, or where Tune would wait for ever."""

    def __init__(self, tuner: Tuner, share: ResourceRequest, tell: Tell) -> None:
        self.share = share
        self.ended: set[str] = set()
        self._tuner = tuner
        self._tell = tell
        self._node_wait = NodeWait(may_grow=not tuner.cluster.embedded)
        self._look_at = 0.0
        self._error: Exception | None = None
        """Raised at the next step, since Tune wraps one from a result in a traceback."""
        self._stop_by = math.inf
        self._workers: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if self._error:
            raise self._error
        if self._tuner.signals.received:
            self._stop(trials)
        elif time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + 1
            self._node_wait.check(self.share, [node.size for node in self._tuner.cluster.nodes()])

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        if "problem" in result:
            self._error = OrchError(f"On {result['hostname']}: {result['problem']}")
        # At a rung, `finish` is what holds if the candidate is stopped there.
        if "finish" in result and (result["done"] or "rung" not in result):
            self.ended.add(trial.config["trial"])
            self._tell(trial.config["trial"], pickle.loads(result["finish"]))

    def _stop(self, trials: list[Any]) -> None:
        """Gives the running candidates `grace` to checkpoint."""
        self._stop_by = min(self._stop_by, time.monotonic() + self._tuner.execution.grace)
        with contextlib.suppress(ray.exceptions.RayError):
            self._workers |= set(
                ray.get(self._tuner.board.collect.remote(self._workers), timeout=1)
            )
        running = [trial for trial in trials if trial.status == "RUNNING"]
        if time.monotonic() > self._stop_by or all(
            "checkpointed" in t.last_result for t in running
        ):
            raise Interrupted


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
