"""The scale, history, neighbours, linear model, stacker and memory, each against a plain version or a known answer."""

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from driftwell.models.auto import linear, neighbours, stacker
from driftwell.models.auto.history import History
from driftwell.models.auto.repository import ModelRepository
from driftwell.models.core.rows import Layout, Rows
from driftwell.models.core.simd import WIDTH
from driftwell.models.core.snapshot import pack
from driftwell.models.drift.monitor import DriftMonitor
from tests.models.auto.test_boosting import fitted, problem, scale_of


def test_a_scale_ignores_outliers_and_stays_until_the_feature_really_moves():
    rng = np.random.default_rng(1)
    numbers = rng.normal(50, 5, (256, 1))
    numbers[:3, 0] = 1e300, -9999, np.nan
    scale = scale_of(numbers)
    assert (scale.centres[0], scale.spreads[0]) == pytest.approx((50, 4), abs=0.7)
    assert not scale.update(rng.normal(50, 5, (256, 1)))
    assert scale.update(rng.normal(60, 5, (256, 1)))
    assert scale.centres[0] == pytest.approx(60, abs=1)


def push(history, values):
    for value in values:
        history.reserve()
        ring, place = history.newest.ring, history.newest.pushed.item()
        ring.numbers[place], ring.labels[place] = value, value
        history.newest.pushed[0] += 1


@settings(max_examples=20)
@given(before=st.integers(0, 2500), after=st.integers(0, 1500), most=st.integers(0, 2000), added=st.integers(1, 40))
def test_the_history_gives_its_latest_rows_across_pages_and_layouts(before, after, most, added):
    history = History(size=2000, max_bytes=2**20)
    history.resize(Layout(1, (), 2))
    push(history, range(before))
    history.resize(Layout(1 + added, (), 2))
    push(history, range(before, before + after))
    rows = history.latest(most)
    assert (
        rows.labels.tolist() == rows.numbers[:, 0].tolist() == [*range(max(before + after - most, 0), before + after)]
    )
    assert np.isnan(rows.numbers[:, -1]).tolist() == (rows.labels < before).tolist()
    assert history.nbytes <= history.max_bytes


def test_a_checkpoint_writes_no_old_page_again():
    history = History(size=8192, max_bytes=2**20)
    history.resize(Layout(1, (), 2))
    push(history, range(5000))
    written = set(pack(history))
    push(history, range(5000, 5100))
    assert len(written) > 9
    assert len(set(pack(history)) - written) == 2


@numba.njit
def base_predictions_of(ring, query, rows, row, scale, base_predictions):
    neighbours.locate(rows, row, scale, query.point)
    neighbours.vote(ring, query, base_predictions, 0)


@pytest.mark.parametrize("held", [9, 17, 100, 1024, 1500])
def test_the_neighbours_include_the_nearest_of_each_age_band_at_its_true_distance(held):
    rows = problem(1, held + 20, classes=3)
    scale, query = scale_of(rows.numbers), neighbours.NeighbourScratch.of(6)
    ring = neighbours.Neighbours.of(Rows(*(column[:held] for column in rows)), scale, 1024)
    ring.set_weights(np.arange(6.0), 4, 0)
    points = np.hstack([np.nan_to_num((rows.numbers - scale.centres) * scale.factors), 4 * rows.codes])
    for row in range(held, held + 20):
        base_predictions_of(ring, query, rows, row, scale, base_predictions := np.zeros((3, WIDTH), "f4"))
        by_age = np.minimum(abs(points[:held][::-1] - points[row]), 4) @ ring.weights + 0.03
        for keys, start, end in zip(query.nearest[:4], (0, 32, 128, 384), (32, 128, 384, 1024), strict=True):
            if start < held:
                assert keys.min().view("f4") == pytest.approx(by_age[start:end].min(), rel=1e-3)
                assert by_age[keys.min() % 1024] == pytest.approx(by_age[start:end].min(), rel=1e-3)
        np.testing.assert_allclose(base_predictions.sum(axis=0)[: neighbours.BASE_MODELS], 1, rtol=1e-5)


def test_the_neighbours_learn_which_feature_tells_classes_apart():
    @numba.njit
    def learn(ring, query, rows, scale, base_predictions):
        for row in range(len(rows.labels)):
            base_predictions_of(ring, query, rows, row, scale, base_predictions)
            neighbours.correct_weights(ring, query, rows.labels[row])
            neighbours.add(ring, query.point, rows.labels[row])

    numbers = np.random.default_rng(2).random((2000, 5))
    rows, scale = Rows(numbers, np.zeros((2000, 0), "u2"), (numbers[:, 3] * 6 % 2).astype("i4")), scale_of(numbers)
    ring = neighbours.Neighbours.of(Rows(*(column[:1] for column in rows)), scale, 1024)
    learn(ring, neighbours.NeighbourScratch.of(5), rows, scale, np.zeros((2, WIDTH), "f4"))
    assert ring.weights[3] > 5 * np.delete(ring.weights, 3).max()


@numba.njit
def run_linear(model, rows, points, inputs, probabilities):
    for row in range(len(rows.labels)):
        linear.predict(model, rows, row, points[row], inputs)
        for label in range(model.classes):
            probabilities[row, label] = inputs.probabilities[label]
        linear.learn(model, inputs, rows.labels[row], 0.1)


@pytest.mark.parametrize("classes", [2, 19])
def test_the_linear_model_is_plain_softmax_regression_however_it_widens(classes):
    rows = problem(1, 300, classes)
    points = np.nan_to_num(rows.numbers - 0.5).astype("f4")
    model, probabilities = linear.Linear.blank().resized(Layout(4, (6, 6), classes), 2**20), np.empty((300, classes))
    scratch = linear.LinearScratch.of(6, classes)
    run_linear(model, Rows(*(column[:150] for column in rows)), points, scratch, probabilities)
    model = model.resized(Layout(4, (16, 8, 8), classes), 2**20)
    run_linear(model, Rows(*(column[150:] for column in rows)), points[150:], scratch, probabilities[150:])

    inputs = np.hstack([np.ones((300, 1)), 0.8 * points, *np.eye(6)[rows.codes.T]])
    weights = np.zeros((inputs.shape[1], classes))
    for x, label, ours in zip(inputs, rows.labels, probabilities, strict=True):
        np.testing.assert_allclose(ours, expected := softmax(x @ weights), atol=1e-4)
        weights -= 0.1 / np.linalg.norm(x) * np.outer(x, expected - np.eye(classes)[label])


def test_a_linear_model_leaves_out_what_would_pass_its_budget():
    model = linear.Linear.blank().resized(Layout(3, (4096,), 2), 2**16).resized(Layout(300, (4096, 8), 100), 2**16)
    assert model.weights.nbytes <= 2**16 + 4 * WIDTH


@numba.njit
def run_stacker(weights, stacking, base_predictions, labels, said):
    for row in range(len(labels)):
        for label in range(2):
            for model_index in range(WIDTH):
                stacking.base_predictions[label, model_index] = base_predictions[row, label, model_index]
        stacker.predict(weights, stacking)
        stacker.combine(weights, stacking)
        said[row] = stacking.probabilities[labels[row]]
        stacker.learn(weights, stacking, 2, labels[row], stacking.by_speed, 0)


def stack(accuracies, learning=True):
    """Base models that say 80% for the right class as often as `accuracies[row, voter]`."""
    rng, (rows, base_models) = np.random.default_rng(3), accuracies.shape
    labels, base_predictions = rng.integers(2, size=rows), np.zeros((rows, 2, WIDTH), "f4")
    base_predictions[:, 1, :base_models] = np.where(
        (rng.random(accuracies.shape) < accuracies) == labels[:, None], 0.8, 0.2
    )
    base_predictions[:, 0, :base_models] = 1 - base_predictions[:, 1, :base_models]
    weights = stacker.Stacker.of([*range(base_models)], [*range(base_models * learning)])
    run_stacker(weights, stacker.StackerScratch.of(2), base_predictions, labels, said := np.empty(rows))
    return weights, said


def test_the_stacker_finds_the_true_odds_but_never_inverts_a_base_model():
    weights, _ = stack(np.tile([0.8, 0.5, 0.1], (20_000, 1)))
    assert weights.weights[stacker.SLOW, :3] == pytest.approx([1, 0, 0], abs=0.15)
    assert weights.weights.min() == 0


def test_the_stacker_keeps_up_when_the_best_base_model_changes_often():
    best = np.arange(20_000) // 200 % 2
    (weights, said), (_, fixed) = (stack(np.where(np.eye(2)[best], 0.95, 0.5), learning) for learning in (True, False))
    assert weights.fast_share[0] > 0.5
    assert (said > 0.5).mean() > (fixed >= 0.5).mean() - (fixed == 0.5).mean() / 2 + 0.1


def test_the_memory_recalls_the_model_that_fits_and_reverses_one_that_fits_backwards():
    rows, other = problem(1, 2000), problem(2, 2000)._replace(labels=problem(3, 2000).labels)
    memory = ModelRepository(DriftMonitor(2**20))
    for booster in (right := fitted(rows)), fitted(other):
        memory.interrupt(booster)
    fresh = problem(4, 200)
    assert memory.recall(fresh)[0] is right
    backwards = fresh._replace(labels=1 - fresh.labels)
    assert (memory.recall(backwards)[0].predict(backwards) == backwards.labels).mean() > 0.85
