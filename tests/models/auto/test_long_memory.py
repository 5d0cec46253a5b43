"""The class-balanced sample, and the fits of the slow trees."""

import numpy as np
import pytest

from driftwell.models.auto.boosting import Boosting, BoostingParameters
from driftwell.models.auto.long_sample import MAX_ROWS, LongSample, joined
from driftwell.models.core.rows import Layout, Rows
from tests.samples import fingerprint

LAYOUT = Layout(1, (), 2)


def rows_of(numbers, labels):
    return Rows(numbers.reshape(len(labels), -1), np.zeros((len(labels), 0), np.uint16), labels.astype(np.int32))


def sampled(labels, max_bytes):
    sample = LongSample()
    for n in range(1000, len(labels) + 1, 1000):
        rows = rows_of(np.arange(n - 1000.0, n), labels[n - 1000 : n])
        sample.add(rows, np.ones((1000, 2), np.uint8), n, LAYOUT, max_bytes)
        assert sum(page.nbytes for page in sample.pages) <= max_bytes
    return joined(sample.pages, LAYOUT)


def test_the_sample_keeps_a_rare_class_whole_and_its_weights_undo_that():
    labels = np.random.default_rng(1).random(400_000) < 0.005
    page = sampled(labels, 2**24)
    assert MAX_ROWS * 0.75 < len(page.positions) <= MAX_ROWS
    assert page.rows.labels.sum() == labels.sum()
    assert (page.rows.numbers[:, 0] == page.positions).all()
    assert np.average(page.rows.labels, weights=page.weights(400_000)) == pytest.approx(0.005, rel=0.08)
    assert (1 / page.kept[page.positions < 100_000]).sum() == pytest.approx(100_000, rel=0.05)


def test_a_small_sample_is_balanced_and_outlasts_a_quiet_spell():
    labels = np.r_[np.arange(20_000) % 2, np.zeros(100_000)]
    assert sampled(labels, 100_000).rows.labels.mean() > 0.39


def test_trees_that_are_grown_a_few_at_a_time_are_the_same():
    rng = np.random.default_rng(2)
    numbers, derived, weights = (
        rng.random((3000, 10)),
        rng.integers(256, size=(3000, 20)).astype("u1"),
        rng.random(3000),
    )
    rows = rows_of(numbers, (numbers[:, 0] > 0.5) * 1 + (derived[:, 17] > 200))

    def fitted(steps):
        boosting = Boosting(rows, BoostingParameters(trees=40), np.zeros(30), 1, derived, weights)
        for trees in steps:
            boosting.grow(trees)
        return boosting.finish()

    assert fingerprint(booster := fitted([40])) == fingerprint(fitted([1, 16, 7, 16]))
    assert np.mean(booster.probabilities(rows, derived, booster.trees.size).argmax(axis=1) == rows.labels) > 0.98


def test_weights_count_as_repeated_rows():
    numbers, labels = np.arange(4000.0) % 2, np.arange(4000) // 2 % 2
    weights = np.where((numbers == 1) & (labels == 1), 9.0, 1.0)
    boosting = Boosting(rows := rows_of(numbers, labels), BoostingParameters(), np.zeros(1), 1, weights=weights)
    boosting.grow(32)
    probabilities = boosting.finish().probabilities(rows, np.zeros((4000, 0), np.uint8), 32)
    assert probabilities[:2, 1] == pytest.approx([0.5, 0.9], abs=0.01)
