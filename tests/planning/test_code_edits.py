import subprocess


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
