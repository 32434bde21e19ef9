"""Two workers' attempts take turns at one real file, through the access log that they share."""

import gzip
import os
from types import SimpleNamespace
from unittest import mock

import pytest

from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.workload import fresh_import
from orchestrator.grid.workload.loading import load_workload
from orchestrator.scheduler.messages import Ending, Outcome
from orchestrator.scheduler.observing.hook import access_log
from orchestrator.scheduler.observing.observer import Observer
from orchestrator.store.artifacts.checkpoints import State
from orchestrator.store.opening import open_store

MODES = {"w": access_log.REPLACE, "a": access_log.APPEND}


class Attempts:
    """Each is named by a letter. A capital is another attempt of the same trial."""

    def __init__(self, lab, name, keys):
        self._grid = read_grid(lab.write("grid.yaml", f"command: train\n{keys}"))
        self._files = open_store(lab.folder / "results")
        self._path = lab.folder / name
        self._path.parent.mkdir(exist_ok=True)
        self._running = {}
        self.outcomes = {}

    def do(self, step):
        name, action, *text = step.split(" ")
        worker = self._enter(name)
        if action in MODES:
            worker.note_access(MODES[action], str(self._path))
            with self._path.open(action) as file:
                file.write("".join(text))
        elif action == "zips":
            worker.note_access(access_log.REPLACE, str(self._path))
            self._path.write_bytes(gzip.compress("".join(text).encode(), mtime=ord(name)))
        elif action == "continues":
            self._path.write_text("".join(text))
        elif action == "looks":
            worker.look()
        elif action == "ends":
            self.outcomes[name] = Outcome(Ending.DONE)
            worker.end(self.outcomes[name])
        else:
            worker.note_access(action, str(self._path))
            if action == access_log.REMOVE:
                self._path.unlink()

    def _enter(self, name):
        if name not in self._running:
            folder, store = self._grid.path.parent, self._files
            (scratch := folder / f"worker-{ord(name)}").mkdir()
            worker = self._running[name] = Observer(self._grid, folder, {}, scratch)
            worker.loaded(load_workload(self._grid), folder, store.url)
            worker.shared_files.connect(store.url, store, "run")
            checkpoint = State("checkpoints", name.lower(), len(self._running), None)
            worker.shared_files.begin(SimpleNamespace(checkpoint=checkpoint, inputs={}))
            worker.begin({}, 0)
        return self._running[name]


def play(lab, story, name="best.txt", keys=""):
    attempts = Attempts(lab, name, keys)
    with mock.patch.dict(os.environ), fresh_import.borrowed():
        for step in story.split(", "):
            attempts.do(step)
    return attempts.outcomes


def failed(outcomes):
    return "".join(name for name, outcome in outcomes.items() if outcome.ending != Ending.DONE)


RACE = "a w 1, b w 2, a read, a ends, b read, b ends"
STORIES = {
    "a checkpoint that both save and load": (RACE, "ab"),
    "one that is saved again alone": ("a w 1, b w 2, a ends, b w 3, b read, b ends", ""),
    "one that is deleted first": ("a w 1, b remove, b w 2, a read, a ends, b ends", "a"),
    "one that is deleted afterwards": ("a w 1, b w 2, a read, a remove, a ends", "a"),
    "in turn, each loads its own": ("a w 1, a read, a ends, b w 2, b read, b ends", ""),
    "nobody loads it": ("a w 1, b w 2, a ends, b ends", ""),
    "resuming another's": ("a w 1, a ends, b read, b w 2, b ends", "b"),
    "and again from the result": ("a w 1, a ends, b read, b w 2, b ends, B read, B ends", "bB"),
    "taking another's last epoch": ("a w 1, a w 2, a ends, b read, b ends", "b"),
    "resuming one's own": ("a w 1, a w 2, a ends, A read, A w 3, A ends", ""),
    "a download by both": ("a w data, b w data, a read, b read, a ends, b ends", ""),
    "data that both compress": ("a zips data, b zips data, a read, a ends", ""),
    "other data that both compress": ("a zips 1, b zips 2, a read, a ends", "a"),
    "a download that is half there": ("a w da, b w d, a continues data, a read, a ends", ""),
    "a download with a gap": (
        "a w da, b w, a continues \0\0ta, c w, b continues data, b read, b ends",
        "",
    ),
    "a file that the first makes for all": ("a w data, b read, a ends, c read, b ends, c ends", ""),
    "a table that is filled in place": (
        "a w \0\0, a looks, a read, a continues 12, a ends, b read, b ends",
        "",
    ),
    "weights that are zero": ("a w \0\0, b w 11, a read, a ends", "a"),
    "two logs that stay open": (
        "a w, b w, a continues 1, a looks, b continues 2, a read, a ends",
        "a",
    ),
    "a summary that all append to": ("a a 1, b read, b a 2, a ends, b ends", ""),
    "an appended log that is read back": ("a a 1, a read, a ends, b a 2, b read, b ends", "b"),
    "a log that each begins anew": ("a a 1, a ends, b remove, b a 2, b read, b ends", ""),
    "metrics from one file at once": ("a report, b report, a ends, b ends", "ab"),
    "metrics from one file in turn": ("a report, a a 1, a ends, b report, b reported, b ends", ""),
    "metrics from another's file": ("a looks, b w 2, a reported, a ends, b ends", "a"),
}


@pytest.mark.parametrize(("story", "expected"), STORIES.values(), ids=STORIES)
def test_a_trial_fails_only_if_it_may_have_read_anothers_work(lab, story, expected):
    assert failed(play(lab, story)) == expected


def test_an_untracked_file_fails_nobody(lab):
    assert failed(play(lab, RACE, keys="track: ['!best.txt']")) == ""


@pytest.mark.parametrize(("beside", "expected"), [("CACHEDIR.TAG", ""), ("other", "ab")])
def test_a_cache_is_known_by_its_tag_and_not_by_its_name(lab, beside, expected):
    lab.write(f"cache/{beside}", "")
    assert failed(play(lab, RACE, name="cache/best.txt")) == expected


def test_a_file_that_is_only_overwritten_gives_a_warning(lab):
    outcomes = play(lab, "a w 1, a ends, b w 2, b ends")
    assert outcomes["a"].warning is None and "overwrite best.txt" in outcomes["b"].warning


TORCH = """
import pathlib, time, torch

def run(seed: int = 0):
    here = pathlib.Path(__file__).parent
    def meet(name, count):
        while len(list(here.glob(f"{name}-*"))) < count:
            time.sleep(0.05)

    if not (here / "features.pt").exists() or seed:
        meet("saved", seed)
        torch.save(torch.arange(1000), here / "features.pt")
    torch.save(torch.full((1000,), seed + 1), here / BEST.format(seed))
    (here / f"saved-{seed}").touch()
    meet("saved", 2)
    features = torch.load(here / "features.pt")
    return {"y": int(torch.load(here / BEST.format(seed))[0] + features[0])}
"""


@pytest.mark.slow
def test_what_torch_saves_is_seen_and_equal_features_fail_nobody(cluster_lab):
    lab = cluster_lab
    lab.write("work.py", f"BEST = 'best.pt'{TORCH}")
    lab.write("grid.yaml", "workload: work.py:run\nseeds: 2")
    lab.orch("submit", "grid.yaml", code=1)
    (failure,) = lab.status()["failures"]
    assert "read best.pt" in failure["cause"]
    assert set(lab.records().filter(seed=0)["cell"]) == set()

    for file in [*lab.folder.glob("saved-*"), lab.folder / "features.pt"]:
        file.unlink()
    lab.edit("work.py", "best.pt", "best{}.pt")
    lab.orch("submit", "grid.yaml", "--rerun", "all")
    assert lab.export()["y"].to_list() == [1, 2]
    assert len(list(lab.folder.glob("results/accesses/*"))) == 2


@pytest.mark.slow
def test_a_log_behind_an_input_link_gives_each_trial_its_own_rows_or_fails(cluster_lab):
    lab = cluster_lab
    lab.write("exp/log.csv", "step,loss\n")
    lab.write(
        "train.sh",
        """
        for step in $(seq $1); do echo "$step,$1" >> exp/log.csv; done
        touch exp/began-$1
        until [ $(ls exp | grep -c began) -ge $2 ]; do sleep 0.05; done
        """,
    )
    lab.write(
        "grid.yaml",
        """
        command: sh train.sh {epochs} {together}
        params: {together: 1}
        axes: {epochs: [3, 1]}
        workdir: trial
        inputs: [exp]
        metrics: {csv: exp/log.csv}
        """,
    )
    lab.orch("submit", "grid.yaml", "--workers", "1")
    rows = lab.export("--steps").select("epochs", "step", "loss").rows()
    assert rows == [(3, 1, 3), (3, 2, 3), (3, 3, 3), (1, 1, 1)]

    lab.orch("submit", "grid.yaml", "--set", "together=4", "--set", "epochs=[4, 5]", code=1)
    (failure,) = lab.status()["failures"]
    assert failure["trials"] == 2 and "reported from exp/log.csv" in failure["cause"]
