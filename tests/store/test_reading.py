"""Reading follows the cells that are asked for, and gives what reading everything would."""

import math
import random
import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.filling import fill
from orchestrator.analysis.failures import diverged
from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.study import Study
from orchestrator.errors import InputError
from orchestrator.planning.lookup.grid_lookup import open_latest
from orchestrator.store import tables
from orchestrator.store.files import FolderFiles
from orchestrator.store.journal import Journal, write_part
from orchestrator.store.opening import open_store
from orchestrator.store.parquet import checksum
from orchestrator.store.reading.queries import cell_states, read_results, rows_of
from orchestrator.store.staleness.workload_notes import note_defaults
from orchestrator.store.tables import FAILURES, LOGS, RECORDS, read_table
from orchestrator.trial import Rule


def filled(folder, name, text, default=1, store="results", **size):
    (folder / "work.py").write_text(f"def run(a: int = {default}, seed: int = 0): ...")
    (folder / f"{name}.yaml").write_text(f"workload: work.py:run\n{text}")
    fill(folder / store, folder / f"{name}.yaml", **size)
    return open_store(folder / store)


def test_a_grid_reads_only_its_own_parts_and_the_same_without_the_index(tmp_path, monkeypatch):
    for a in range(4):
        files = filled(tmp_path, f"grid{a}", f"params: {{a: {a}}}\nseeds: 3")
    read, original = [], FolderFiles.read
    monkeypatch.setattr(FolderFiles, "read", lambda f, name: read.append(name) or original(f, name))

    def values_and_parts():
        read.clear()
        values = read_results(files, *open_latest(files, "grid2")).metrics["value"].to_list()
        return values, sum(name.startswith("records/") for name in read)

    values, parts = values_and_parts()
    assert (len(values), parts) == (3, 1)
    (index,) = (tmp_path / "results/index").glob("records*")
    index.write_bytes(b"damaged")
    assert values_and_parts() == (values, 5)


def test_any_rows_of_a_large_part_can_be_read_in_pieces(tmp_path, monkeypatch):
    files = filled(tmp_path, "grid", "seeds: 30", steps=50)
    everything = read_table(files, RECORDS, ["cell", "metrics"])
    monkeypatch.setattr(tables, "GAP_BYTES", 1000)
    monkeypatch.setattr(tables, "SPAN_BYTES", 4000)
    for rows in ([], [29], [0, 1, 3, 12, 13, 28], range(30)):
        wanted = everything[list(rows)] if rows else everything.clear()
        found = read_table(files, RECORDS, ["cell", "metrics"], keys=wanted["cell"])
        assert_frame_equal(found, wanted)


def test_thinned_curves_decide_every_rule_alike_and_keep_their_seeds_in_step(tmp_path):
    files = filled(tmp_path, "grid", "seeds: 4")
    grid, cells = open_latest(files, "grid")
    draw = random.Random(0)
    rows = []
    for cell, steps in zip(cells["cell"], (5000, 5000, 1701, 20), strict=True):
        metrics = [(None, "final", 1.0, None), (steps - 7, "verdict", None, "fine")]
        for step in range(steps):
            loss = math.nan if step > 3332 or step == 1001 else round(draw.random(), 2)
            metrics += [(step, "loss", loss, None), (step, "acc", draw.random(), None)]
            metrics += [(step, "rare", draw.random(), None)] * (step % 3 == 1)
        rows.append({"cell": cell, "code": "", "metrics": metrics, "finished": 2**60 // 500})
    write_part(files, RECORDS, RECORDS.frame(rows))
    whole, thin = (read_results(files, grid, cells, every_step=each) for each in (True, False))
    assert thin.metrics.height < whole.metrics.height / 4
    for rule in (Rule(), *(Rule(m, b) for m in ("loss", "acc", "rare") for b in ("min", "max"))):
        a, b = select(whole, rule), select(thin, rule)
        assert a.logged == b.logged and a.cells["step"].equals(b.cells["step"])
        assert_frame_equal(a.values, b.values, check_row_order=False)
    assert thin.metrics.filter(pl.col("value").is_nan())["step"].min() == 1001
    assert diverged(Study(select(thin)))["step"].to_list() == [3333, 3333]
    seeds = thin.curves.filter(name="acc").group_by("step").len().sort("step")
    assert (seeds["step"][-1], seeds["len"].unique(maintain_order=True).to_list()) == (
        4999,
        [4, 3, 2],
    )
    assert seeds["len"].is_sorted(descending=True)


def test_the_quick_join_is_a_join_even_if_hashes_clash(monkeypatch):
    ids = pl.Series("cell", [str(number % 90) for number in range(100)])
    rows = pl.DataFrame({"cell": list(map(str, range(120, 30, -2))), "value": range(45)})
    joined = ids.to_frame().join(rows, on="cell", how="left", maintain_order="left").drop("cell")
    assert_frame_equal(rows_of(ids, rows), joined)
    monkeypatch.setattr(pl.Series, "hash", lambda ids: ids.cast(pl.UInt64) % 7 * 2**40)
    assert_frame_equal(rows_of(ids, rows), joined)
    assert_frame_equal(rows_of(ids.clear(), rows), joined.clear())


def test_an_intact_part_is_never_set_aside_whatever_its_columns(tmp_path):
    files = open_store(tmp_path)
    rows = RECORDS.frame([{"cell": "a"}]).drop("host").with_columns(later=1)
    write_part(files, RECORDS, rows)
    found = read_table(files, RECORDS, ["cell", "host"], repair=True)
    assert (found.rows(), found["host"].dtype) == ([("a", None)], pl.String)
    files.write(f"records/1-{checksum(b'another encoding')}.parquet", b"another encoding")
    with pytest.raises(InputError, match="is intact, but cannot be read"):
        read_table(files, RECORDS, ["cell"], repair=True)
    assert files.names("damaged") == []


def test_a_row_that_cannot_be_stored_fails_only_its_own_trial(tmp_path):
    files = open_store(tmp_path)
    files.write("checkpoints/b", b"still needed")
    journal = Journal(files, "grid")
    for cell, step, name in (("a", 1, "x"), ("b", 1, "\udc80"), ("c", 2**70, "x"), ("d", 1, "x")):
        row = {"cell": cell, "trial": cell, "finished": 1, "metrics": [(step, name, 1.0, None)]}
        journal.add_trial(RECORDS, [row], [f"checkpoints/{cell}"])
    journal.add(LOGS, [{"trial": "a", "output": "caf\udce9", "finished": 1}])
    journal.close()
    assert (journal.stored, journal.refused, files.names("checkpoints")) == (2, 2, ["b"])
    assert read_table(files, RECORDS, ["cell"])["cell"].to_list() == ["a", "d"]
    causes = dict(read_table(files, FAILURES, ["cell", "cause"]).rows())
    assert list(causes) == ["b", "c"] and r"cannot be stored, because of '\udc80'" in causes["b"]
    assert read_table(files, LOGS, ["output"]).item() == r"caf\udce9"


@pytest.mark.parametrize("copied", [".", "records"])
def test_stores_with_other_defaults_that_were_copied_together_are_refused(tmp_path, copied):
    files = filled(tmp_path, "one", "params: {a: 1}", default=1)
    filled(tmp_path, "two", "params: {a: 2}", default=2, store="other")
    shutil.copytree(tmp_path / "other" / copied, files.root / copied, dirs_exist_ok=True)
    cause = "a is 1 in one and 2 in another" if copied == "." else "different defaults for work:run"
    with pytest.raises(InputError, match=cause):
        cell_states(files, *open_latest(files, "one"))


def test_notes_that_disagree_after_a_race_are_no_reason_to_refuse(tmp_path):
    files = filled(tmp_path, "one", "axes: {a: [1, 2]}")
    assert not note_defaults(files, "work:run", "1", {"a": "2", "new": None})
    assert set(cell_states(files, *open_latest(files, "one"))["state"]) == {"done"}
