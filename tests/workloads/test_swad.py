import math

import pytest
import torch

from orchestrator.trial import ParameterError, Trial
from tests.workloads.test_classify import NEAR, Killed, Mortal, logged, run, weights
from workloads.swad import Swad, Valley, find_valley

# Of three in a row, 1.0 at index 3 is the first that leads. Their mean is 1.1, so the threshold is
# 1.43. The 1.5 at index 6 is forgiven. After index 7, four in a row lie above it.
LOSSES = [3.0, 2.0, 2.1, 1.0, 1.2, 1.1, 1.5, 1.4, 1.44, 2.0, 1.6, 1.5, 0.1]


@pytest.mark.parametrize(
    ("losses", "tolerance", "valley"),
    [
        (LOSSES[:5], 4, None),
        (LOSSES[:6], 4, Valley(3, 5, over=False)),
        (LOSSES[:11], 4, Valley(3, 7, over=False)),
        (LOSSES, 4, Valley(3, 7, over=True)),
        (LOSSES, 5, Valley(3, 12, over=False)),
        (LOSSES, 1, Valley(3, 5, over=True)),
        # The threshold is 1.3. Segments 1 to 3 have both ends under it, and two may join.
        ([1.25, 1.2, 1.15, 1.1, 1.0, 1.0, 1.0], 6, Valley(2, 6, over=False)),
        ([1.25, 1.4, 1.15, 1.1, 1.0, 1.0, 1.0], 6, Valley(3, 6, over=False)),
        ([1.0, 1.0, 1.0, math.nan, math.inf], 2, Valley(0, 2, over=True)),
        ([1.0, math.nan, 2.0], 2, None),
    ],
)
def test_the_interval_of_a_hand_worked_sequence(losses, tolerance, valley):
    assert find_valley(losses, 3, tolerance, 0.3) == valley


@pytest.mark.parametrize(
    ("losses", "steps", "start", "end"),
    [(LOSSES[:12], 36, 10, 24), (LOSSES[:6], 16, 10, 16), ([9, 8, 7, 6, 5, 4, 3], 21, 19, 21)],
)
def test_every_step_of_the_interval_counts_alike(losses, steps, start, end):
    swad, model = Swad(3, 4, 0.3), {"w": torch.zeros(1).double(), "count": torch.tensor(7)}
    for step in range(1, steps + 1):
        model["w"].fill_(step**2)
        swad.add_step(step, model)
        if step % 3 == 0 or step == steps:
            swad.end_segment(losses[(step - 1) // 3])
            assert len(swad.undecided) <= 4
    assert swad.finish(model) == {"swad_start": start, "swad_end": end}
    assert model["w"].item() == pytest.approx(torch.arange(start, end + 1.0).square().mean().item())


SWAD = {"average": "swad", "holdout": 0.5, "N": 40, "model": "mlp", "lr": 0.02}
SWAD |= {"steps": 60, "eval_every": 2, "swad_tolerance": 2, "swad_ratio": 0.1}


def test_a_trial_ends_with_the_valley_and_reports_only_the_average():
    trial = run(**SWAD)
    values = logged(trial)
    start, end = int(values[60, "swad_start"]), int(values[60, "swad_end"])
    assert [step for step, name in values if name.endswith("accuracy")] == [60] * 3
    assert max(step for step, name in values if name == "source_val_loss") == end + 4 < 60
    plain = SWAD | {"average": None}
    each = [weights(run(**plain | {"steps": step})) for step in range(start, end + 1)]
    torch.testing.assert_close(weights(trial), torch.stack(each).mean(0))
    assert logged(run(Trial([NEAR], kept=trial.model), **SWAD)) == values

    mortal = Mortal([3, end + 1])
    for _ in range(2):
        with pytest.raises(Killed):
            run(mortal, **SWAD)
    assert torch.equal(weights(run(mortal, **SWAD)), weights(trial))


def test_swad_needs_a_holdout():
    with pytest.raises(ParameterError, match="needs a holdout"):
        run(average="swad")
