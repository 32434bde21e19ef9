import subprocess

import pytest

from orchestrator import privacy
from orchestrator.privacy import shareable, withheld


def git(folder, *words):
    subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize("is_repository", [True, False])
def test_only_source_and_configuration_that_git_does_not_ignore_travel(lab, is_repository):
    top = lab.folder / ".work/project"
    expected = {
        "src/train.py": None,
        "configs/é [1].yaml": None,
        "run": None,
        "../library/layers.py": None,
        "configs/local/keys.yaml": privacy.IGNORED,
        "src/secrets.py": privacy.IGNORED,
        ".env": privacy.HIDDEN,
        ".aws/config.json": privacy.HIDDEN,
        "id_key": privacy.OTHER_KIND,
        "large.json": privacy.TOO_LARGE,
        "../keys/account.json": privacy.OUTSIDE,
    }
    texts = {"run": "#!/bin/sh", "large.json": "1" * (2 << 20)}
    for name in expected:
        lab.write(top / name, texts.get(name, "1"))
    for link, target in {"linked.yaml": "configs/local/keys.yaml", "env.yaml": ".env"}.items():
        (top / link).symlink_to(target)
        expected[link] = expected[target]
    expected["configs/local/deleted.yaml"] = privacy.IGNORED
    lab.write(top / ".gitignore", "local/")
    lab.write(top / "src/.gitignore", "secrets.py")
    if is_repository:
        git(top, "init")
    reasons = withheld([top / name for name in expected], top / "grids")
    assert {name: reasons.get(top / name) for name in expected} == expected


def test_a_tracked_file_is_not_ignored_and_without_git_nothing_is_risked(lab, monkeypatch):
    files = [lab.write(f"src/data/{name}.py", "") for name in ("tracked", "untracked")]
    lab.write(".gitignore", "data/")
    git(lab.folder, "init")
    git(lab.folder, "add", "--force", files[0])
    assert shareable(files, lab.folder) == files[:1]
    monkeypatch.setenv("PATH", "")
    assert withheld(files, lab.folder) == dict.fromkeys(files, privacy.UNCHECKED)
