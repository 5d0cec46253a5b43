"""The entity profiles and the sparse linear model, each on its own."""

import math

import numpy as np
import pytest
from scipy.special import softmax

from driftwell.models import Auto
from driftwell.models.auto import profiles
from driftwell.models.auto.sparse_linear import LEARNING_RATES
from driftwell.models.auto.sparse_parts import SPARSE_INPUTS, SparseParts
from driftwell.models.core.actions import ARRIVE, PROMPT, REPORT, RETRACT, TRAIN, RowActions
from driftwell.models.core.batch import from_records
from driftwell.models.core.rows import NO_CLASS, Layout, Rows
from tests.samples import fingerprint, reloaded

QUERY, MEGABYTE = 0, 2**20
RATES = slice(profiles.LABEL_RATE, profiles.LABEL_RATE + 3)


def take(parts, xs, ys, actions, times=None, classes=2, budget=MEGABYTE):
    size = len(xs)
    actions, order = np.broadcast_to(np.uint8(actions), size).copy(), np.arange(size)
    rows = Rows.empty(size, Layout(0, (), classes))
    rows.labels[:] = [y if action & TRAIN else NO_CLASS for y, action in zip(ys, actions, strict=True)]
    asked = RowActions.without_memos(actions, times).of_step(order)
    return parts.prepare(from_records(xs, ys), order, rows, asked, classes, (budget, budget))


def profile(parts, x):
    """The first feature's inputs, as logarithms."""
    return (take(parts, [x], [None], QUERY).derived[0, SPARSE_INPUTS:].astype(float) - 128) / 12


def is_known(parts, cards):
    return take(parts, [{"card": card} for card in cards], [None] * len(cards), QUERY).derived[:, SPARSE_INPUTS] > 0


@pytest.fixture
def parts():
    """Twenty cards in turn, each with its own usual amount. One row in ten is a fraud."""
    rng, parts = np.random.default_rng(1), SparseParts()
    xs = [{"card": f"c{row % 20}", "amount": 2.0 ** (row % 20 + 5) * rng.lognormal(0, 0.1)} for row in range(2000)]
    take(parts, xs, [0, *(rng.random(1999) < 0.1).astype(int).tolist()], PROMPT)
    return parts


def test_unlabelled_rows_count_towards_velocity_and_recency(parts):
    before = profile(parts, {"card": "c3"})
    assert before[profiles.RECENCY] + 6 == pytest.approx(math.log(17), abs=0.06)
    assert before[profiles.FREQUENCY] - 8 == pytest.approx(math.log(1 / 20), abs=0.06)
    take(parts, [{"card": "c3"}] * 5, [None] * 5, ARRIVE)
    after = profile(parts, {"card": "c3"})
    assert after[profiles.RECENCY] + 6 == pytest.approx(0, abs=0.06)
    assert after[profiles.VELOCITY] > before[profiles.VELOCITY] + 2


def test_a_number_is_measured_against_the_entitys_own_usual(parts):
    usual, high, low = (
        profile(parts, {"card": card, "amount": 2**10})[profiles.DEVIATIONS] for card in ("c5", "c3", "c7")
    )
    assert abs(usual) < 1 and high > 4 and low < -4


def test_a_reported_label_counts_at_once_and_a_retraction_undoes_it(parts):
    card = {"card": "c3"}
    before = profile(parts, card)
    take(parts, [card] * 8, [1] * 8, REPORT)
    assert (profile(parts, card)[RATES] > before[RATES] + 0.3).all()
    take(parts, [card] * 8, [1] * 8, RETRACT)
    np.testing.assert_allclose(profile(parts, card), before, atol=0.1)


def test_a_rows_inputs_depend_on_neither_its_label_nor_later_rows(parts):
    xs = [{"card": f"c{row % 3}", "amount": row} for row in range(30)]
    zeros, mixed = (take(reloaded(parts), xs, ys, PROMPT) for ys in ([0] * 30, [0] * 10 + [1] * 20))
    for one, other in zip(zeros[1:3], mixed[1:3], strict=True):
        assert (one[:11] == other[:11]).all() and (one[20] != other[20]).any()


def test_the_unit_of_time_means_nothing():
    rng = np.random.default_rng(2)
    xs, gaps = [{"card": f"c{card}"} for card in rng.integers(30, size=2000)], rng.integers(1, 50, 2000).cumsum()
    ms, hours = (
        take(SparseParts(), xs, [None] * 2000, ARRIVE, 10**12 + gaps * unit).derived for unit in (1, 3_600_000)
    )
    assert np.abs(ms.astype(int) - hours).max() <= 1


def test_many_cards_stay_within_the_budget_and_those_that_return_stay_known():
    parts, rng, regulars = SparseParts(), np.random.default_rng(3), [f"regular{card}" for card in range(500)]
    cards = [regulars[rng.integers(500)] if row % 20 == 0 else f"once{row}" for row in range(100_000)]
    take(parts, [{"card": card} for card in cards], [None] * len(cards), ARRIVE)
    assert 0.9 * MEGABYTE < parts.profiles.nbytes < MEGABYTE + 1000
    assert is_known(parts, regulars).mean() > 0.9  # by recency alone it would be 0.63
    assert is_known(parts, cards[-500:]).mean() > 0.97
    assert not is_known(parts, cards[1:20]).any()


def test_an_id_that_never_returns_is_only_sampled_until_it_does():
    parts, cards = SparseParts(), [{"card": f"c{row}"} for row in range(40_000)]
    take(parts, cards, [None] * len(cards), ARRIVE, budget=16 * MEGABYTE)
    assert parts.profiles.clock["entities"] < 5000
    take(parts, cards[-5000:], [None] * 5000, ARRIVE, budget=16 * MEGABYTE)
    assert is_known(parts, [x["card"] for x in cards[-3000:]]).mean() > 0.97


def test_one_profile_can_be_erased():
    model = Auto().partial_fit([{"card": card} for card in ["a", "Ann Lee", True] * 50], [0, 1, 1] * 50)
    assert [model.forget_entity("card", card) for card in ("Ann Lee", "Ann Lee", "b")] == [True, False, False]
    assert is_known(model.sparse, ["a", "Ann Lee", True]).tolist() == [True, False, True]
    assert fingerprint(reloaded(model)) == fingerprint(model)


def test_the_sparse_model_is_adagrad_on_one_hot_rows():
    rng, classes = np.random.default_rng(4), 3
    colours, ys = rng.integers(3, size=300), rng.integers(classes, size=300)
    ys = np.where(rng.random(300) < 0.7, colours, ys)
    ours = take(SparseParts(), [{"colour": f"c{c}"} for c in colours], ys.tolist(), PROMPT, classes=classes)
    weights, squares, counts = np.zeros((3, classes, 3)), np.zeros((3, classes, 1)), np.zeros((classes, 1))
    for row, (colour, y) in enumerate(zip(colours, ys, strict=True)):
        expected = softmax(weights[colour] + np.log(counts + 0.5), axis=0)
        if row:
            np.testing.assert_allclose(ours.sparse_predictions[row], expected, atol=1e-3)
        errors = expected - np.eye(classes)[y][:, None]
        squares[colour] += np.abs(errors).max(axis=1, keepdims=True) ** 2
        weights[colour] -= np.array(LEARNING_RATES) * errors / np.sqrt(squares[colour] + 0.02)
        counts[y] += 1


def test_the_sparse_model_learns_more_values_than_a_vocabulary_holds_and_keeps_them_as_it_grows():
    parts, xs, ys = SparseParts(), [{"shop": f"s{row}"} for row in range(20_000)], [0, 1] * 10_000
    take(parts, xs, ys, PROMPT, budget=8 * MEGABYTE)
    said = take(parts, xs, [None] * len(xs), QUERY, budget=8 * MEGABYTE).sparse_predictions[:, 1, -1]
    assert np.mean((said > 0.5) == ys) > 0.9
