"""The JSON Schema of a grid file. The reader takes its valid keys from here."""

from __future__ import annotations

from typing import Any, get_args, get_type_hints

from orchestrator.description import View
from orchestrator.grid.values.search_spaces import KINDS

Schema = dict[str, Any]


def _mapping(properties: Schema, *required: str, others: Schema | bool = False) -> Schema:
    schema = {"type": "object", "properties": properties, "additionalProperties": others}
    return schema | ({"required": list(required)} if required else {})


def _of(*types: str, about: str = "", **rules: Any) -> Schema:
    described = {"description": about} if about else {}
    return described | {"type": types[0] if len(types) == 1 else list(types)} | rules


def _either(about: str, *forms: Schema) -> Schema:
    return {"description": about, "anyOf": list(forms)}


def _one_or_many(about: str, item: Schema) -> Schema:
    return _either(about, item, _of("array", items=item))


RANGE = _mapping({key: _of("number") for key in ("from", "to", "step", "times")}, "from", "to")
RESOURCES = _mapping(
    {
        "cpu": _of("number", about="Cores for each trial.", exclusiveMinimum=0),
        "gpu": _either("GPUs for each trial.", _of("number", minimum=0), {"const": "auto"}),
        "memory": _of("string", "integer", about="Host memory for each trial, such as 4GB."),
    }
)
ADAPTIVE = _mapping(
    {
        "min": _of("integer", about="Seeds in the first stage. Default 10.", minimum=2),
        "max": _of("integer", about="The most seeds for one group.", minimum=2),
        "half_width": _of("number", about="Of the 95% interval.", exclusiveMinimum=0),
        "metric": _of("string"),
    },
    "max",
    "half_width",
    "metric",
)
VIEW = _mapping(
    {
        "kind": {"enum": list(get_args(get_type_hints(View)["kind"]))},
        "title": _of("string"),
        "x": _of("string", about="The parameter on the horizontal axis."),
        "y": _of("string", about="The metric."),
        "color": _of("string", about="A curve for each value of this parameter."),
        "facet": _one_or_many("A panel for each value of these parameters.", _of("string")),
        "rows": _of("string"),
        "columns": _of("string"),
        "average": _of("boolean", about="Adds a table's column of averages."),
        "where": _of("object", about="The cells to show. A list means any of its values."),
        "baseline": _of("object", about="What the others are compared with.", maxProperties=1),
        "better": {"enum": ["lower", "higher"]},
        "tolerance": _of("number", about="A curve is flat if it stays within this.", minimum=0),
        "goal": _of("number", about="The value for which a scaling fit gives the data needed."),
        "log_x": _of("boolean"),
        "log_y": _of("boolean"),
        "published": _of("string", about="A CSV file of values to draw beside these."),
        "beside": _of("string", about="Another grid, whose metrics are set beside these."),
    }
)
_AXES = _of(
    "object",
    about="Every combination of these values. An axis is a list, or a range with both ends.",
    additionalProperties={
        "anyOf": [_of("array", minItems=1), RANGE, {"not": _of("array", "null")}]
    },
)
_SPACE = _mapping({kind: _of("array", minItems=1) for kind in KINDS}) | {"maxProperties": 1}
_SEARCH = {"description": "Draws parameters anew for each seed."} | _mapping(
    {"draws": _of("integer", about="Draw 0 is `params`. Default 20.", minimum=1)}, others=_SPACE
)
CASE = _mapping(
    {"label": _of("string", "number"), "params": _of("object"), "axes": _AXES, "search": _SEARCH},
    others=True,
)
GRID = _mapping(
    {
        "description": _of("string", about="The question that the grid asks."),
        "workload": _of("string", about="A built-in, file.py:function or module:function."),
        "command": _one_or_many("A script to run, with {name} placeholders.", _of("string")),
        "params": _of("object", about="The same in every cell."),
        "axes": _AXES,
        "cases": _one_or_many("Settings that belong together, each crossed with the axes.", CASE),
        "exclude": _one_or_many("Drops the cells that match every key of one.", _of("object")),
        "search": _SEARCH,
        "seeds": _either(
            "A count, a list, or as many as an interval needs.",
            _of("integer", minimum=1),
            _of("array", items=_of("integer", minimum=0), minItems=1),
            ADAPTIVE,
        ),
        "leave_one_out": _of("boolean", about="Adds the runs that the rule of this name needs."),
        "resources": RESOURCES,
        "timeout": _of("string", "number", about="For each attempt, such as 90s or 1h30m."),
        "retries": _of("integer", about="After a workload's own exception.", minimum=0),
        "isolation": {
            "description": "fresh: a process for each trial.",
            "enum": ["reuse", "fresh"],
        },
        "keep_models": _of("boolean", about="Stores each trial's model."),
        "checkpoint_every": _of("string", "number", about="Default 5m."),
        "select": _either(
            "The default selection rule.",
            _of("string"),
            _mapping({"max": _of("string")}, "max"),
            _mapping({"min": _of("string")}, "min"),
        ),
        "report": _one_or_many("The views of the report.", VIEW),
    }
)


def grid_schema() -> Schema:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "orch grid",
        **GRID,
        "oneOf": [{"required": ["workload"]}, {"required": ["command"]}],
    }
