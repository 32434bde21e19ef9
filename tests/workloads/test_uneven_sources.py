"""`per_domain` as a mapping, and `mix: pooled`."""

from collections import Counter

import pytest

from orchestrator.trial import Trial
from tests import standins
from workloads.algorithms import ERM
from workloads.classify import classify
from workloads.datasets import Sample, Selection

DIGITS = {"dataset": "rotated_digits", "sources": [0, 60]}


def sample(data, per_domain, **params):
    return Sample(Selection.of(DIGITS | params | {"per_domain": per_domain}), data, seed=3)


def metrics(**params):
    trial = Trial([{"target": 0, "M": 5}])
    classify(trial, **DIGITS | {"mix": "pooled", "batch": 8, "steps": 4} | params)
    return trial.values


@pytest.mark.parametrize("holdout", [0.0, 0.2])
@pytest.mark.parametrize("counts", [(100, 400), (100, 1200), (1200, 100), (100, 0)])
def test_sources_get_their_counts_of_distinct_images_in_balanced_classes(tmp_path, counts, holdout):
    drawn = sample(tmp_path, {"0": counts[0], "others": counts[1]}, holdout=holdout)
    used = drawn.train + drawn.validation
    assert len(set().union(*(images.ids for images in used))) == sum(counts)
    for source, count in zip((0, 60), counts, strict=True):
        assert sum(len(images) for images in used if images.domain == source) == count
    for images in drawn.train:
        assert images.class_counts.max() - images.class_counts.min() <= 1
        assert images.ids.isdisjoint(drawn.target(0)[0].ids)


def test_a_source_keeps_its_images_whatever_the_other_s_count(tmp_path):
    drawn = [sample(tmp_path, {"0": 100, "60": count}) for count in (0, 100, 1200)]
    assert drawn[0].train[0].ids == drawn[1].train[0].ids == drawn[2].train[0].ids
    assert drawn[1].train[1].ids < drawn[2].train[1].ids


def test_named_sources_take_counts_by_name(tmp_path):
    standins.tree(tmp_path / "mine")
    drawn = sample(tmp_path, {"a": 4, "b": 10}, dataset="folder:mine", sources=["a", "b"])
    assert [(images.domain, len(images)) for images in drawn.train] == [("a", 4), ("b", 10)]


def test_pooled_batches_follow_the_counts_and_are_as_large_as_before(monkeypatch):
    shapes, seen = set(), Counter()

    def record(self, x, y):
        shapes.add(tuple(y.shape))
        seen.update(image.numpy().tobytes() for image in x.flatten(0, 1))
        return x.sum()

    monkeypatch.setattr(ERM, "backward", record)
    metrics(per_domain={0: 20, 60: 140}, steps=None, epochs=3)
    assert shapes == {(1, 16)}
    assert Counter(seen.values()) == {3: 160}


def test_a_source_without_images_changes_nothing():
    alone = {"per_domain": {0: 50, "others": 0}, "holdout": 0.2}
    assert metrics(**alone) == metrics(**alone, sources=[0, 135])
    assert metrics(**alone) != metrics(per_domain={0: 50, "others": 50}, holdout=0.2)
