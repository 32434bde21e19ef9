"""Experiment grids on Ray: `submit`, `load`, `summarize`, `figure`, and the workload contract."""

from orchestrator.api import figure, load, submit, summarize
from orchestrator.errors import InputError, Interrupted, OrchError
from orchestrator.trial import Examples, Input, Metric, ParameterError, Rule, Trial, workload

__all__ = [
    "Examples",
    "Input",
    "InputError",
    "Interrupted",
    "Metric",
    "OrchError",
    "ParameterError",
    "Rule",
    "Trial",
    "figure",
    "load",
    "submit",
    "summarize",
    "workload",
]
