"""Any rows give the same result in every format, whenever their files are read."""

import json
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from orchestrator.grid.file.keys.metric_sources import WANDB, Source
from orchestrator.scheduler.scripts.collector import Collector
from orchestrator.scheduler.scripts.logs.wandb_calls import prepare_wandb
from orchestrator.trial import Trial

NAMES = ("loss", "acc", "f1")
PRINTED = r"(?:step (?P<step>\d+))? loss (?P<loss>\S*) acc (?P<acc>\S*) f1 (?P<f1>\S*)$"


@st.composite
def logs(draw):
    """Steps that rise, repeat, go back or are missing. No two values are equal."""
    moves = draw(st.sampled_from([[1], [None], [0, 1, 5], [-7, -1, 0, 1, 5], [-3, 0, 1, None]]))
    numbers = draw(st.permutations(range(1, 37)))
    rows, step = [], 0
    for move in draw(st.lists(st.sampled_from(moves), min_size=1, max_size=12)):
        step = max(0, step + (move or 0))
        names = draw(st.lists(st.sampled_from(NAMES), min_size=1, unique=True))
        rows.append((None if move is None else step, {name: numbers.pop() / 8 for name in names}))
    return rows


def fields(step, values):
    return values if step is None else {"step": step, **values}


def as_csv(rows):
    lines = [["step", *NAMES], *([fields(*r).get(n, "") for n in ["step", *NAMES]] for r in rows)]
    return "".join(",".join(map(str, line)) + "\r\n" for line in lines).encode()


def as_json_lines(rows):
    return "".join(json.dumps(fields(*row)) + "\n" for row in rows).encode()


def as_trainer_state(rows):
    return json.dumps({"log_history": [fields(*row) for row in rows]}).encode()


def as_printed(rows):
    lines = (
        ("" if step is None else f"step {step}") + "".join(f" {n} {v.get(n, '')}" for n in NAMES)
        for step, v in rows
    )
    return "\r\n".join(lines).encode()


def as_wandb_calls(rows):
    calls = ({"run": "r", "log": values, "step": step, "commit": True} for step, values in rows)
    return "".join(json.dumps(call) + "\n" for call in calls).encode()


def as_events(rows):
    with tempfile.TemporaryFile() as file:
        for step, values in rows:
            scalars = [Summary.Value(tag=name, simple_value=v) for name, v in values.items()]
            event = Event(step=step, summary=Summary(value=scalars))
            RecordWriter(file).write(event.SerializeToString())
        file.seek(0)
        return file.read()


FORMATS = {
    "own": (as_json_lines, None, "own.jsonl"),
    "csv": (as_csv, Source("csv", "log"), "trial/log"),
    "jsonl": (as_json_lines, Source("jsonl", "log"), "trial/log"),
    "json": (as_trainer_state, Source("json", "log"), "trial/log"),
    "stdout": (as_printed, Source("stdout", PRINTED), None),
    "wandb": (as_wandb_calls, WANDB, "wandb/calls.jsonl"),
    "tensorboard": (as_events, Source("tensorboard", "events.tfevents"), "trial/events.tfevents"),
}


def read_back(kind, rows, looks, overwritten):
    """`looks` are the shares of the bytes after which orch looks, often within a line."""
    write, source, name = FORMATS[kind]
    with tempfile.TemporaryDirectory() as folder:
        top, trial = Path(folder), Trial()
        trial.dir = top / "trial"
        trial.dir.mkdir()
        (top / "own.jsonl").touch()
        prepare_wandb(top / "wandb", trial.dir)
        sources = {source: str(top / name) if name else PRINTED} if source else {}
        collector = Collector(trial, top / "own.jsonl", sources, top / "history")
        if kind in ("csv", "jsonl", "json"):
            (top / name).write_bytes(write(overwritten))
            collector.collect(now=True)
            (top / name).write_bytes(b"")
        data, start = write(rows), 0
        for end in [*(int(share * len(data)) for share in sorted(looks)), len(data)]:
            if name is not None:
                with (top / name).open("ab") as file:
                    file.write(data[start:end])
            elif end > start:
                collector.printed.hear(data[start:end])
            start = end
            collector.collect(now=True)
        collector.printed.hear(b"")
        collector.close(ended_well=True)
        trial.finish_log()
        return trial.values


def curves(values):
    """As selection reads them: a value without a step comes last."""
    keys = sorted(values, key=lambda key: (key.step is None, key.step))
    return {name: [values[key] for key in keys if key.name == name] for name in NAMES}


@settings(max_examples=60)
@given(logs(), st.lists(st.floats(0, 1), max_size=3), logs())
def test_any_rows_in_any_format_read_at_any_moments_give_the_same_curves(rows, looks, overwritten):
    trial = Trial()
    for step, values in rows:
        trial.record(values, step)
    trial.finish_log()
    # Equal curves have the same maximum, minimum and last value.
    written = {name: [values[name] for _, values in rows if name in values] for name in NAMES}
    with_steps = {row[0] is not None for row in rows}
    for kind in FORMATS:
        if kind == "tensorboard" and False in with_steps:
            continue
        found = read_back(kind, rows, looks, overwritten)
        assert found == read_back(kind, rows, [], []), kind
        assert curves(found) == written, kind
        assert found == trial.values, kind
    assert curves(trial.values) == written
