"""Builds `Results` from plain rows, for tests of what reads them."""

import hashlib

import polars as pl

from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.tables.frames import cell_frame, summary_frame
from orchestrator.description import CELL_COLUMNS, PARAM, Description, WorkloadDescription, encode
from orchestrator.results import METRIC_COLUMNS, PART_COLUMNS, STATE_COLUMNS, Results
from orchestrator.trial import Examples

WORKLOAD_FIELDS = ("metrics", "rules", "default_rules", "eval_only")
COLUMNS = CELL_COLUMNS | STATE_COLUMNS


def build_results(rows, *, points=None, beside=None, **fields):
    """A row is a cell, such as `{"N": 20, "seed": 0, "metrics": {"error": 0.4}}`.

    - `metrics`: each a number, `Examples`, text, or `{step: value}`, where a step may be None.
    - Any column of `Results.cells`: `case`, `draw`, `state`, `cause`, `stale`, `note`... A row with
      metrics is done by default, and one without is pending.
    - `extras`: the rows of the cell's leave-one-out runs, which inherit its parameters.
    - Any other key is a parameter. Write `param.NAME` for one with a column's name.

    `fields` are those of `Description` and of its workload. By default `axes` is all that varies.
    """
    searched = fields.get("searched", ())
    cells, logged, parts = [], {}, []

    def add(row, **columns):
        params = {
            key.removeprefix(PARAM): encode(value)
            for key, value in row.items()
            if key not in COLUMNS and key not in ("metrics", "extras")
        }
        fixed = {name: value for name, value in params.items() if name not in searched}
        cell = _digest([params, row.get("seed", 0), row.get("draw"), columns])
        defaults = {"cell": cell, "trial": cell, "group": _digest(fixed), "seed": 0, "role": "cell"}
        defaults |= {"state": "done" if "metrics" in row else "pending", "stale": False}
        if "metrics" in row:
            defaults |= {"attempts": 1, "seconds": 1.0}
        given = {key: value for key, value in row.items() if key in COLUMNS}
        cells.append(defaults | columns | given | {PARAM + k: v for k, v in params.items()})
        for name, values in row.get("metrics", {}).items():
            for step, value in (values if isinstance(values, dict) else {None: values}).items():
                is_text = isinstance(value, str)
                key = (cells[-1]["cell"], step, name)
                logged[key] = (None, value) if is_text else (float(value), None)
                if isinstance(value, Examples):
                    parts.append((*key, float(value), list(value.parts)))
        return cells[-1]["cell"]

    for row in rows:
        cell = add(row)
        inherited = {k: v for k, v in row.items() if k not in ("metrics", "state", "cell")}
        for extra in row.get("extras", ()):
            add(inherited | extra, role="extra", extra_for=cell)

    params = dict.fromkeys(key for cell in cells for key in cell if key.startswith(PARAM))
    schema = CELL_COLUMNS | dict.fromkeys(params, pl.Categorical()) | STATE_COLUMNS
    table = pl.DataFrame(cells, schema=schema)
    metrics = pl.DataFrame(
        [(*key, *value) for key, value in logged.items()], schema=METRIC_COLUMNS, orient="row"
    )
    asked = table.filter(pl.col("role") == "cell")
    varying = [name.removeprefix(PARAM) for name in params if asked[name].n_unique() > 1]
    workload = {key: fields.pop(key) for key in WORKLOAD_FIELDS if key in fields}
    described = {
        "name": "study",
        "path": "/grids/study.yaml",
        "workload": WorkloadDescription("train", "1", **workload),
        "axes": tuple(name for name in varying if name not in searched),
    }
    grid, parts = Description(**described | fields), pl.DataFrame(parts, PART_COLUMNS, orient="row")
    return Results(grid, table, metrics, points or {}, beside or {}, parts=parts)


def _digest(content):
    return hashlib.blake2b(encode(content).encode(), digest_size=10).hexdigest()


def cell_table(results, rule=None, steps=False):
    return cell_frame(select(results, rule), steps)


def summary_table(results, rule=None):
    return summary_frame(select(results, rule))
