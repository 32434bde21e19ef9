"""Experiment grids on Ray: `submit`, `load` and `summarize`, and the workload contract."""

from orchestrator.api import load, submit, summarize
from orchestrator.errors import InputError, Interrupted, OrchError
from orchestrator.trial import Metric, ParameterError, Rule, Trial, workload

__all__ = [
    "InputError",
    "Interrupted",
    "Metric",
    "OrchError",
    "ParameterError",
    "Rule",
    "Trial",
    "load",
    "submit",
    "summarize",
    "workload",
]
