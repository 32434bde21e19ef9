from itertools import combinations

import numpy as np
import pytest
from scipy.stats import norm

from orchestrator.trial import ParameterError, Trial
from workloads import h_divergence
from workloads.datasets import Selection
from workloads.divergence import ImageDomains, check, divergence, resolve
from workloads.hooks.parameters import resolve as resolve_classify


def measure(targets, data="data", **params):
    trial = Trial([{"target": target} for target in targets], data=data)
    divergence(trial, target=targets[0], **params)
    return [
        {key.name: value for key, value in trial.values.items() if key.cell in (None, index)}
        for index in range(len(targets))
    ]


def exact(share, target):
    """Twice the largest gap between the distribution functions; `share` is the second source's."""
    x = np.linspace(-8, 12, 2001)

    def cdf(shift):
        return (norm.cdf(x, shift - 1) + norm.cdf(x, shift + 1)) / 2

    return 2 * np.abs((1 - share) * cdf(0) + share * cdf(1.2) - cdf(target)).max()


def test_on_flds_data_the_estimates_are_within_a_tenth_of_the_exact_distances():
    targets = [0.4, 0.6, 1.6, 2.4, 5]
    runs = [measure(targets, dataset="fld", seed=seed) for seed in range(10)]
    misses = []
    for target, results in zip(targets, zip(*runs, strict=True), strict=True):
        mixed = [exact(share, target) for share in np.linspace(0, 1, 31)]
        truth = {
            "near": min(mixed),
            "far": max(mixed),
            "distance": mixed[15],
            "epsilon": exact(0, 1.2),
        }
        misses += [[result[name] - value for result in results] for name, value in truth.items()]
    assert np.abs(np.mean(misses, 1)).max() < 0.05
    # 0.1 is three standard errors of one estimate, so one in some hundreds may lie beyond.
    assert np.mean(np.abs(misses) < 0.1) >= 0.99


def test_targets_are_inside_between_and_outside_as_they_move_away():
    verdicts = [result["verdict"] for result in measure([0.6, 1.8, 4], dataset="fld")]
    assert verdicts == ["inside", "between", "outside"]


@pytest.mark.parametrize("sources", [[0, 20], [0]])
def test_sources_that_are_wholly_apart_or_alone_give_no_verdict(sources):
    assert measure([10], dataset="fld", sources=sources)[0]["verdict"] == "uninformative"


def test_rotated_mnist_puts_90_degrees_farther_than_15(real_data):
    own, close, distant = measure(
        [0, 15, 90], real_data, dataset="rotated_mnist", sources=[0, 30], points=500
    )
    for name in ("near", "distance", "far"):
        assert distant[name] > close[name] + 0.3
    assert own["near"] < 0.2


def test_targets_in_one_trial_equal_separate_trials(tmp_path):
    params = {"data": tmp_path, "dataset": "rotated_digits", "sources": [0], "points": 60}
    assert measure([20, 5], **params)[1] == measure([5], **params)[0]


@pytest.mark.parametrize(
    ("dataset", "sources", "target"),
    [
        ("rotated_digits", (0, 30, 60), 30),
        ("pacs", ("cartoon", "photo"), "photo"),
        ("pacs", ("cartoon", "photo"), "sketch"),
    ],
)
def test_no_two_samples_share_a_base_image(real_data, dataset, sources, target):
    domains = ImageDomains(Selection(dataset, sources), real_data, 100_000, seed=0)
    for first, second in combinations([*domains.source_images, domains.target_images(target)], 2):
        assert first.ids and second.ids and not first.ids & second.ids


def test_the_parameters_shared_with_classify_are_spelt_alike():
    given = {"dataset": "Rotated_MNIST", "sources": [30.0, 0], "target": 15.0, "classes": [7, 1]}
    ours, theirs = resolve(given | {"points": 100, "mu": 2.0}), resolve_classify(given)
    assert ours.pop("points") == 100
    assert repr(ours) == repr({name: theirs[name] for name in ours})
    assert "size" in ours


def test_a_shift_is_the_same_cell_as_its_two_sources():
    cell = {"dataset": "fld", "target": 1}
    assert resolve(cell | {"shift": 2.0}) == resolve(cell | {"sources": [2, 0]})


@pytest.mark.parametrize(
    "wrong", [{"target": "sketch"}, {"sources": "others"}, {"sources": []}, {"points": 3}]
)
def test_a_wrong_value_is_blamed_on_its_parameter(wrong):
    with pytest.raises(ParameterError) as refusal:
        resolve({"dataset": "fld", "target": 1, **wrong})
    assert refusal.value.name in wrong


def test_a_domain_with_too_few_images_is_warned_of(tmp_path):
    (warning,) = check(tmp_path, "rotated_digits", (0, 30), 15, None, 16, 2000)
    assert "not 2000" in warning
    assert check(tmp_path, "rotated_digits", (0, 30), 15, None, 16, 100) == []


@pytest.mark.parametrize("sources", [1, 2, 3, 7, 16])
def test_mixtures_hold_every_single_source_and_fill_the_sample(sources):
    mixtures = h_divergence.mixtures(sources)
    assert sum(1 in shares for shares in mixtures) == sources
    samples = [np.zeros((37, 1))] * sources
    assert {len(h_divergence.mix(samples, shares, 37)) for shares in mixtures} == {37}
