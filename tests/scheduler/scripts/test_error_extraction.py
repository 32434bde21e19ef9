import pytest

from orchestrator.scheduler.scripts.error_extraction import extract_error


@pytest.mark.parametrize(
    ("output", "telling"),
    [
        ("usage: a.py\na.py: error: no --x\n", "a.py: error: no --x"),
        ("KeyError: 1\nx.LoadError: why\n" + "advice\n" * 8, "x.LoadError: why"),
        ("OSError: retried\n" + "epoch\n" * 50 + "diverged", "diverged"),
        (
            "[rank1]: ValueError: first\n[rank0]: RuntimeError: peer closed\n"
            "    raise ChildFailedError(\nerrors.ChildFailedError: \n====\n",
            "ValueError: first",
        ),
        ("", ""),
    ],
)
def test_the_line_that_says_why_is_found(output, telling):
    assert extract_error(output)[0] == telling
