import sys

import numpy as np
import pytest

from orchestrator.trial import CODE_FOLDER, Trial, import_reference


def test_nested_metrics_are_flattened():
    trial = Trial()
    trial.log(
        acc=0.9,
        val={"acc": np.float32(0.5), "by": {3: "text"}, "absent": None},
        class_acc=[0.8, 1],
        confusion=np.eye(2)[:1],
        single=np.ones(1),
    )
    assert {key[2]: value for key, value in trial.values.items()} == {
        "acc": 0.9,
        "val.acc": 0.5,
        "val.by.3": "text",
        "class_acc.0": 0.8,
        "class_acc.1": 1,
        "confusion.0.0": 1,
        "confusion.0.1": 0,
        "single": 1,
    }


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.zeros((5000, 5000)), '"m": it holds over 1,000'), ({"a": [object()]}, '"m.a.0"')],
)
def test_what_is_no_metric_is_named(value, message):
    with pytest.raises(TypeError, match=message):
        Trial().log(m=value)


def test_outside_a_submit_the_folder_lasts_as_long_as_the_trial():
    trial = Trial()
    (model := trial.dir / "model.pt").touch()
    assert list(trial.dir.iterdir()) == [model]
    del trial
    assert not model.parent.exists()


def test_a_file_is_never_taken_for_another_of_its_name(lab, monkeypatch):
    monkeypatch.setenv(CODE_FOLDER, str(lab.folder))
    monkeypatch.setattr(sys, "path", list(sys.path))
    for size in ("small", "large"):
        lab.write(f"{size}/twin_net.py", f"SIZE = {size!r}")
    assert import_reference("small/twin_net.py:SIZE") == "small"
    with pytest.raises(ImportError, match="rename one"):
        import_reference("large/twin_net.py:SIZE")
