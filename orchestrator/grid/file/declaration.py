"""Every key of a grid file. Those of `Execution` and of `View` are declared on their fields."""

from __future__ import annotations

from typing import Literal

from orchestrator.description import View
from orchestrator.grid.file.keys import forms
from orchestrator.grid.file.keys.needs import NEED
from orchestrator.grid.file.schema import either, mapping, one_or_many, schema_of
from orchestrator.grid.file.spec import Execution
from orchestrator.grid.values.search_spaces import KINDS
from orchestrator.keys import Form, Key, Schema, keys_of

RANGE = {
    "from": Key(int | float, "The first value.", required=True),
    "to": Key(int | float, "The last value.", required=True),
    "step": Key(int | float, "Added to each value for the next. It is 1 if left out."),
    "times": Key(int | float, "Multiplies each value for the next."),
}
FIRST_STAGE = 10
FIRST_LOOK = 3
ADAPTIVE = {
    "min": Key(
        int,
        f"The seeds that every group runs first: {FIRST_STAGE}, or {FIRST_LOOK} with `until`.",
        least=2,
    ),
    "max": Key(int, "The most seeds for one group.", least=2, required=True),
    "half_width": Key(float, "Half the width that the 95% interval should have.", above=0),
    "metric": Key(str, "The metric whose interval counts."),
    "until": Key(
        Literal["decided"], "In place of those two: add seeds where the first view is undecided."
    ),
}
DRAWS = Key(int, "How many settings to try. Draw 0 takes its values from `params`.", 20, least=1)
VIEW = schema_of(View)

_LIST = {"type": "array", "minItems": 1}
_AXIS = either(_LIST, mapping(RANGE), {"not": {"type": ["array", "null"]}})
_SPACE = {"type": "object", "propertyNames": {"enum": list(KINDS)}, "maxProperties": 1}
_LEVEL = {
    "params": Key(dict, "Values that are the same in every cell."),
    "axes": Key(
        Form({"type": "object", "additionalProperties": _AXIS}),
        "[Values to try in every combination](#axes): a list or a range for each parameter.",
    ),
    "search": Key(
        Form(mapping({"draws": DRAWS}, _SPACE | {"additionalProperties": _LIST})),
        "[Parameters to draw at random](#search). `draws` is 20 unless you give it.",
    ),
}
LIMITS = {name: keys_of(Execution)[name] for name in ("resources", "timeout")}
CASE = {"label": Key(forms.LABEL, "The case's name in reports."), **_LEVEL, **LIMITS}
GRID = {
    "description": Key(str, "The question that the grid asks, for the report.", ""),
    "workload": Key(
        str, "A built-in's name, `file.py:function` beside the grid, or `module:function`."
    ),
    "command": Key(
        forms.COMMAND, "[A script to run](guides/scripts.md), with placeholders for its parameters."
    ),
    "needs": Key(
        Form({"type": "object", "additionalProperties": either(str, mapping(NEED))}),
        "[Earlier grids to go on from](guides/stages.md), as in `{base: pretrain.yaml}`.",
    ),
    **_LEVEL,
    "cases": Key(
        Form(one_or_many(mapping(CASE, others=True))),
        "[Sets of values that belong together](#cases). Each is crossed with the axes.",
    ),
    "exclude": Key(
        list[dict[str, object]],
        "Combinations to leave out. A cell is dropped if it matches every key of an entry.",
    ),
    "seeds": Key(
        Form(either(*forms.SEEDS.schema["anyOf"], mapping(ADAPTIVE)), forms.SEEDS.read),
        "A count, a list, or [as many as a question needs](#adaptive-seeds).",
        range(1),
        "1",
    ),
    "leave_one_out": Key(bool, "Adds the runs that the selection rule of that name needs.", False),
    "select": Key(
        forms.RULE,
        "Which step of a trial counts: `{max: METRIC}`, `{min: METRIC}`, or the name of a "
        "[selection rule](statistics.md#selection-rules). With `over: [lr]` it also "
        "[chooses among an axis](#choosing-among-an-axis).",
        (None, ()),
        shown="The workload's",
    ),
    "derived": Key(
        Form({"type": "object", "additionalProperties": {"type": "string"}}),
        "[Metrics that are worked out from others](#derived-metrics), as in `{ppl: exp(loss)}`.",
    ),
    "labels": Key(
        dict[str, str],
        "[Names for people](report.md#labels) of axes, metrics and values, as in `{erm: ERM}`.",
        {},
    ),
    "report": Key(
        Form(one_or_many(VIEW)),
        "What the report shows: one [view](report.md#views) or a list of them.",
    ),
    **keys_of(Execution),
}


def grid_schema() -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "orch grid",
        **mapping(GRID),
        "oneOf": [{"required": ["workload"]}, {"required": ["command"]}],
    }
