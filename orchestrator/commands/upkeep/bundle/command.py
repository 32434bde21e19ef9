"""Writes the zip, and says what it holds and what it leaves out."""

from __future__ import annotations

import json
import shlex
import tempfile
import time
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from orchestrator.commands.upkeep.bundle.layout import (
    BUILT_IN,
    add_to_zip,
    laid_out,
)
from orchestrator.commands.upkeep.bundle.sources import (
    BundledFiles,
    collect_sources,
    private_sources,
)
from orchestrator.commands.upkeep.confirmation import first_few, left_out_lines
from orchestrator.description import GridCells
from orchestrator.errors import InputError
from orchestrator.planning.lookup.grid_lookup import open_grid, open_latest
from orchestrator.planning.lookup.results_lookup import report_results
from orchestrator.privacy import HIDDEN
from orchestrator.report.page.assembly import write_report
from orchestrator.request import Request
from orchestrator.results import Results
from orchestrator.store.files import Files, FolderFiles
from orchestrator.store.opening import create_store, open_store
from orchestrator.store.reading.history import shows_code
from orchestrator.store.reading.inputs import earlier_stages
from orchestrator.store.reading.queries import read_results
from orchestrator.store.saved_grids.submits import Submit, saved_submits
from orchestrator.store.staleness.workload_notes import copy_defaults
from orchestrator.store.upkeep.bundle_files import BUNDLED
from orchestrator.store.upkeep.inventory import RESULT, StoreInventory
from orchestrator.store.upkeep.transfer import BundleScope, Transfer, bare_cause
from orchestrator.terminal import show
from orchestrator.words import counted, flag_words, size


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
    saved = {submit.grid.name: submit for submit in saved_submits(files)}
    # A saved grid that came with a copied store can name any file on this machine.
    own_grids = {name for name, submit in saved.items() if submit.is_own(files)}
    is_own = request.path is not None or grid.name in own_grids
    contents = collect_sources(files, results, include, read_code=is_own)
    earlier = [
        (read_results(files, stage, needed, every_step=False, for_means=False), needed)
        for stage, needed in earlier_stages(files, grid, cells)
    ]
    for stage, _ in earlier:
        is_own = stage.grid.name in own_grids
        contents.add_stage(collect_sources(files, stage, [], read_code=is_own), stage.grid, grid)
    grid_file, placed = ("", {}) if grid.is_imported else laid_out(grid, contents.sources)
    scope = _scope(files, results, GridCells(grid, cells), earlier, saved, with_files)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        # Beside the output, so that the finished zip can be moved into place.
        with tempfile.TemporaryDirectory(prefix=".orch-bundle-", dir=output.parent) as scratch:
            folder = Path(scratch)
            copied = _copy_results(files, FolderFiles(folder / BUNDLED), scope)
            write_report(results, folder / "report.html")
            made = {"report.html": (folder / "report.html").read_bytes()}
            made["README.md"] = _readme(
                results, [stage for stage, _ in earlier], grid_file
            ).encode()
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
    for line in _left_out_lines(contents) + left_out_lines(copied):
        show(line)
    if not with_files:
        show("Left out: the trials' output, errors, folders and kept models, which --files adds.")


def _without_output(results: Results) -> Results:
    cells = results.cells.with_columns(cause=bare_cause().cast(pl.Categorical))
    beside = {name: _without_output(other) for name, other in results.beside.items()}
    return replace(results, cells=cells, beside=beside)


def _scope(
    files: Files,
    results: Results,
    opened: GridCells,
    earlier: list[tuple[Results, pl.DataFrame]],
    saved: dict[str, Submit],
    with_files: bool,
) -> BundleScope:
    """The results that the report shows and those that they went on from, with their grids."""
    grids = [(stage.grid, own) for stage, own in earlier]
    grids += [open_latest(files, other.grid.name) for other in results.beside.values()]
    grids.append(opened)
    shown = [results, *results.beside.values(), *(stage for stage, _ in earlier)]
    counted_results = [each.cells.filter(state="done").select(RESULT) for each in shown]
    if shows_code(*opened):
        every_run = StoreInventory(files).records.join(opened.cells, "cell", "semi")
        counted_results.append(every_run.select(RESULT))

    def withheld(paths: set[str]) -> set[str]:
        return {path for grid, _ in grids for path in private_sources(grid, paths)}

    # A merge tells by a submit's time which parameters its workload had.
    times = {name: submit.submitted for name, submit in saved.items()}
    submits = [(Submit(grid, times.get(grid.name, time.time_ns()), ""), own) for grid, own in grids]
    return BundleScope(submits, pl.concat(counted_results), withheld, with_files)


def _copy_results(files: Files, copy: Files, scope: BundleScope) -> Transfer:
    create_store(copy)
    for submit, _ in scope.grids:
        copy_defaults(files, copy, submit.grid.workload.name, submit.grid.workload.version)
    transfer = Transfer(files, StoreInventory(copy), scope=scope, pickles=scope.with_files)
    transfer.run()
    return transfer


def _left_out_lines(contents: BundledFiles) -> list[str]:
    by_reason = defaultdict(list)
    for name, reason in sorted(contents.left_out.items()):
        if name not in contents.sources:
            by_reason[reason].append(name)
    lines = [f"Left out ({reason}): {first_few(names)}." for reason, names in by_reason.items()]
    if by_reason.keys() - {HIDDEN}:
        lines.append("If a rerun needs one of those and it is no secret, name it with --include.")
    return lines


def _readme(results: Results, earlier: list[Results], grid_file: str) -> str:
    grid = results.grid
    packages = {
        f"{name} {version}"
        for stage in (*earlier, results)
        for text in stage.cells["packages"].drop_nulls().unique()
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
