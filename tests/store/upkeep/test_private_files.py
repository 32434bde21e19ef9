"""What a bundle leaves out, and what a grid from another store cannot reach."""

import io
import json
import zipfile

import polars as pl
import pytest

from orchestrator.errors import InputError
from orchestrator.store.journal import write_part
from orchestrator.store.opening import open_store
from orchestrator.store.tables import FAILURES


def holding(bundle, word):
    """The files of the bundle in which the word stands, its tables included."""
    found = []
    with zipfile.ZipFile(bundle) as archive:
        for name in archive.namelist():
            content = archive.read(name)
            if content.startswith(b"PAR1"):
                content = repr(pl.read_parquet(io.BytesIO(content)).rows()).encode()
            if word.encode() in content:
                found.append(name)
    return found


def test_a_bundle_holds_nothing_private_and_says_what_it_left_out(study, lab):
    study.code(body="import early, late")
    for name in ("early.py", "late.py", "extra/.env", "extra/key.json", "table.bin"):
        lab.write(name, f"KEY = 'SECRET-{name}'")
    lab.write("extra/notes.txt", "")
    lab.write(".gitignore", "early.py\nkey.json\n*.bin")
    study.run("grid", "axes: {a: [1, 2]}")
    lab.edit(".gitignore", "early.py", "early.py\nlate.py")
    files = open_store(lab.folder / "results")
    failed = lab.records().filter(pl.col("params").str.contains("2"))
    lab.read("rm", "grid", "--where", "a=2", "--yes")
    (files.root / "trials" / min(files.walk("trials"))).with_name(".netrc").write_text("SECRET-")
    texts = dict.fromkeys(["cause", "site", "traceback"], pl.lit("KeyError: PRINTED"))
    write_part(files, FAILURES, failed.with_columns(**texts).select(*FAILURES.columns))

    said = lab.read("bundle", "grid", "--include", "extra")
    assert "(ignored by git): early.py, extra/key.json, late.py." in said
    assert "(hidden): extra/.env." in said and "extra/notes.txt, grid.yaml, work.py." in said
    assert holding(lab.folder / "grid.zip", "SECRET-") == []
    assert holding(lab.folder / "grid.zip", "PRINTED") == []

    said = lab.read("bundle", "grid", "--include", "table.bin", "--files")
    assert "(hidden): inner/.netrc." in said and holding(lab.folder / "grid.zip", "PRINTED")
    assert holding(lab.folder / "grid.zip", "SECRET-") == ["table.bin"]


@pytest.mark.parametrize("path", ["private/grid.yaml", "grid.yaml"])
@pytest.mark.parametrize("is_merged", [True, False])
def test_another_stores_grid_puts_no_local_file_in_a_report_or_bundle(study, lab, path, is_merged):
    for name in ("private/key.csv", "private/.key.csv", ".key.csv", "private/code.py"):
        lab.write(name, "SECRET")
    study.run("grid", "axes: {a: [1, 2]}\nreport: {x: a, published: p.csv}", store="other")
    (file,) = lab.folder.glob("other/grids/*.json")
    saved = json.loads(file.read_text()) | {"store": "/their/results"}
    saved["grid"]["path"] = str(lab.folder / path)
    saved["grid"]["views"][0]["published"] = "key.csv" if "/" in path else ".key.csv"
    saved["grid"]["workload"]["files"] = [str(lab.folder / "private/code.py")]
    file.write_text(json.dumps(saved))
    store = "results" if is_merged else "other"
    if is_merged:
        lab.read("merge", "other", "--yes")
        with pytest.raises(InputError, match="merged from another store"):
            lab.read("plan", "grid")
    lab.read("bundle", "grid", "--store", store)
    assert holding(lab.folder / "grid.zip", "SECRET") == []
    assert "published values are not shown" in lab.read("status", "grid", "--store", store)
