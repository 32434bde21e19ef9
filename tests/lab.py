"""A folder in which tests use `orch` as a user would: in real processes."""

import contextlib
import io
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import polars as pl

from orchestrator.cli import app
from orchestrator.scheduler.cluster.connection import environment_set

ORCH = [sys.executable, "-m", "orchestrator"]
GRIDS = Path(__file__).resolve().parents[1] / "grids"
PATIENCE = 400
"""Seconds after which something counts as hung. No test asserts on speed."""


def wait_for(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


class Lab:
    def __init__(self, folder, environment=None):
        self.folder = folder
        self.environment = dict(environment or {})
        self.prefix = []
        self.command = ORCH
        self._started = []

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"))
        return file

    def edit(self, name, old, new):
        file = self.folder / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def lines(self, name):
        file = self.folder / name
        return file.read_text().splitlines() if file.exists() else []

    def start(self, *words, command=None, **options):
        process = subprocess.Popen(
            [*self.prefix, *(command or self.command), *map(str, words)],
            cwd=self.folder,
            env=os.environ | self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )
        self._started.append(process)
        return process

    def finish(self, process, code=0):
        out, err = process.communicate(timeout=PATIENCE)
        assert process.returncode == code, f"exit {process.returncode}\n{out}\n{err}"
        return subprocess.CompletedProcess(process.args, code, out, err)

    def orch(self, *words, code=0):
        return self.finish(self.start(*words), code)

    def python(self, source, code=0):
        return self.finish(
            self.start("-c", textwrap.dedent(source), command=[sys.executable]), code
        )

    def plan(self, *words):
        return json.loads(self.orch("plan", "--json", *words).stdout)

    def read(self, *words):
        """A command that only reads the store, in this process if it can, which saves a second."""
        # A grid's path can make it import the workload, which has to stay out of this process.
        if self.prefix or any(str(word).endswith(".yaml") for word in words):
            return self.orch(*words).stdout
        with (
            contextlib.chdir(self.folder),
            environment_set(self.environment),
            contextlib.redirect_stdout(io.StringIO()) as printed,
        ):
            app(list(map(str, words)), standalone_mode=False)
        return printed.getvalue()

    def status(self, *words):
        return json.loads(self.read("status", "--json", *words))

    def export(self, *words):
        self.read("export", "-o", "export.table.parquet", *words)
        return pl.read_parquet(self.folder / "export.table.parquet")

    def records(self, store="results"):
        return pl.read_parquet(self.folder / store / "**/*.parquet")

    def close(self):
        for process in self._started:
            process.kill()
            process.communicate()
