import shutil
from pathlib import Path


def test_reading_a_grid_leaves_the_callers_modules_and_path_as_they_were(lab):
    shutil.copytree(Path(__file__).parents[1] / "stores/format-1", lab.folder, dirs_exist_ok=True)
    lab.write("mine.py", "class Thing: pass")
    lab.python("""
        import os, pickle, sys
        import curve, mine, orchestrator

        def state():
            return sys.modules["curve"], sys.modules["mine"], [*sys.path], os.getenv("ORCH_CODE")

        before = state()
        assert orchestrator.load("curve.yaml", set={"seeds": 1}).height == 4
        assert orchestrator.submit("curve.yaml", where={"size": 2})["done"] == 2
        try:
            orchestrator.load("curve.yaml", set={"sise": 1})
        except orchestrator.InputError:
            assert state() == before
            pickle.dumps([mine.Thing(), curve.train])
        else:
            raise SystemExit("a wrong name was taken")
    """)
