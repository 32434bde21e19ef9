from pathlib import Path

import pytest

from benchmarks import error_rates

DOCS = Path(__file__).parents[3] / "docs/statistics.md"


@pytest.mark.parametrize("procedure", error_rates.PROCEDURES)
@pytest.mark.slow
def test_simulated_rates_meet_their_targets_and_are_the_documented_ones(procedure, capsys):
    missed = error_rates.main([procedure])
    printed = capsys.readouterr().out
    assert not missed, printed
    documented = DOCS.read_text().splitlines()
    assert [line for line in printed.splitlines() if line not in documented] == []
