"""What every learner promises. A learner in the registry is checked with no change here."""

import dataclasses
import doctest
import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftwell.models import LEARNERS, InvalidInputError, Learner
from driftwell.models.core.batch import from_matrix
from driftwell.models.core.limits import MAX_CLASSES, MAX_FEATURES
from tests.samples import accuracy, fingerprint, reloaded, synthetic, trace, unruly

pytestmark = pytest.mark.filterwarnings("ignore::driftwell.models.InputWarning")  # these rows are odd on purpose
XS, YS = unruly(5000)
SMALL_CAP = 4 * 2**20


@pytest.fixture(scope="module", params=LEARNERS)
def new(request):
    return LEARNERS[request.param]


@pytest.fixture(scope="module")
def uninterrupted(new):
    learner = new()
    return trace(learner, XS, YS), fingerprint(learner)


def array_bytes(value):
    """Counted here, not by the learner."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    return sum(map(array_bytes, value)) if isinstance(value, list | tuple) else 0


def forced_accuracy(learner, table, labels, last=0):
    """Test, then train, with an answer to every row as `predict` would give it. Abstaining neither helps nor hurts."""
    hits = []
    for step in learner.steps(from_matrix(table, labels), probabilities=True, guesses=True):
        guesses = step.answers.probabilities.tolist()
        hits += [any(row) and row.index(max(row)) == label for row, label in zip(guesses, step.labels, strict=True)]
    return np.mean(hits[-last:])


def assert_sound(probabilities):
    assert np.isfinite(probabilities).all()
    assert (probabilities >= 0).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_a_row_is_predicted_from_the_state_before_its_label(new, uninterrupted):
    learner = new()
    for x, y, (_, confidence, _, probabilities, *_) in zip(XS[:1650], YS, uninterrupted[0], strict=False):
        assert list(learner.predict_proba_one(x).values()) == (probabilities if confidence else [])
        if y is not None:
            learner.learn_one(x, y)


def test_whatever_was_asked_before_a_single_row_is_learnt_changes_nothing(new):
    learner, rng = new(), np.random.default_rng(1)
    labelled = [(x, y) for x, y in zip(XS[:700], YS, strict=False) if y is not None for _ in range(rng.integers(1, 3))]
    for x, y in labelled:
        others = [x, x, x | {"a": None}, x | {"shop": "s0"}, XS[rng.integers(700)]]
        answers = {index: learner.predict_proba_one(others[index]) for index in rng.integers(5, size=rng.integers(4))}
        assert answers.get(0) == answers.get(1) or not {0, 1} <= answers.keys()
        learner.learn_one(x, y)
    assert fingerprint(learner) == fingerprint(new().partial_fit(*map(list, zip(*labelled, strict=True))))


def test_predicting_changes_nothing(new):
    learner = new().partial_fit(XS[:1700], YS[:1700])
    before = fingerprint(learner)
    learner.predict(XS)
    learner.test_then_train([{"unheard of": 1, "shop": "new"}] * 600, [None] * 600)
    assert fingerprint(learner) == before


def test_one_row_at_a_time_gives_the_bits_of_one_batch(new, uninterrupted):
    learner = new()
    said = [row for x, y in zip(XS, YS, strict=True) for row in trace(learner, [x], [y])]
    assert (said, fingerprint(learner)) == uninterrupted


@settings(max_examples=8)
@given(cuts=st.lists(st.integers(0, len(XS)), min_size=1, max_size=25))
def test_cutting_saving_and_loading_anywhere_gives_the_same_bits(new, uninterrupted, cuts):
    learner, said = new(), []
    for start, end in pairwise([0, *sorted(cuts), len(XS)]):
        said += trace(learner, XS[start:end], YS[start:end])
        learner = reloaded(learner)
    assert (said, fingerprint(learner)) == uninterrupted


def test_the_order_of_a_rows_fields_means_nothing(new, uninterrupted):
    assert trace(new(), [dict(reversed(x.items())) for x in XS], YS) == uninterrupted[0]


@pytest.mark.slow
def test_another_process_with_another_hash_seed_gives_the_same_bits(new, uninterrupted):
    program = f"""
from tests.samples import *
from driftwell.models import {new.__name__} as Learner
print(fingerprint(Learner().partial_fit(*unruly({len(XS)}))))
import sys
assert not {{"faust", "confluent_kafka", "aiokafka"}} & set(sys.modules)"""
    variables = os.environ | {"PYTHONHASHSEED": "12345", "OMP_NUM_THREADS": "1"}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2], env=variables)
    assert printed.decode().strip() == uninterrupted[1]


def test_a_file_goes_on_where_it_was_saved(new, uninterrupted, tmp_path):
    new().partial_fit(XS[:3300], YS[:3300]).save(tmp_path / "model")
    learner = Learner.load(tmp_path / "model")
    assert type(learner) is new
    assert trace(learner, XS[3300:], YS[3300:]) == uninterrupted[0][3300:]


def test_a_class_a_category_and_a_feature_that_come_late_are_learnt(new):
    rng = np.random.default_rng(2)
    learner = new().partial_fit([{"old": value} for value in rng.random(1000)], ["a", "b"] * 500)
    colours = rng.choice(["red", "green", "blue"], 4000).tolist()
    xs = [{"colour": colour, "old": None if row % 2 else rng.random()} for row, colour in enumerate(colours)]
    assert accuracy(learner, xs, [{"red": "a", "green": "b", "blue": "c"}[colour] for colour in colours], 500) > 0.95
    assert_sound(learner.predict_proba([{}, {"colour": "mauve"}, {"other": 1}]))


def test_one_and_its_text_and_true_are_three_labels(new):
    labels = [1, "1", True]
    learner = new().partial_fit([{"kind": repr(y)} for y in labels * 300], labels * 300)
    assert [repr(learner.predict_one({"kind": repr(y)})) for y in labels] == ["1", "'1'", "True"]


@pytest.mark.slow
def test_it_stays_under_its_cap_and_goes_on_learning(new):
    rng, learner = np.random.default_rng(3), new(max_bytes=SMALL_CAP)
    for chunk in range(24):
        table = rng.random((4000, 40 + 10 * (chunk // 8)))
        labels = (table[:, chunk // 6] * 10).astype(int) + 10 * (table[:, 9] > 0.5)
        share = forced_accuracy(learner, table, labels.tolist())
        assert array_bytes(learner) <= SMALL_CAP
        assert learner.nbytes <= SMALL_CAP
        if chunk == 5:
            assert share > 0.5
    assert learner.nbytes > SMALL_CAP / 4, "the test no longer comes near the cap"


def test_a_column_of_unique_strings_stops_growing_and_is_reported(new):
    rng, learner, sizes, events = np.random.default_rng(4), new(), [], []
    for chunk in range(6):
        numbers = rng.random(5000).tolist()
        xs = [{"id": f"{chunk}-{row}", "n": number} for row, number in enumerate(numbers)]
        outcome = learner.test_then_train(xs, [number > 0.5 for number in numbers])
        sizes.append(learner.encoder.nbytes)
        events += outcome.events
    assert len(set(sizes)) == 1
    assert array_bytes(learner) <= learner.max_bytes
    assert [event["feature"] for event in events if event["type"] == "warning"] == ["id"] * (not new.observes_arrivals)
    assert learner.predict([{"id": "x", "n": 0.1}, {"id": "y", "n": 0.9}]).tolist() == [False, True]


def test_a_row_past_a_limit_is_refused_and_changes_nothing(new):
    learner = new().partial_fit([{"a": 1}] * MAX_CLASSES, range(MAX_CLASSES))
    before = fingerprint(learner)
    with pytest.raises(InvalidInputError, match="more than 1,000 classes"):
        learner.learn_one({"a": 2, "b": "new"}, "one too many")
    with pytest.raises(InvalidInputError, match="more than 2,000 features"):
        learner.learn_one(list(range(MAX_FEATURES + 1)), 0)
    with pytest.raises(InvalidInputError, match=r"row 1: x\.a: infinite"):
        learner.partial_fit([{"a": 1}, {"a": np.inf}], [0, 0])
    assert fingerprint(learner) == before


@pytest.mark.parametrize(
    "odd", [[7.0], [0.0], [1e-300, 3e-300], [1e300, -1e300], [1.7e308, -1.7e308, 5e-324, 0.0, 1.0]]
)
def test_extreme_features_give_sound_probabilities_and_hide_no_signal(new, odd):
    rng = np.random.default_rng(5)
    table = np.column_stack([rng.random(3000), rng.choice(odd, 3000)])
    learner = new()
    assert accuracy(learner, table, (table[:, 0] > 0.5).tolist(), 500) > 0.9
    assert_sound(learner.predict_proba(np.vstack([table, [[1e308, -1e308], [np.nan, np.nan]]])))


@pytest.mark.slow
def test_500_features_and_200_classes(new):
    rng = np.random.default_rng(6)
    labels = rng.integers(200, size=3000)
    table = rng.normal(size=(200, 500))[labels] + rng.normal(size=(3000, 500))
    learner = new()
    assert forced_accuracy(learner, table, labels.tolist(), 500) > 0.5
    assert_sound(learner.predict_proba(table[:200]))
    assert array_bytes(learner) <= learner.max_bytes


@pytest.mark.parametrize("factor", [1e-290, 1e-6, 1e9, 1e290])
def test_rescaling_a_feature_does_not_change_the_accuracy(new, factor):
    xs, ys = synthetic("sine", [3], 6000)
    scaled = [
        {name: value * factor if index == 0 else value for index, (name, value) in enumerate(x.items())} for x in xs
    ]
    assert accuracy(new(), scaled, ys) == pytest.approx(accuracy(new(), xs, ys), abs=0.001)


def test_it_abstains_until_it_has_learnt(new):
    learner = new()
    assert learner.predict_one({"a": 1}) is None
    assert learner.predict_proba_one({"a": 1}) == {}
    assert learner.test_then_train([{"a": 1}, {"a": 1}], ["x", "x"]).predictions == [None, "x"]
    assert learner.classes_ == ["x"]


def test_a_row_with_none_of_its_features_gets_an_abstention_or_a_warning(new):
    learner = new().partial_fit([{"a": row % 2, "b": "x"} for row in range(400)], [0, 1] * 200)
    xs = [{}, {"a": None, "b": None}, {"renamed": 1}, {"a": 1, "b": "x"}]
    assert learner.test_then_train(xs, [None] * 4).predictions == [*map(learner.predict_one, xs)] == [None] * 3 + [1]
    with pytest.warns(UserWarning, match="3 of the rows have none of the features"):
        learner.predict(xs)


def test_labels_that_come_late_raise_no_more_drifts(new):
    xs, ys = synthetic("sine", [1, 2], 6000)
    prompt, late, lag, events = new(), new(), 2000, []
    for start in range(0, len(xs) + lag, 100):
        late.test_then_train(xs[start : start + 100], [None] * len(xs[start : start + 100]))
        if start >= lag:
            events += late.test_then_train(
                xs[start - lag : start - lag + 100], ys[start - lag : start - lag + 100]
            ).events
    assert events == prompt.test_then_train(xs, ys).events
    assert sum(event["type"] == "drift" for event in events) <= 1


@pytest.mark.parametrize("classes", [2, 5])
def test_the_order_of_the_labels_is_no_help(new, classes):
    noise = np.random.default_rng(7).random((6000, 3))
    assert forced_accuracy(new(), noise, [row % classes for row in range(6000)]) < 1 / classes + 0.02


def test_its_example_runs(new):
    (example,) = [test for test in doctest.DocTestFinder().find(new, globs={new.__name__: new}) if test.examples]
    assert doctest.DocTestRunner().run(example).failed == 0
