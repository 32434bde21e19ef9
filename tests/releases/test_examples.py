"""The examples of release 0.1 give what they gave then, except where the changelog says so."""

import json
import re
import sys
from pathlib import Path

import pytest

from tests import manual
from tests.grid.conftest import project  # noqa: F401
from tests.releases import follow
from tests.workloads.domainbed.test_adapter import FILES as DOMAINBED

RECORDED = Path(__file__).with_name("0.1") / "recorded.json"


def blank_the_intervals_of_copies(expected):
    for outcomes in expected.values():
        for table in outcomes.values():
            if isinstance(table, dict) and "low" in table:
                for row, (low, high) in enumerate(zip(table["low"], table["high"], strict=True)):
                    if low == high:
                        table["low"][row] = table["high"][row] = ""


def add_the_effect_that_cannot_be_compared(expected):
    effects = expected["paper+report+statistics"]["export bench --effects -o effects.csv"]
    row = ["dataset", "vlcs", "pacs", "accuracy", 0, "", "", "", "not compared", 0, 0, 0]
    for column, value in zip(effects.values(), row, strict=True):
        column.append(value)


def unbold_what_a_rival_beats(expected):
    rows = expected["tutorial+store"]["export ridge --summary -o table.tex"]
    for number, row in enumerate(rows):
        if row.startswith(("80 & 0.1 &", "80 & 1 &")):
            rows[number] = re.sub(r"\\textbf{(.*?)}", r"\1", row)


def name_the_columns_axis(expected):
    rows = expected["paper+report+statistics"]["export bench --summary -o table.tex"]
    rows.insert(0, r" & \multicolumn{2}{c}{dataset} \\")


def move_the_tuned_grids_seeds(expected):
    outcomes = expected["tuning"]
    cells = outcomes["export --ids -o cells.csv"]
    cells["seed"] = [seed + 1 for seed in cells["seed"]]
    del outcomes[f"show --json --trial {cells.pop('trial')[0]}"]


UPGRADE_STEPS = {
    "all gave the same number has no interval": blank_the_intervals_of_copies,
    "has the verdict `not compared`": add_the_effect_that_cannot_be_compared,
    "An entry is bold unless any other": unbold_what_a_rival_beats,
    "a further header row": name_the_columns_axis,
    "leaves out the seed that chose the winners": move_the_tuned_grids_seeds,
}
"""Words of the changelog, and what that step changes in the recorded outcomes."""


def differences(then, now, path=""):
    """Where `now` lacks or changes a part of `then`. It may have further keys and columns."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            yield from differences(value, now.get(key, "absent"), f"{path}/{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{path}/{index}")
    elif now != (pytest.approx(then, rel=1e-5) if isinstance(then, float) else then):
        yield f"{path}: {then!r} is now {now!r}"


def test_the_examples_give_the_recorded_tables_ids_and_json(cluster_lab):
    expected = json.loads(RECORDED.read_text())
    for apply in UPGRADE_STEPS.values():
        apply(expected)
    script = [sys.executable, "-P", follow.__file__]
    # A submit of such short trials mostly waits, so three go side by side.
    shares = [list(expected)[first::3] for first in range(3)]
    for process in [cluster_lab.start("0.1", *share, command=script) for share in shares]:
        cluster_lab.finish(process)
    seen = {
        name: json.loads((cluster_lab.folder / name / "seen.json").read_text()) for name in expected
    }
    changed = list(differences(expected, seen))
    assert not changed, "\n".join(changed)


@pytest.mark.parametrize("words", UPGRADE_STEPS)
def test_the_changelog_has_each_upgrade_step(words):
    assert words in " ".join(manual.text("CHANGELOG.md").split())


@pytest.mark.parametrize(
    ("section", "counts"),
    [
        ("grid-file", [30, 6, 120, 10]),
        ("coming-from", [12, 20, 40, 480]),
        ("slurm", [4]),
        ("classify", [18]),
        ("algorithm", [24]),
        ("domainbed", [22]),
    ],
)
def test_grids_that_are_too_large_to_run_keep_their_cells(project, section, counts):  # noqa: F811
    project.write("train.py", "def train(trial, lr: float, width: int): 0")
    for name, text in DOMAINBED.items():
        project.write(name, text.replace('"Restless"', '"SD"').replace('"noise"', '"sd_reg"'))
    with (project.folder / "domainbed/algorithms.py").open("a") as file:
        file.write("\nclass SD(Plain): pass\nclass VREx(Plain): pass\n")
    grids = []
    for language, block in follow.blocks("0.1", section):
        if language == "python" and follow.file_name(block):
            project.write(follow.file_name(block), block)
        elif re.search("^(workload|command):", block, re.M):
            grids.append(block)
    assert [len(project.ids(grid)) for grid in grids] == counts


@pytest.mark.parametrize("section", ["sample-size", "domain-count"])
def test_the_studies_commands_give_grids_without_mistakes(project, section):  # noqa: F811
    script = "".join(block for _, block in follow.blocks("0.1", section))
    submits = [words for words in follow.commands(script) if words[0] == "submit"]
    assert submits
    for _, grid, *flags in submits:
        sets = [flag for flag in flags if re.match(r"\w+=", flag)]
        assert project.ids((manual.ROOT / grid).read_text(), *sets)
