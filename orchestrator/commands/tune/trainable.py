"""What Tune runs. Like `cluster.actors`, it travels by value and imports orch from a snapshot."""

from __future__ import annotations

import pickle
from typing import Any

from ray import tune

from orchestrator.scheduler.cluster.actors import install_snapshot


class CandidateActor(tune.Trainable):
    def setup(self, config: dict[str, Any], **shared: Any) -> None:
        grid, sources = install_snapshot(shared["code"], shared["grid"])
        from orchestrator.commands.tune.rung_worker import RungWorker

        setup, store, self._entries = pickle.loads(shared["search"])
        self._worker = RungWorker(grid, sources, setup, store, shared)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if self._worker.problem is None:
            self._worker.end()
            self._worker.begin(self._entries[new_config["trial"]])
        return True

    def step(self) -> dict[str, Any]:
        return {"problem": self._worker.problem} if self._worker.problem else self._worker.result()

    def cleanup(self) -> None:
        self._worker.close()


def report_scores(config: dict[str, Any], scores: dict[str, dict[int, float]]) -> None:
    for rung, score in scores[config["trial"]].items():
        tune.report({"rung": rung, "score": score, "recalled": True})
