"""What Tune runs. Like `cluster.actors`, it travels by value and imports orch from a snapshot."""

from __future__ import annotations

import pickle
import uuid
from typing import Any

from ray import tune

from orchestrator.scheduler.cluster.actors import thaw


class CandidateActor(tune.Trainable):
    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        grid, sources = thaw(shared["code"], shared["grid"])
        from orchestrator.commands.tune.rung_worker import TuningWorker
        from orchestrator.errors import OrchError
        from orchestrator.scheduler.worker.workspace import Workspace

        self._entries = shared["entries"]
        setup = pickle.loads(shared["worker_setup"])
        self._workspace = Workspace(uuid.uuid4().hex, setup, shared["gpu"])
        self._worker = TuningWorker(self._workspace)
        self._problem: str | None = None
        try:
            self._workspace.load(grid, sources)
        except OrchError as error:
            self._problem = str(error)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._problem is None:
            self._worker.end()
            self._worker.begin(pickle.loads(self._entries)[new_config["trial"]])
        return True

    def step(self) -> dict[str, Any]:
        return {"problem": self._problem} if self._problem else self._worker.result()

    def cleanup(self) -> None:
        self._workspace.close()


def report_scores(config: dict[str, Any], scores: dict[str, dict[int, float]]) -> None:
    for rung, score in scores[config["trial"]].items():
        tune.report({"rung": rung, "score": score, "recalled": True})
