"""`orch bundle`: a grid, the code as it ran, its results and its report, in one zip."""

from __future__ import annotations

import json
import os
import re
import shlex
import tempfile
import time
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from orchestrator.commands.confirmation import left_out_lines
from orchestrator.description import PARAM, Description, param_names
from orchestrator.errors import InputError
from orchestrator.grid.values.canonical import scalars
from orchestrator.planning.grid_lookup import open_grid, open_latest, report_results
from orchestrator.report.page.assembly import write_report
from orchestrator.request import Request
from orchestrator.results import Results
from orchestrator.store.files import Files, FolderFiles
from orchestrator.store.grids import Submit, saved_names, saved_submits
from orchestrator.store.opening import create_store, open_store
from orchestrator.store.reading.history import shows_code
from orchestrator.store.upkeep.bundle_files import BUNDLED
from orchestrator.store.upkeep.saved_code import (
    BUILT_IN,
    Sources,
    add_to_zip,
    code_as_read,
    code_on_disk,
    laid_out,
)
from orchestrator.store.upkeep.transfer import Transfer, bare_cause
from orchestrator.store.workload_notes import copy_defaults
from orchestrator.terminal import say, show
from orchestrator.words import counted, flag_words, size

CONFIGURATIONS = (".yaml", ".yml", ".toml", ".gin", ".json")
LARGEST_CONFIGURATION = 1 << 20
_FILE_NAME = re.compile(rb"(?<![\w./-])[\w.][\w./-]{0,200}\.\w{1,8}\b")


def bundle(
    request: Request, output: Path | None, include: Sequence[Path], with_files: bool
) -> None:
    files = open_store(request.store)
    grid, cells = open_grid(files, request)
    stem = Path(grid.name).name
    output = output or Path(f"{stem}.zip")
    if output.suffix.lower() != ".zip":
        raise InputError(f"cannot write a bundle to {output}: name it .zip")
    results = report_results(files, grid, cells)
    if not with_files:
        results = _without_output(results)
    sources = _sources(files, results, cells, include)
    grid_file, placed = laid_out(grid, sources) if grid.path else ("", {})
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        # Beside the output, so that the finished zip can be moved into place.
        with tempfile.TemporaryDirectory(prefix=".orch-bundle-", dir=output.parent) as scratch:
            folder = Path(scratch)
            copied = _copy_results(files, FolderFiles(folder / BUNDLED), grid, cells, with_files)
            write_report(results, folder / "report.html")
            made = {"report.html": (folder / "report.html").read_bytes()}
            made["README.md"] = _readme(results, grid_file).encode()
            with zipfile.ZipFile(folder / "bundle.zip", "w", strict_timestamps=False) as archive:
                add_to_zip(archive, made | placed)
                for name in sorted(FolderFiles(folder / BUNDLED).walk("")):
                    archive.write(folder / BUNDLED / name, f"{BUNDLED}/{name}")
            (folder / "bundle.zip").replace(output)
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror or error}") from error
    done = results.cells.filter(role="cell", state="done").height
    own = sorted(name for name in placed if f"{BUILT_IN}/" not in name)
    show(
        f"Wrote {output} ({size(output.stat().st_size)}): {counted(done, 'result')}, the report"
        + (f", and these files: {', '.join(own)}." if own else ".")
    )
    if with_files:
        for line in left_out_lines(copied):
            show(line)
    elif copied.folders or copied.pickles.height:
        show("Left out: the trials' folders and kept models, which --files adds.")


def _without_output(results: Results) -> Results:
    cells = results.cells.with_columns(cause=bare_cause().cast(pl.Categorical))
    beside = {name: _without_output(other) for name, other in results.beside.items()}
    return replace(results, cells=cells, beside=beside)


def _copy_results(
    files: Files, copy: Files, grid: Description, cells: pl.DataFrame, with_files: bool
) -> Transfer:
    grids = [(grid, cells)]
    grids += [
        open_latest(files, n) for n in saved_names(files) if n in {v.beside for v in grid.views}
    ]
    # A merge tells by a submit's time which parameters its workload had.
    times = {submit.grid.name: submit.submitted for submit in saved_submits(files)}
    create_store(copy)
    for each, _ in grids:
        copy_defaults(files, copy, each.workload.name, each.workload.version)
    transfer = Transfer(
        files,
        copy,
        only=[(Submit(each, times.get(each.name, time.time_ns()), ""), own) for each, own in grids],
        history=shows_code(grid, cells),
        output=with_files,
        folders=with_files,
        pickles=with_files,
    )
    transfer.run()
    return transfer


def _sources(
    files: Files, results: Results, cells: pl.DataFrame, include: Sequence[Path]
) -> Sources:
    grid = results.grid
    if grid.path is None:
        return {}
    folder = Path(grid.path).parent
    sources = _code_as_it_ran(files, results, cells)
    for file in [*_named_files(grid, cells, folder), *_included(include)]:
        sources.setdefault(os.path.relpath(file, folder), file.read_bytes())
    if absent := _mentioned(sources, folder, Path(grid.path).name):
        say(
            f"warning: the code mentions {', '.join(absent)}, which the bundle leaves out. "
            "If a rerun needs it and it is no secret, add it with --include."
        )
    if any(file in grid.text for file in grid.workload.files):
        say("warning: the grid names its code by an absolute path, which a rerun has to change.")
    return sources


def _code_as_it_ran(files: Files, results: Results, cells: pl.DataFrame) -> Sources:
    grid = results.grid
    last_runs = results.cells.group_by(ran="ran_code").agg(pl.col("finished").max()).drop_nulls()
    ran: Sources = {}
    differing = False
    for sources in code_as_read(files, last_runs.sort("finished")["ran"].to_list()):
        differing |= any(ran.get(name, text) != text for name, text in sources.items())
        ran |= sources
    if differing:
        say(
            "warning: the results ran under several versions of the code. The newest is beside the "
            f"grid, and all are in {BUNDLED}/code."
        )
    # The code of now serves cells that have not run, and the results of a release that saved none.
    return code_on_disk(grid, cells) | ran


def _named_files(grid: Description, cells: pl.DataFrame, folder: Path) -> Iterator[Path]:
    """Published values, and the configurations that parameters name, in the grid's folder."""
    names = [view.published for view in grid.views if view.published]
    for name in param_names(cells):
        texts = cells[PARAM + name].unique().drop_nulls().cast(pl.String)
        for text in texts.filter(texts.str.contains_any(list(CONFIGURATIONS))):
            names += [v for v in scalars(json.loads(text)) if str(v).endswith(CONFIGURATIONS)]
    for file in (Path(os.path.normpath(folder / name)) for name in names):
        is_here = folder in file.parents and os.access(file, os.R_OK) and file.is_file()
        if is_here and file.stat().st_size <= LARGEST_CONFIGURATION:
            yield file


def _included(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.exists():
            raise InputError(f"--include {path}: there is no such file or folder")
        place = path.parent.resolve() / path.name
        yield from filter(Path.is_file, [place, *place.rglob("*")])


def _mentioned(sources: Sources, folder: Path, grid_file: str) -> list[str]:
    own = (text for name, text in sources.items() if not name.startswith(f"{BUILT_IN}/"))
    words = {os.path.normpath(name.decode()) for text in own for name in _FILE_NAME.findall(text)}
    return sorted(
        n
        for n in words - {*sources, grid_file}
        if os.access(folder / n, os.R_OK) and (folder / n).is_file()
    )


def _readme(results: Results, grid_file: str) -> str:
    grid = results.grid
    packages = {
        f"{name} {version}"
        for text in results.cells["packages"].drop_nulls().unique()
        for name, version in json.loads(text).items()
    }
    submit = shlex.join(["orch", "submit", grid_file, *flag_words(grid.sets, grid.wheres)])
    export = shlex.join(["orch", "export", grid.name, "--store", BUNDLED, "-o", "cells.csv"])
    paragraphs = [
        f"# {grid.name}",
        grid.summary,
        f"Open `report.html` to see the results. `{BUNDLED}` is an orch store that holds them: "
        f"read it with `{export}`, or add it to your store with "
        "`orch merge`. Neither runs any code from this bundle.",
        grid_file and "To run the code again, into a new store `results`:",
        grid_file and f"    {submit} --report",
        packages and f"It ran with {', '.join(sorted(packages))}. Datasets are not included.",
    ]
    return "\n\n".join(str(paragraph) for paragraph in paragraphs if paragraph) + "\n"
