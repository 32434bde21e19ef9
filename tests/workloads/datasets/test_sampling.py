from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.trial import ParameterError
from tests import standins
from workloads.datasets import Sample, Selection, check, orders

KINDS = {
    "angles": (Selection("rotated_mnist", sources=(0, 30, 60)), (15, 30)),
    "drawn": (Selection("colored_mnist", E=12), (0.5,)),
    "named": (Selection("folder:mine", sources=("a", "b")), ("a", "c")),
    "drawn names": (Selection("folder:mine", sources=("a", "b", "c"), E=2), ("a", "b", "c")),
    "tasks": (Selection("split_cifar10", sources=("T1", "T2")), ("T1", "T5")),
    "halves": (Selection("cinic10", sources=("cifar",)), ("cifar", "imagenet")),
}
every_kind = pytest.mark.parametrize(("selection", "targets"), KINDS.values(), ids=KINDS)
either_split = pytest.mark.parametrize("split", ["pool", "domainbed"])


def ids(*domains):
    return set().union(*(images.ids for images in domains))


@every_kind
@either_split
@pytest.mark.parametrize("N", [None, 48])
def test_no_image_that_trains_is_validated_or_tested(data, selection, targets, split, N):
    sample = Sample(replace(selection, split=split, holdout=0.2, N=N), data, seed=1)
    trained = ids(*sample.train)
    assert all(len(images.ids) == len(images) > 0 for images in sample.train + sample.validation)
    assert trained.isdisjoint(ids(*sample.validation))
    for target in targets:
        test, validation = sample.target(target)
        assert trained.isdisjoint(ids(test, validation))
        if split == "pool" or not (test.collection.name and target in sample.sources):
            assert test.ids.isdisjoint(ids(validation, *sample.validation))


@every_kind
@either_split
def test_the_sample_at_each_n_lies_within_that_at_the_next(data, selection, targets, split):
    selection = replace(selection, split=split, holdout=0.2)
    samples = [Sample(replace(selection, N=N), data, seed=2) for N in (24, 25, 31, 48, 60)]
    for small, large in pairwise(samples):
        pairs = zip(small.train + small.validation, large.train + large.validation, strict=True)
        assert all(few.ids <= many.ids for few, many in pairs)
    assert [sum(map(len, s.train + s.validation)) for s in samples] == [24, 25, 31, 48, 60]


@every_kind
def test_a_seed_decides_the_sample(data, selection, targets):
    first, again, other = (Sample(replace(selection, N=24), data, seed) for seed in (0, 0, 1))
    assert ids(*first.train) == ids(*again.train) != ids(*other.train)


def test_the_test_pool_is_the_same_fifth_at_every_seed(data):
    selection = Selection("folder:mine", sources=("a",))
    first, second = (Sample(selection, data, seed).target("c")[0] for seed in (0, 1))
    assert first.ids == second.ids
    assert first.class_counts.tolist() == [4, 4, 4]


def test_test_images_nest_in_m_and_are_the_same_at_every_angle(data):
    sample = Sample(Selection("rotated_mnist", sources=(0,)), data, 0)
    few, more, turned = (sample.target(angle, M)[0] for angle, M in ((15, 2), (15, 5), (90, 5)))
    assert few.class_counts.tolist() == [2] * 10
    assert few.ids < more.ids == turned.ids


def test_small_samples_are_balanced_over_sources_and_classes(data):
    sample = Sample(Selection("rotated_digits", sources=(0, 30), N=10), data, 0)
    assert [len(images) for images in sample.train] == [5, 5]
    assert sum(images.class_counts for images in sample.train).tolist() == [1] * 10


def test_domains_and_their_shards_nest_in_e(data):
    few, many = (
        Sample(Selection("colored_mnist", E=E, split="domainbed"), data, 3) for E in (4, 20)
    )
    assert many.sources[:4] == few.sources
    assert all(0 < rate < 1 for rate in many.sources)
    for small, large in zip(few.train, many.train, strict=False):
        assert np.array_equal(small.indices, large.indices)
        assert np.array_equal(small.labels, large.labels)


def test_domain_seed_pins_the_domains_that_each_seed_would_draw_anew():
    free = Selection("rotated_mnist", E=5)
    pinned = replace(free, domain_seed=7)
    assert free.draw(0) != free.draw(1)
    assert pinned.draw(0) == pinned.draw(1)


def test_real_mnist_has_ten_shards_of_7000_with_one_validation_split_each(real_data):
    sample = Sample(Selection("rotated_mnist", E=11, split="domainbed", holdout=0.2), real_data, 0)
    test, validation = sample.target(45)
    assert {len(images) for images in (*sample.train, test)} == {5600}
    assert {len(images) for images in (*sample.validation, validation)} == {1400}
    assert len(ids(*sample.train, *sample.validation, test, validation)) == 70_000
    assert sample.validation[10].ids == sample.validation[1].ids


def test_a_source_that_wants_more_than_its_shard_draws_on_the_other_eight(data):
    selection = Selection("colored_mnist", E=3, split="domainbed", holdout=0.2)
    own, more = (Sample(replace(selection, per_domain=n), data, 0) for n in (70, 630))
    assert own.train[1].ids < more.train[1].ids
    assert (len(more.train[1].ids), len(more.validation[1].ids)) == (504, 126)
    assert ids(*more.train).isdisjoint(ids(*more.validation, *more.target(0.5)))
    with pytest.raises(ParameterError, match="largest possible is 630"):
        Sample(replace(selection, per_domain=631), data, 0)


def test_sources_on_one_shard_take_different_images_while_there_are_enough(data):
    sample = Sample(Selection("rotated_mnist", E=18, split="domainbed", per_domain=30), data, 0)
    assert len(ids(*sample.train)) == 18 * 30


@every_kind
@either_split
def test_leaving_a_source_out_changes_no_other_source(data, selection, targets, split):
    if selection.count == 1:
        selection = replace(selection, sources=targets)
    selection = replace(selection, split=split, holdout=0.2, N=48)
    whole, rest = Sample(selection, data, 0), Sample(replace(selection, leave_out=1), data, 0)
    assert [s.ids for s in rest.train] == [s.ids for i, s in enumerate(whole.train) if i != 1]
    shares_images = split == "domainbed" and not whole.train[0].collection.name
    assert rest.left_out.ids == (whole.validation if shares_images else whole.train)[1].ids
    assert rest.left_out.ids.isdisjoint(ids(*rest.train))


def test_domainbed_tests_an_unseen_domain_on_all_but_its_holdout(data):
    sample = Sample(Selection("folder:mine", ("a",), split="domainbed", holdout=0.2), data, 0)
    assert [len(images) for images in sample.target("b")] == [48, 12]


def test_a_source_cannot_be_the_target_when_all_its_images_train(data):
    selection = Selection("folder:mine", ("a", "b", "c"), E=1, split="domainbed")
    for target in selection.sources:
        with pytest.raises(ParameterError, match="Give a holdout"):
            check(selection, data, target)


@pytest.fixture
def uneven(tmp_path):
    standins.tree(tmp_path / "set", ["big"], ["cat", "dog", "owl"], per_class=25)
    standins.tree(tmp_path / "set", ["small"], ["dog"], per_class=5)
    standins.tree(tmp_path / "set", ["small"], ["owl"], per_class=20)
    return tmp_path


def test_other_classes_fill_up_with_a_warning(uneven):
    selection = Selection("folder:set", ("small",), N=14)
    assert Sample(selection, uneven, 0).train[0].class_counts.tolist() == [0, 4, 10]
    absent, short = check(selection, uneven, "big")
    assert "no training images of cat" in absent
    assert "runs out of dog" in short
    assert check(Selection("folder:set", ("big",), N=14), uneven, "big") == []


def test_other_sources_fill_up_until_the_largest_possible_n(uneven):
    selection = Selection("folder:set", ("big", "small"), N=80)
    assert [len(images) for images in Sample(selection, uneven, 0).train] == [60, 20]
    assert "all of small is used" in check(selection, uneven)[-1]
    with pytest.raises(ParameterError, match="largest possible is 80"):
        check(replace(selection, N=81), uneven)


def test_the_check_covers_the_smallest_sources_that_a_seed_could_draw(uneven):
    with pytest.raises(ParameterError, match="largest possible is 20"):
        check(Selection("folder:set", ("big", "small"), E=1, N=30), uneven)


def test_an_m_above_what_a_class_has_uses_it_all_with_a_warning(uneven):
    selection = Selection("folder:set", ("big",))
    assert Sample(selection, uneven, 0).target("small", 3)[0].class_counts.tolist() == [0, 1, 3]
    assert "dog (1)" in check(selection, uneven, "small", 3)[-1]


def test_an_n_that_leaves_a_source_empty_gives_the_smallest_possible(data):
    with pytest.raises(ParameterError, match="smallest possible is 6"):
        check(Selection("rotated_mnist", E=3, N=5, holdout=0.2), data)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=6), st.data())
def test_shares_are_those_of_dealing_one_at_a_time(capacities, draw):
    total = draw.draw(st.integers(0, sum(capacities)))
    dealt = [i for turn in range(30) for i, room in enumerate(capacities) if turn < room][:total]
    assert orders.shares(total, capacities) == [dealt.count(i) for i in range(len(capacities))]
