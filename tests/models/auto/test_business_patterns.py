"""`auto` as a whole on ids, text, rare classes, late labels and runs of one class."""

from itertools import pairwise

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from driftwell.models import Auto
from tests.models.auto.streams import Late, payments, predictions, scores
from tests.samples import accuracy, fingerprint, reloaded, trace

XS, YS = payments(24_000)


def precision(xs, times=None, **parameters):
    said, _ = Late(xs, YS, 500, times).run(Auto(**parameters))
    return average_precision_score(YS[12_000:], scores(said)[12_000:])


@pytest.fixture(scope="module")
def usual():
    return precision(XS)


def tickets(count, seed=1):
    """One of 80 words tells the topic, among eight that tell nothing."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(8, size=count).tolist()
    words = [[*(f"w{word}" for word in rng.integers(3000, size=8)), f"topic{y}x{rng.integers(10)}"] for y in topics]
    return [rng.permutation(row).tolist() for row in words], topics


def test_profiles_find_unusual_amounts_and_compromised_terminals(usual):
    assert usual > 0.8
    assert precision(XS, without="profiles") < usual - 0.2


def test_a_raw_time_and_a_unique_id_do_no_harm(usual):
    xs = [x | {"id": f"p{row}", "at": 1.7e9 + 9 * row} for row, x in enumerate(XS)]
    assert precision(xs) > usual - 0.03


def test_event_time_shows_bursts_that_the_order_of_the_rows_hides():
    rng = np.random.default_rng(2)
    ys = (rng.random(8000) < 0.1).astype(int)
    xs, times = [{"card": f"c{row % 100}"} for row in range(8000)], 10**12 + np.cumsum(np.where(ys, 1, 1000))
    for row in np.flatnonzero(ys | (rng.random(8000) < 0.3))[1:]:  # honest rows repeat a card too, but not at once
        xs[row] = xs[row - 1]
    timed, untimed = (scores(Late(xs, ys.tolist(), 200, clock).run(Auto())[0]) for clock in (times, None))
    assert average_precision_score(ys[4000:], timed[4000:]) > 0.95
    assert average_precision_score(ys[4000:], untimed[4000:]) < 0.5


@pytest.mark.slow
def test_late_labels_give_the_same_bits_however_the_rows_are_cut_and_saved():
    words, topics = tickets(len(XS[:9000]))
    xs = [
        x | {"note": " ".join(text)} | {f"late{row // 2500}": "a"}
        for row, (x, text) in enumerate(zip(XS, words, strict=False))
    ]
    ys = [y or topic + 2 for y, topic in zip(YS, topics, strict=False)]
    times = np.random.default_rng(3).integers(-5, 50, 9000).cumsum() + 10**12
    whole, stream = Auto(), Late(xs, ys, 300, times)
    expected, _ = stream.run(whole)
    cut, stream, said, saved_in_a_fit = Auto(), Late(xs, ys, 300, times), [], 0
    for start, stop in pairwise([0, *sorted(np.random.default_rng(4).integers(stream.size, size=60)), stream.size]):
        said += stream.run(cut := reloaded(cut), start, stop)[0]
        saved_in_a_fit += cut.slow.fit is not None
    assert (said, fingerprint(cut)) == (expected, fingerprint(whole))
    assert saved_in_a_fit


def test_a_memo_of_any_bytes_is_safe():
    stream, model = Late(XS[:3000], YS, 500), Auto()
    stream.run(model, 0, 3000)
    stream.actions.memos[:] = np.random.default_rng(5).integers(256, size=stream.actions.memos.shape)
    stream.actions.memos[::2, 8:10] = 2, 0
    assert np.isfinite(scores(stream.run(model, 3000)[0])).all()


def test_text_is_learnt_word_by_word_in_batches_and_one_row_at_a_time():
    words, topics = tickets(3000)
    xs = [{"subject": " ".join(row), "at": f"2024-03-{1 + len(row[0]):02}"} for row in words]
    assert accuracy(whole := Auto(), xs, topics, 1000) > 0.97
    single, said = Auto(), trace(Auto(), xs[:500], topics[:500])
    for x, y, expected in zip(xs[:500], topics, said, strict=False):
        assert list(single.predict_proba_one(x).values()) == expected[3]
        single.learn_one(x, y)
    assert whole.predict_one({"subject": "w1 " * 30_000 + "TOPIC5X3!"}) == 5


def test_sparse_rows_are_learnt_past_the_limit_of_names():
    words, topics = tickets(1500)
    with pytest.warns(UserWarning, match="only by its sparse linear model"):
        outcome = Auto().test_then_train([dict.fromkeys(row, 1) for row in words], topics)
    assert np.mean(np.equal(outcome.predictions[-300:], topics[-300:])) > 0.95


def test_a_day_that_repeats_is_remembered_though_labels_are_late():
    rng, hours = np.random.default_rng(6), np.arange(24_000) % 3000 // 250
    ys = rng.integers(3, size=24_000)
    table = np.column_stack([hours, (ys + rng.integers(3, size=12)[hours] * hours) % 3 + rng.normal(0, 0.1, 24_000)])
    said, _ = Late(table.tolist(), ys.tolist(), 1000).run(Auto())
    right = np.equal(predictions(said), ys)[-6000:]
    assert right.mean() > 0.98
    assert np.mean([max(row.values()) for row in said[-6000:]]) == pytest.approx(right.mean(), abs=0.02)


def test_a_stream_of_prompt_numbers_has_none_of_the_new_parts():
    table = np.random.default_rng(7).random((5000, 4))
    model = Auto().partial_fit(table, table[:, 0] > table[:, 1])
    assert model.sparse.nbytes + model.slow.nbytes < 300


@pytest.mark.parametrize("quiet_rows", [2000, 12_000])
def test_a_quiet_spell_forgets_no_class(quiet_rows):
    rng = np.random.default_rng(8)
    ys = np.r_[rng.integers(3, size=3000), np.zeros(quiet_rows, int), rng.integers(3, size=500)]
    table = rng.normal(size=(len(ys), 2)) + np.array([[0, 0], [5, 0], [0, 5]])[ys]
    said, events = Late(table.tolist(), ys.tolist(), 500).run(Auto())
    assert np.equal(predictions(said), ys)[-500:].mean() > 0.96
    assert events == []


def test_rare_labels_in_a_row_raise_no_flood_of_alerts():
    rng = np.random.default_rng(0)
    table = rng.random((20_000, 3))
    ys = (table[:, 0] > 0.993) | (rng.random(20_000) < 0.003)
    model = Auto().partial_fit(table, ys)
    for row in table[ys][:40]:
        model.partial_fit([row], [True])
        assert (model.predict_proba(table[:2000] * [0.9, 1, 1])[:, 1] >= 0.12).mean() < 0.03


@pytest.mark.parametrize("wrong", range(2, 12))
def test_wrong_labels_turn_no_answers_over_without_an_event(wrong):
    table = np.random.default_rng(9).random((6000, 2))
    ys = table[:, 0] > 0.5
    model = (
        Auto().partial_fit(table[:5000], ys[:5000]).partial_fit(table[5000 : 5000 + wrong], ~ys[5000 : 5000 + wrong])
    )
    assert model.score(table[5100:], ys[5100:]) > 0.9 or [event["type"] for event in model.events_] == ["drift"]


def test_a_handful_of_wrong_late_labels_turns_no_answers_over():
    table = np.random.default_rng(9).random((6000, 2))
    ys = table[:, 0] > 0.5
    said, _ = Late(table.tolist(), (ys ^ (np.arange(6000) // 8 == 600)).tolist(), 500).run(Auto())
    right = np.equal(predictions(said), ys)[5300:]
    assert right[:40].mean() > 0.9
    assert right.mean() > 0.95
