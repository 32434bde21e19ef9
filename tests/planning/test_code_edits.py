"""Which edits make results stale, on a store that the first release wrote."""

import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.slow
def test_results_and_models_outlast_an_edit_to_code_that_is_never_reached(lab):
    shutil.copytree(Path(__file__).parents[1] / "stores/format-1", lab.folder, dirs_exist_ok=True)
    said = lab.python("""
        from pathlib import Path
        import orchestrator
        from orchestrator.cli import app

        def stale():
            return orchestrator.submit("curve.yaml", where={"size": 2})["stale"]

        file = Path("curve.py")
        assert stale() == 0
        file.write_text(file.read_text() + "\\nimport json\\ndef plot(): print(json.dumps(1))\\n")
        app(["status", "--json"], standalone_mode=False)
        app(["status", "--json", "curve.yaml"], standalone_mode=False)
        app(["plan", "--json", "curve.yaml", "--set", "target=[0, 7]"], standalone_mode=False)
        assert stale() == 0
        file.write_text(file.read_text() + "\\nprint('imported')\\n")
        assert orchestrator.load("curve").height == stale() == 4
    """)
    assert said.stdout.count('"stale": 0') == 3 and '"repeated_trainings": 0' in said.stdout
    assert said.stderr.count("4 results are stale") == 2


def test_an_uncommitted_edit_under_declared_revisions_is_pointed_out(tmp_path, caplog):
    from orchestrator.description import WorkloadDescription
    from orchestrator.planning.code_edits import warn_of_unseen_edits

    (tmp_path / "orch-revisions.toml").write_text('["lab.py"]')
    for name in ("lab.py", "unused.py"):
        (tmp_path / name).write_text("A = 1")
    for words in ("init", "add .", "-c user.name=a -c user.email=a@b commit -m a"):
        subprocess.run(["git", *words.split()], cwd=tmp_path, check=True, capture_output=True)
    for name, warns in (("unused.py", False), ("lab.py", True)):
        (tmp_path / name).write_text("A = 2")
        warn_of_unseen_edits(WorkloadDescription("lab", "1", files=(str(tmp_path / "lab.py"),)))
        assert ("add a revision" in caplog.text) == warns
