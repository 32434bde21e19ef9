"""What a script's result depends on. The scripts are real, and run without Ray."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from orchestrator.dependencies.project import Project
from orchestrator.dependencies.record import UNSTEADY, Read
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.workload import fresh_import
from orchestrator.grid.workload.loading import load_workload
from orchestrator.scheduler.import_hook import hand_down
from orchestrator.scheduler.messages import Ending, Outcome, Stop
from orchestrator.scheduler.observing.carry_over import CarryOver
from orchestrator.scheduler.observing.observer import Observer
from orchestrator.scheduler.scripts.collector import BadMetrics
from orchestrator.scheduler.scripts.launch import CommandFailed, Script
from orchestrator.store.opening import open_store
from orchestrator.store.staleness.dependencies import (
    DependencyWriter,
    read_dependencies,
    write_dependencies,
)
from orchestrator.trial import Trial


@pytest.fixture
def lab(lab):
    lab.folder = lab.folder / "project"
    return lab


@contextlib.contextmanager
def attempt(lab, command, keys="", trial="t", **params):
    """Gives an observer whose attempt has begun, and its workload."""
    text = f"command: {json.dumps(command)}\nparams: {json.dumps(params)}\n{keys}"
    grid = read_grid(lab.write("grid.yaml", text))
    scratch = Path(tempfile.mkdtemp(dir=lab.folder.parent))
    with mock.patch.dict(os.environ, lab.environment), fresh_import.borrowed():
        hand_down(scratch / "python", with_packages=False)
        observer, workload = Observer(grid, lab.folder, {}, scratch), load_workload(grid)
        store = open_store(lab.folder.parent / "store")
        observer.loaded(workload, lab.folder / "data", str(lab.folder / "results"))
        observer.shared_files.connect(store.url, store, "run")
        checkpoint = SimpleNamespace(trial=trial, attempt=time.time_ns())
        observer.shared_files.begin(SimpleNamespace(checkpoint=checkpoint, inputs={}))
        observer.begin(params, 0)
        folders = [*observer.shims(), str(Path(sys.executable).parent), os.environ["PATH"]]
        os.environ["PATH"] = os.pathsep.join(folders)
        yield observer, workload


def ended(observer):
    outcome = Outcome(Ending.DONE)
    observer.end(outcome)
    return outcome.observed


def observe(lab, command, keys="", meanwhile=None, trial="t", **params):
    """`meanwhile` is called when the script prints a line, and the script then gets one."""
    with attempt(lab, command, keys, trial, **params) as (observer, workload):
        pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
        with subprocess.Popen(workload.command.argv(params, 0), cwd=lab.folder, **pipes) as script:
            if meanwhile:
                script.stdout.readline()
                meanwhile()
            script.communicate(b"\n")
        assert script.returncode in (0, -9)
        return ended(observer)


def changes(lab, observed, track=()):
    entry = observed.record.entry and lab.folder / observed.record.entry
    return list(map(str, Project(lab.folder, entry, track).changes(observed.record)))


def test_all_that_any_python_behind_a_wrapper_reads_counts_even_if_it_is_killed(lab):
    lab.write(
        "run.sh", 'export PYTHONPATH=src\n# python old.py\nexec python "$(dirname "$0")/a.py"'
    )
    lab.write(
        "a.py",
        """
        import importlib, os, subprocess, sys
        importlib.import_module("proj." + "model")
        subprocess.run([sys.executable, "-c", "open('child' + '.txt').read()"], check=True)
        if os.fork() == 0:
            open("fork" + "ed.csv").read()
            os._exit(0)
        os.wait()
        open("conf/é [1].yaml").read()
        os.kill(os.getpid(), 9)
        """,
    )
    used = {"src/proj/model.py", "child.txt", "forked.csv", "conf/é [1].yaml"}
    for name in (*used, "old.py", "src/proj/unused.py", "conf/unused.yaml"):
        lab.write(name, "1")
    # The second time, the module has a .pyc.
    first, second = observe(lab, "bash run.sh"), observe(lab, "bash run.sh")
    assert set(first.record.files) == {"run.sh", "a.py", *used}
    assert first.record.id == second.record.id and first.warning is None
    assert changes(lab, first) == []
    lab.write("src/proj/model.py", "1  # The same.")
    lab.write("child.txt", "2")
    (lab.folder / "forked.csv").unlink()
    (lab.folder / "conf/é [1].yaml").unlink()
    assert changes(lab, first) == ["child.txt changed", "conf/é [1].yaml is gone"]


def test_outputs_hidden_files_caches_and_installed_packages_do_not_count(lab):
    lab.write("run.sh", "sed s/1/$RANDOM/ base.yaml > made_$$.yaml\npython a.py made_$$.yaml out")
    lab.write(
        "a.py",
        """
        import os, sys, mylib, other_name
        open("own.txt", "w").write("1")
        open("draft", "w").write("1")
        os.replace("draft", "out/renamed.txt")
        names = ["own.txt", "out/renamed.txt", ".env", "cache/a.txt", "results/a.txt"]
        for name in [*names, sys.argv[1], "grid.yaml", "/etc/passwd", os.__file__]:
            open(name).read()
        """,
    )
    libraries = ["mylib.py", "other_name/__init__.py", "mylib-1.5.dist-info/METADATA"]
    for name in (".env", "cache/CACHEDIR.TAG", "cache/a.txt", "results/a.txt", "out/old.csv"):
        lab.write(name, "1")
    for name in libraries:
        lab.write(f"../libraries/{name}", "")
    lab.write("../libraries/Some_Thing-2.dist-info/RECORD", "other_name/__init__.py,,")
    lab.write("base.yaml", "a: 1")
    lab.environment["PYTHONPATH"] = str(lab.folder.parent / "libraries")
    observed = observe(lab, "bash run.sh")
    assert set(observed.record.files) == {"run.sh", "a.py", "base.yaml"}
    assert json.loads(observed.packages).items() >= {("mylib", "1.5"), ("some-thing", "2")}


def test_a_file_counts_as_it_was_read_and_not_as_it_is_when_the_trial_ends(lab):
    files = {"c.yaml": "a: 1", "d.csv": "1", "t.pt": "1", "tracked/e.csv": "1"}
    lab.write("a.py", f"for f in {list(files)[:3]}: open(f).read()\nprint(flush=True); input()")
    for name, text in files.items():
        lab.write(name, text)
    observed = observe(
        lab, "python a.py", "track: [tracked]", lambda: [lab.write(n, "22") for n in files]
    )
    unsteady = [f"{name} changed while the trial ran" for name in ("d.csv", "t.pt", "tracked")]
    assert changes(lab, observed) == ["c.yaml changed", *unsteady]
    lab.write("c.yaml", "a: 1")
    assert changes(lab, observed) == unsteady


def test_docstrings_count_in_every_file_once_one_of_them_reads_docstrings(lab):
    lab.write("a.py", "import prompt\nlen(prompt.__doc__)")
    lab.write("b.py", "import prompt\ndef wrap(f, g): f.__doc__ = g.__doc__")
    lab.write("prompt.py", "'Be brief.'")
    reads, copies = observe(lab, "python a.py"), observe(lab, "python b.py")
    lab.write("prompt.py", "'Be brief.'  # Why.")
    assert changes(lab, reads) == []
    lab.write("prompt.py", "'Think first.'")
    assert changes(lab, reads) == ["prompt.py has another docstring, which the code may read"]
    assert changes(lab, copies) == []
    today = Project(lab.folder, None, [])
    assert today.changes(today.updated(reads.record)) == []


def test_what_native_libraries_read_and_write_is_seen(lab):
    import numpy as np
    import polars as pl
    from safetensors.numpy import save_file

    for name in ("shards/1.parquet", "table/a=1/1.parquet"):
        pl.DataFrame({"x": [1]}).write_parquet(lab.write(name, ""))
    save_file({"w": np.zeros(1)}, lab.folder / "teacher.safetensors")
    lab.write(
        "a.py",
        """
        import pickle, polars, pyarrow.parquet, safetensors.numpy
        frame = pickle.loads(pickle.dumps(polars.read_parquet))(source="shards/*.parquet")
        pyarrow.parquet.read_table("table")
        weights = safetensors.numpy.load_file("teacher.safetensors")
        frame.write_csv("out.csv")
        safetensors.numpy.save_file(weights, "best.safetensors")
        open("out.csv"), safetensors.numpy.load_file("best.safetensors")
        """,
    )
    read = {"a.py", "shards/1.parquet", "table/a=1/1.parquet", "teacher.safetensors"}
    globs = {"shards/*.parquet", "table/a=1/*.parquet"}
    assert set(observe(lab, "python a.py").record.files) == read | globs


@pytest.mark.parametrize("address", ["file:a%20b.db?mode=ro", "file://{folder}/a%20b.db"])
def test_a_database_that_is_opened_by_its_uri_is_seen(lab, address):
    lab.write("a b.db", "")
    address = address.format(folder=lab.folder)
    lab.write("a.py", f"import sqlite3\nsqlite3.connect({address!r}, uri=True)")
    assert set(observe(lab, "python a.py").record.files) == {"a.py", "a b.db"}


def test_an_observed_library_behaves_as_it_does_unobserved(lab):
    lab.write("images/1.png", "1")
    lab.write(
        "a.py",
        """
        import pickle, pyarrow.feather, safetensors, torch, torchvision.io
        class Saver:
            save = pickle.loads(pickle.dumps(safetensors.serialize_file))
        Saver().save({}, "empty.safetensors")
        torch.jit.script(torchvision.io.read_image)
        buffer = pyarrow.BufferOutputStream()
        pyarrow.feather.write_feather(pyarrow.table({"images": [1]}), buffer)
        pyarrow.feather.read_table(pyarrow.BufferReader(buffer.getvalue()), ["images"])
        """,
    )
    assert set(observe(lab, "python a.py").record.files) == {"a.py"}


ROWS = "'loss\\n9\\n8\\n7\\n'"
WRITERS = {
    "rewrites": (f"python -c \"open('log.csv', 'w').write({ROWS})\"", [9, 8, 7]),
    "appends": ("python -c \"open('log.csv', 'a').write('7')\"", [7]),
    "begins anew, and appends": (
        "echo loss > log.csv; python -c \"open('log.csv', 'a').write('9\\n8\\n7')\"",
        [9, 8, 7],
    ),
    "reads and adds a row": (
        "python -c \"old = open('log.csv').read(); open('log.csv', 'w').write(old + '7')\"",
        [7],
    ),
    "a shell rewrites": (f"printf {ROWS} > log.csv", [9, 8, 7]),
    "a shell appends": ("echo 7 >> log.csv", [7]),
    "nobody knows": ("echo 7 | dd of=log.csv oflag=append conv=notrunc", None),
}


@pytest.mark.parametrize(("line", "losses"), WRITERS.values(), ids=WRITERS)
def test_a_log_that_keeps_its_first_rows_is_read_as_it_was_written(lab, line, losses):
    lab.write("log.csv", "loss\n9\n8\n")
    lab.write("run.sh", line)
    trial = Trial()
    with attempt(lab, "sh run.sh", "metrics: {csv: log.csv}") as (observer, workload):
        script = Script(workload.command, Stop(), grace=1, observer=observer)
        with contextlib.nullcontext() if losses else pytest.raises(BadMetrics, match="not see"):
            script.run({}, trial)
            assert list(trial.values.values()) == losses


def run_behind_shell(lab, line, code):
    lab.write("a.py", f"import os, subprocess, sys, time\nif 'small' not in sys.argv:\n    {code}")
    lab.write("launcher.py", "import subprocess, sys\nsubprocess.run([sys.executable, 'a.py'])")
    lab.write("run.sh", line)
    with attempt(lab, "sh run.sh") as (observer, workload):
        Script(workload.command, Stop(), grace=1, observer=observer).run({}, Trial())


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("python a.py | tee out.txt", "1 / 0", "a.py exited with code 1"),
        ("python a.py &", "1 / 0", "a.py exited with code 1"),
        ("python -m  a; echo done", "raise SystemExit(3)", "a exited with code 3"),
        ("python a.py | cat", "sys.exit('no data')", "a.py exited with code 1"),
        ("python a.py | cat", "os._exit(4)", "a.py exited with code 4"),
        ("python a.py 2>&1 | cat", "os.kill(os.getpid(), 9)", "a.py was killed"),
        ("python a.py --mode kill & wait", "os.kill(os.getpid(), 15)", "a.py was killed"),
        ("sleep 9 &\npython a.py 2>&1 | cat\nkill $!", "os.abort()", "a.py was killed"),
        ("timeout 60 python a.py | cat", "sys.exit(-1)", "a.py exited with code 255"),
        ("python a.py --timeout 5 | cat", "raise KeyboardInterrupt", "a.py exited with code 130"),
        ("name=a; python $name.py | cat", "1 / 0", "a.py exited with code 1"),
        ("[ -f a.py ] || exit 1\ncp a.py b || true\npython a.py; true", "1 / 0", "a.py exited .*"),
        ("python a.py $(false || echo 0); echo $?", "1 / 0", "a.py exited with code 1"),
        ("python a.py | cat || exit 1\npython a.py small", "1 / 0", "a.py exited with code 1"),
        ("python a.py small || true\npython a.py | cat", "1 / 0", "a.py exited with code 1"),
        ("python a.py || echo failed", "1 / 0", "a.py exited with code 1"),
        ("for size in big small; do python a.py $size; done", "1 / 0", "a.py exited with code 1"),
        ("python a.py &\ntrap 'kill 0' INT TERM\nwait", "os.abort()", "a.py was killed"),
    ],
)
def test_a_script_that_fails_behind_a_shell_fails_its_trial(lab, line, code, message):
    with pytest.raises(CommandFailed, match=f"^{message}, but the shell"):
        run_behind_shell(lab, line, code)


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("python a.py || true", "1 / 0"),
        ("python a.py 2>&1 | cat || :", "1 / 0"),
        ("python -m json.tool absent.json | cat", "1 / 0"),
        ("for try in 1 2; do python a.py; done", "os.path.exists('x') or os.mkdir('x') or 1 / 0"),
        ("if ! python a.py; then\n  python a.py small\nfi", "1 / 0"),
        ("python a.py && exit\npython a.py small", "1 / 0"),
        ("python launcher.py a.py | cat", "1 / 0"),
        ("python a.py | cat", "os._exit(0)"),
        ("python a.py | cat", "os.execvp('true', ['true'])"),
        ("python a.py | cat", "os.wait() if os.fork() else (time.sleep(0.1), sys.exit(1))"),
        ('python a.py &\ntrap "kill $!" EXIT\nsleep 1', "time.sleep(60)"),
        ("timeout 1 python a.py; true", "time.sleep(60)"),
        ("python a.py &\nsleep 1\nkill $!\nwait", "time.sleep(60)"),
    ],
)
def test_a_script_that_ends_well_or_as_its_shell_expects_leaves_its_trial_done(lab, line, code):
    run_behind_shell(lab, f"{line}\ntouch finished", code)
    assert (lab.folder / "finished").exists()


def test_a_script_that_is_left_idle_in_the_background_has_not_failed(lab, monkeypatch):
    monkeypatch.setattr("orchestrator.scheduler.scripts.script_processes.IDLE_SECONDS", (1, 1))
    run_behind_shell(lab, "python a.py &", "open('started', 'w').close(); time.sleep(60)")
    assert (lab.folder / "started").exists()


@pytest.mark.parametrize("look", ["open", "os.path.isfile"])
def test_a_configuration_that_was_looked_for_counts_once_it_is_there(lab, look):
    lab.write("a.py", f"import os\ntry: {look}('local.yaml')\nexcept OSError: pass")
    observed = observe(lab, "python a.py")
    assert changes(lab, observed) == []
    lab.write("local.yaml", "a: 1")
    assert changes(lab, observed) == ["local.yaml is new"]


def test_named_and_tracked_files_cover_what_is_read_natively(lab):
    lab.write("a.py", "open('conf/used.yaml').read(); open('data/meta.json').read()")
    names = ["conf/used.yaml", "conf/unused.yaml", "data/meta.json", "data/x.parquet", "one.bin"]
    for name in (*names, "extra/1.csv", "extra/notes.csv"):
        lab.write(name, "1")
    track = ["extra/*.csv", "!extra/notes.csv", "!conf/used.yaml", "typo/*"]
    command = "python a.py --conf conf --data=data --init {init}"
    observed = observe(lab, command, f"track: {json.dumps(track)}", init="one.bin")
    assert '"typo/*"' in observed.warning
    for name in (*names, "extra/1.csv", "extra/notes.csv"):
        lab.write(name, "2")
    changed = ["data/**/*.parquet", "data/meta.json", "extra/1.csv", "one.bin"]
    assert changes(lab, observed, track) == [f"{name} changed" for name in changed]
    lab.write("extra/1.csv", "1")
    lab.write("extra/2.csv", "1")
    found = changes(lab, observed, [*track, "later.txt"])
    assert {"extra/*.csv changed", "later.txt was not tracked then"} < set(found)


@pytest.mark.parametrize(("folders", "each"), [(2, 150), (150, 2), (20, 20)])
def test_many_files_make_a_small_record(lab, folders, each):
    for index in range(folders * each):
        lab.write(f"images/{index % folders}/{index}.png", "1")
    lab.write("a.py", "import glob\nfor name in glob.glob('images/*/*'): open(name).read()")
    observed = observe(lab, "python a.py")
    assert len(observed.record.files) <= 21 and changes(lab, observed) == []
    lab.write("images/1/1.png", "2")
    assert len(changes(lab, observed)) == 1


def test_many_files_count_also_beside_the_grid_among_outputs_and_over_several_processes(lab):
    for index in range(120):
        lab.write(f"{index}.txt", "1")
        lab.write(f"data/{index}.npy", "1")
    lab.write(
        "a.py",
        """
        import os
        open("data/made.npy", "w")
        half = bool(os.fork())
        for index in range(half, 120, 2):
            open(f"{index}.txt"), open(f"data/{index}.npy")
        half and os.wait()
        """,
    )
    assert set(observe(lab, "python a.py").record.files) == {"a.py", "*.txt", "data/**/*.npy"}


def test_a_file_that_a_function_only_names_may_be_cached_as_it_first_was():
    carried, then, now = CarryOver({}), {"a.yaml": Read("1")}, {"a.yaml": Read("2")}
    carried.add(then, {})
    assert carried.outdated(then, ["a.yaml"]) == carried.outdated(now, []) == {}
    carried.add(now, {}, ["a.yaml"])
    assert carried.outdated(now, ["a.yaml"]) == {"a.yaml": Read(UNSTEADY)}


def test_a_new_file_counts_in_a_folder_of_which_the_trial_read_all(lab):
    lab.write(
        "a.py", "from glob import glob\nfor f in glob('all/*.csv') + glob('one/*')[:1]: open(f)"
    )
    for name in ("all/1.csv", "all/2.csv", "one/1.csv", "one/2.csv"):
        lab.write(name, "1")
    observed = observe(lab, "python a.py")
    for name in ("all/notes.txt", "one/3.csv", "export.csv"):
        lab.write(name, "1")
    assert changes(lab, observed) == []
    lab.write("all/3.csv", "1")
    assert changes(lab, observed) == ["all/*.csv changed"]


def test_a_prepared_file_carries_what_it_was_made_from_and_a_download_nothing(lab):
    lab.write(
        "a.py",
        """
        import os, time
        if not os.path.exists("made.txt"):
            open("download.txt", "w").write("1")
            time.sleep(0.05)
            import prep
            open("made.txt", "w").write(open("raw.txt").read())
            time.sleep(0.05)
            open("later.txt").read()
        open("made.txt").read()
        """,
    )
    lab.write("b.py", "open('download.txt').read()")
    for name in ("prep.py", "raw.txt", "later.txt"):
        lab.write(name, "1")
    observe(lab, "python a.py")
    reader = observe(lab, "python a.py")
    assert set(reader.record.files) == {"a.py", "made.txt", "prep.py", "raw.txt"}
    assert set(observe(lab, "python b.py").record.files) == {"b.py", "download.txt"}
    assert changes(lab, reader) == []

    lab.write("raw.txt", "2")
    told = ["raw.txt changed since made.txt was made from it, so delete that file"]
    assert changes(lab, reader) == changes(lab, observe(lab, "python a.py")) == told
    (lab.folder / "made.txt").unlink()
    assert [changes(lab, observe(lab, "python a.py")) for _ in range(2)] == [[], []]


def test_a_prepared_file_carries_its_origins_to_a_reader_that_ends_before_its_writer(lab):
    lab.write("prepare.py", "open('made.txt', 'w').write(open('raw.txt').read())")
    lab.write("a.py", "open('made.txt').read()")
    lab.write("raw.txt", "1")
    with attempt(lab, "python prepare.py", trial="writer") as (writer, workload):
        subprocess.run(workload.command.argv({}, 0), cwd=lab.folder, check=True)
    threading.Timer(1, writer.look).start()
    assert "raw.txt" in observe(lab, "python a.py").record.files


def test_a_reader_does_not_wait_for_a_writer_that_has_ended(lab):
    lab.write("prepare.py", "for n in range(200): open(f'{n}.txt', 'w').write('1')")
    lab.write("a.py", "open('199.txt').read()")
    observe(lab, "python prepare.py", trial="writer")
    clock = SimpleNamespace(time=time.time, sleep=lambda _: pytest.fail("it waits"))
    with mock.patch("orchestrator.scheduler.observing.derived_files.time", clock):
        assert "199.txt" in observe(lab, "python a.py").record.files


def test_a_python_that_cannot_be_observed_is_named_and_its_imports_count(lab):
    lab.write("a.py", "import model")
    lab.write("model.py", "")
    observed = observe(lab, "python -E a.py")
    assert set(observed.record.files) == {"a.py", "model.py"}
    assert "could not observe the Python that ran a.py" in observed.warning


def test_the_scripts_that_a_python_starts_count_even_without_the_hook(lab):
    lab.write(
        "a.py",
        """
        import os, subprocess, sys
        os.system("sh 'prepare.sh' > /dev/null")
        subprocess.run([sys.executable, "b.py"], cwd="tools", env={}, check=True)
        """,
    )
    texts = {
        "prepare.sh": "cat raw.csv",
        "raw.csv": "1",
        "tools/b.py": "import c",
        "tools/c.py": "",
    }
    for name, text in texts.items():
        lab.write(name, text)
    assert set(observe(lab, "python a.py").record.files) == {"a.py", *texts}


def test_a_name_that_is_not_utf_8_can_be_stored(lab):
    lab.write("a.py", "open(b'caf\\xe9.txt').read()")
    lab.write(os.fsdecode(b"caf\xe9.txt"), "1")
    record, files = observe(lab, "python a.py").record, open_store(lab.folder / "results")
    write_dependencies(files, DependencyWriter(files).new_rows(record, {}))
    assert len(record.files) == 2 and read_dependencies(files, [record.id]) == {record.id: record}


def test_ignored_files_are_hashed_and_not_copied(lab):
    lab.write("a.py", "open('keys.json').read(); open('../outside.yaml').read()")
    lab.write(".gitignore", "keys.json")
    for name in ("keys.json", "../outside.yaml"):
        lab.write(name, '"dummy"')
    observed = observe(lab, "python a.py")
    assert set(observed.record.files) == {"a.py", "keys.json", "../outside.yaml"}
    assert list(observed.texts.values()) == [(lab.folder / "a.py").read_bytes()]


def test_a_moved_project_still_sees_its_own_files_and_the_data_that_stayed(lab):
    data = lab.write("../disk/x.txt", "1")
    lab.write("a.py", f"import model; open({str(data)!r}).read()")
    lab.write("model.py", "A = 1")
    observed, old = observe(lab, "python a.py"), lab.folder
    lab.folder = shutil.copytree(old, old.parent / "deeper/copy")
    (old / "model.py").write_text("A = 2")
    assert changes(lab, observed) == []
    data.write_text("2")
    lab.write("model.py", "A = 3")
    assert changes(lab, observed) == ["../disk/x.txt changed", "model.py changed"]


def test_what_an_earlier_trial_read_counts_unless_a_later_one_read_its_own_instead():
    carried = CarryOver({"wide.py": b"import small", "large.yaml": b"base: b"})

    def trial(opened, **values):
        own = {name: Read("", name) for name in opened.split()}
        counted = carried.counted(values, own) | own
        carried.add(own, values)
        return " ".join(sorted(counted))

    assert trial("a.yaml data.csv", config="a") == "a.yaml data.csv"
    assert trial("b.yaml", config="b") == "b.yaml data.csv"
    assert trial("a.yaml", config="a") == "a.yaml data.csv"
    # It opened nothing, so all may have come from a cache.
    assert trial("", config="a") == "a.yaml b.yaml data.csv"
    assert trial("large.yaml", config="large") == "b.yaml data.csv large.yaml"
    carried.discard(["a.yaml", "b.yaml", "large.yaml", "data.csv"])
    assert trial("small.py", model="small") == "small.py"
    assert trial("deep.py", model="deep") == trial("", model="deep") == "deep.py"
    assert trial("wide.py", model="wide") == "small.py wide.py"
