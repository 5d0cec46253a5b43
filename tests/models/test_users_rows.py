"""Rows as users of River and scikit-learn have them: sorted, sparse, heavy-tailed, and in more than one type."""

import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score

from driftwell.models import CDCMS, LEARNERS, Auto, HoeffdingTree, InputWarning, InvalidInputError
from driftwell.models.core.batch import from_records
from driftwell.models.core.platt import RAW_SHARE
from tests.samples import accuracy, fingerprint, synthetic

HOEFFDING = [cls for name, cls in LEARNERS.items() if name not in ("auto", "droplets")]


@pytest.mark.parametrize("new", LEARNERS.values())
def test_fit_takes_a_sorted_table_as_one_distribution(new):
    table, labels = load_iris(return_X_y=True)
    assert new().fit(table, labels).score(table, labels) >= 0.95
    assert cross_val_score(new(), table, labels).mean() > 0.92

    rng, centres = np.random.default_rng(0), np.array([[0, 0], [5, 0], [0, 5]])
    labels = np.r_[rng.integers(3, size=3600), np.zeros(1000, int)]
    table = rng.normal(size=(len(labels), 2)) + centres[labels]
    assert new().fit(table[600:], labels[600:]).score(table[:600], labels[:600]) > 0.95


@pytest.mark.parametrize("new", HOEFFDING)
@pytest.mark.parametrize(("values", "dense"), [(10, 0), (2, 4)])
def test_one_hot_rows_need_no_zeros(new, values, dense):
    rng = np.random.default_rng(0)
    codes = rng.integers(values, size=2000).tolist()
    xs = [{f"c{code}": 1, **dict(enumerate(rng.random(dense).tolist()))} for code in codes]
    assert accuracy(new(), xs, [code % 2 for code in codes], last=1000) > 0.99


@pytest.mark.parametrize("new", [HoeffdingTree, CDCMS])
def test_weighted_words_are_learnt_as_with_their_zeros_written_out(new):
    rng = np.random.default_rng(1)
    labels = rng.integers(2, size=3000).tolist()
    words = [[*(f"w{word}" for word in rng.integers(40, size=4)), f"{label}-{rng.integers(5)}"] for label in labels]
    sparse = [{word: rng.uniform(0.2, 0.9) for word in text} for text in words]
    zeros = dict.fromkeys({word for text in words for word in text}, 0.0)
    written_out = accuracy(new(), [zeros | x for x in sparse], labels, last=1500)
    assert accuracy(new(), sparse, labels, last=1500) > written_out - 0.01 > 0.95


def test_a_gap_in_dense_rows_is_not_a_zero():
    table = np.random.default_rng(2).normal(100, 1, (1000, 2))
    tree = HoeffdingTree(grace_period=2000).fit(table, table[:, 0] > 100)
    assert tree.predict([[101, None], [99, None]]).tolist() == [True, False]
    tree.calibration[:, RAW_SHARE] = 1
    assert tree.predict_proba([[None, 100]]).max() < 0.7


@pytest.mark.parametrize("new", [HoeffdingTree, CDCMS])
@pytest.mark.parametrize(("sigma", "sign", "noise"), [(2.5, 1, 0), (4, 1, 3), (2.5, -1, 3)])
def test_a_threshold_on_heavy_tailed_amounts_is_found(new, sigma, sign, noise):
    rng = np.random.default_rng(1)
    amounts = np.exp(rng.normal(3, sigma, 6000))
    table = np.column_stack([sign * amounts, rng.random((6000, noise))])
    assert accuracy(new(), table, (amounts > 20).tolist(), last=3000) > 0.99


def calibration_error(stated, happened):
    return np.abs(np.bincount((stated * 10).astype(int), stated - happened)).sum() / len(stated)


def correlated(rows, offset):
    """Naive Bayes counts the same evidence twenty times."""
    rng = np.random.default_rng(1)
    cause = rng.normal(size=rows)
    return cause[:, None] + rng.normal(0, 0.3, (rows, 20)), rng.random(rows) < 1 / (1 + np.exp(offset - 2 * cause))


@pytest.mark.parametrize("new", LEARNERS.values())
def test_confidence_is_the_probability_of_being_right(new):
    table, labels = correlated(7000, offset=0)
    outcome = new().test_then_train(table, labels)
    confidence, right = np.array(outcome.confidence)[1000:], (np.array(outcome.predictions) == labels)[1000:]
    assert calibration_error(confidence[confidence > 0], right[confidence > 0]) < 0.06
    assert np.count_nonzero(~right[confidence > 0.999]) <= 1


@pytest.mark.parametrize("new", LEARNERS.values())
def test_a_rare_classs_score_is_its_probability(new):
    table, labels = correlated(12_000, offset=5)
    scores, labels = new().partial_fit(table[:8000], labels[:8000]).predict_proba(table[8000:])[:, 1], labels[8000:]
    assert scores.mean() == pytest.approx(labels.mean(), rel=0.35)
    assert calibration_error(scores, labels) < 0.02


@pytest.mark.parametrize(("first", "then"), [(bool, int), (int, bool)])
def test_booleans_and_bits_are_the_same_two_labels_in_python(first, then):
    table = np.random.default_rng(0).normal(size=(600, 1))
    labels = table[:, 0] > 0
    tree = HoeffdingTree().partial_fit(table[:300], labels[:300].astype(first), classes=[then(0), then(1)])
    tree.partial_fit(table[300:-1], labels[300:-1].astype(then)).learn_one(table[-1], then(labels[-1]))
    assert [*map(type, tree.classes_.tolist())] == [first] * 2
    whole = HoeffdingTree().partial_fit(table, [*map(first, labels[:300]), *map(then, labels[300:])])
    assert tree.predict_proba_one([0.1]) == whole.predict_proba_one([0.1])


@pytest.mark.parametrize("labels", [[1, "1"], ["ok", "OK "], ["true", True], ["x", True, 1], ["1.0", 1]])
def test_labels_that_look_alike_are_named(labels):
    tree = HoeffdingTree()
    with pytest.warns(InputWarning, match=f"The labels {labels[-2]!r} and {labels[-1]!r}"):
        events = tree.test_then_train([{"a": 1}] * 3 * len(labels), labels * 3).events
    assert [event["cause"] for event in events] == ["similar_labels"]
    assert sum(tree.predict_proba_one({"a": 1}).values()) == pytest.approx(1)


@pytest.mark.filterwarnings("error")
def test_distinct_codes_are_not_called_alike():
    assert HoeffdingTree().test_then_train([{"a": 1}] * 4, ["a", "A", "1", "01"]).events == []


def test_a_whole_float_is_an_integer_label_in_a_message_too():
    batch = from_records([{"a": 1}] * 4, [1, 1.0, Decimal(1), 1.5])
    assert len(set(batch.cells.labels[:3])) == 1
    assert [*batch.invalid] == [3]


@pytest.mark.filterwarnings("ignore:.* gives the label away")
@pytest.mark.filterwarnings("error:x\\.")
@pytest.mark.parametrize("new", [Auto, HoeffdingTree])
def test_a_category_or_a_boolean_means_the_same_as_a_number(new):
    rng = np.random.default_rng(0)
    stores, amounts = rng.integers(6, size=900), rng.random(900)
    labels = stores % 2
    for learnt, given in (pd.Categorical(stores), stores), (labels == 1, labels), (labels, labels == 1):
        own, other = (pd.DataFrame({"a": column, "amount": amounts}) for column in (learnt, given))
        model, matrix = new().fit(own, labels), other.to_numpy(float)
        assert model.score(other, labels) == model.score(matrix, labels) == 1
        assert (matrix == other.to_numpy(float)).all()
        assert [model.predict_one(x) for x in other[:20].to_dict("records")] == labels[:20].tolist()
        mixed = new().partial_fit(own[:500], labels[:500]).partial_fit(other[500:], labels[500:])
        assert fingerprint(mixed) == fingerprint(new().partial_fit(own, labels))


def test_a_feature_of_two_types_that_cannot_be_reconciled_is_named():
    tree = HoeffdingTree().fit([{"zip": "1011", "age": 30}], ["a"])
    with pytest.warns(InputWarning, match=r"x\.age was learnt as numbers"):
        tree.predict_one({"zip": "1011", "age": "30"})
    with pytest.warns(InputWarning, match=r"x\.zip was learnt as categories"):
        tree.predict([{"zip": 10.5}])
    with pytest.warns(InputWarning, match=r"x\.age has come both as a number and as text"):
        tree.learn_one({"age": "30"}, "a")


@pytest.mark.parametrize("call", ["fit", "frame", "test_then_train", "learn_one"])
def test_python_gives_the_commands_warnings_once(call):
    values = np.random.default_rng(0).random((1000, 2))
    ys = (values[:, 0] > 0.5).tolist()
    xs = [
        {"a": f"{a:.5f}", "b": b, "row": row, "refund": y}
        for row, ((a, b), y) in enumerate(zip(values, ys, strict=True))
    ]
    tree = HoeffdingTree()
    with pytest.warns(InputWarning) as given:
        if call == "learn_one":
            [*map(tree.learn_one, xs, ys, strict=True)]
        else:
            tree.partial_fit(pd.DataFrame(xs), ys) if call == "frame" else getattr(tree, call)(xs, ys)
    assert sorted(str(warning.message).split()[:3] for warning in given) == [
        ["'a'", "has", "numbers"],
        ["'refund'", "always", "gives"],
        ["'row'", "looks", "like"],
    ]


def test_decimals_are_numbers_and_pandas_gaps_are_missing():
    odd, plain = HoeffdingTree(), HoeffdingTree()
    for value, meaning in (Decimal("12.50"), 12.5), (pd.NA, None), (Decimal("NaN"), None), (pd.NaT, None):
        odd.learn_one({"amount": value, "n": 2}, "ok")
        plain.learn_one({"amount": meaning, "n": 2}, "ok")
    with warnings.catch_warnings(action="error"):
        odd.partial_fit([{"amount": Decimal(3)}, {"amount": 4}], [Decimal(1), pd.NA])
    assert fingerprint(odd) == fingerprint(plain.partial_fit([{"amount": 3}], [1]))


def test_mutate_changes_a_parameter_and_keeps_what_was_learnt():
    xs, ys = synthetic("sine", [1], 2000)
    careful = Auto().partial_fit(xs, ys)
    assert careful.predict_one(xs[0]) is not None
    careful.mutate({"min_confidence": 1.0})
    assert (careful.predict_one(xs[0]), careful.n_learnt) == (None, 2000)

    tree = HoeffdingTree(grace_period=10**6).partial_fit(xs[:1], ys[:1])
    tree.mutate({"grace_period": 50})
    assert fingerprint(tree.partial_fit(xs, ys)) == fingerprint(
        HoeffdingTree(grace_period=50).partial_fit(xs[:1] + xs, ys[:1] + ys)
    )
    for wrong, reason in ({"max_bytes": 2**23}, "not a mutable attribute"), ({"grace_period": 0}, "must be from 1"):
        with pytest.raises(InvalidInputError, match=reason):
            tree.mutate(wrong)
    assert tree.grace_period == 50
