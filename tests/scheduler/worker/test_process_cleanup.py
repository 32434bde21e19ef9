"""Each case runs in a process of its own, which it is free to spoil."""

import subprocess
import sys
import textwrap

import pytest

from orchestrator.scheduler import processes

PRELUDE = """
import os, sys
from orchestrator.scheduler.worker.process_cleanup import ProcessCleaner
leftovers = ProcessCleaner([os.path.abspath("lazy.py")])

def after(trial):
    leftovers.begin()
    exec(trial, globals())
    return leftovers.clear()
"""


def run(folder, script):
    source = PRELUDE + textwrap.dedent(script)
    subprocess.run([sys.executable, "-c", source], cwd=folder, check=True)


def test_the_process_is_put_back_and_caches_stay(tmp_path):
    (tmp_path / "library.py").write_text("import os; os.environ['BY_IMPORT'] = '1'")
    (tmp_path / "lazy.py").touch()
    run(
        tmp_path,
        """
        import resource, signal, sqlite3
        from concurrent.futures import ThreadPoolExecutor
        def state():
            return dict(os.environ), resource.getrlimit(resource.RLIMIT_NOFILE), list(sys.argv)
        before = state()
        for trial in [
            "os.environ['NEW'] = '1'; del os.environ['PATH']; os.putenv('RAW', '1')",
            "resource.setrlimit(resource.RLIMIT_NOFILE, (500, before[1][1]))",
            "signal.signal(signal.SIGALRM, print); signal.alarm(500); sys.argv.append('--lr')",
            "sys.argv = ['script.py']; import lazy",
            "pool = ThreadPoolExecutor(2); pool.submit(int).result()",
            "cache = open('library.py'); database = sqlite3.connect('cache.db')",
        ]:
            assert after(trial) is None and state() == before, trial
        assert signal.alarm(0) == 0 and os.system('test -z "$RAW"') == 0
        assert after("import library") is None and os.environ["BY_IMPORT"] == "1"
        """,
    )


def test_what_cannot_be_put_back_is_named(tmp_path):
    (tmp_path / "lazy.py").write_text("import sys; sys.setrecursionlimit(5000)")
    run(
        tmp_path,
        """
        import fcntl, resource, threading, time
        from concurrent.futures import ThreadPoolExecutor
        def work():
            begun.set(); end.wait()
        begun, end = threading.Event(), threading.Event()
        assert "thread" in after("ThreadPoolExecutor().submit(work); begun.wait()")
        end.set()
        assert "log.txt" in after("log = open('log.txt', 'w'); log.write('kept')")
        assert open("log.txt").read() == "kept"
        assert "locked" in after("lock = open('lazy.py'); fcntl.flock(lock, fcntl.LOCK_EX)")
        assert "recursion" in after("import lazy")
        soft = "resource.setrlimit(resource.RLIMIT_NOFILE, (400, resource.getrlimit(7)[1]))"
        assert "files open" in after(soft + "; held = [open(os.devnull) for _ in range(150)]")
        assert "NOFILE" in after("resource.setrlimit(resource.RLIMIT_NOFILE, (300, 300))")
        """,
    )


@pytest.mark.slow
def test_torchs_switches_are_put_back_and_its_threads_may_stay(tmp_path):
    run(
        tmp_path,
        """
        import torch
        from torch._inductor.compile_worker.subproc_pool import SubprocPool
        from torch.utils.data import DataLoader
        for trial in [
            "torch.set_default_dtype(torch.float64); torch.set_grad_enabled(False)",
            "torch.set_float32_matmul_precision('high'); torch.backends.cudnn.benchmark = True",
            "torch.backends.cuda.matmul.fp32_precision = 'tf32'; torch.set_default_device('meta')",
            "loader = DataLoader(range(4), num_workers=1, persistent_workers=True); list(loader)",
            "compilers = SubprocPool(1)",
        ]:
            assert (left := after(trial)) is None, (trial, left)
            assert torch.ones(1).dtype == torch.float32 and torch.ones(1).is_cpu
            assert torch.is_grad_enabled() and not torch.backends.cudnn.benchmark
            assert torch.get_float32_matmul_precision() == "highest"
        compilers.process.kill()
        """,
    )


@pytest.mark.parametrize(
    ("groups", "counter"),
    [
        ("0::/slurm/job_7/step_0\n", "sys/fs/cgroup/slurm/job_7/memory.events"),
        ("4:memory:/job_7\n0::/\n", "sys/fs/cgroup/memory/job_7/memory.oom_control"),
        ("4:memory:/docker/abc\n", "sys/fs/cgroup/memory/memory.oom_control"),
    ],
)
def test_only_kills_in_our_own_control_group_are_counted(tmp_path, monkeypatch, groups, counter):
    monkeypatch.setattr(processes, "CGROUPS", tmp_path / "sys/fs/cgroup")
    monkeypatch.setattr(processes, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(processes, "_oom_counter", processes._oom_counter.__wrapped__)
    files = {"membership": groups}
    for name, text in (files | {counter: "oom_kill_disable 0\noom_kill 2\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert processes.oom_kills() == 2
