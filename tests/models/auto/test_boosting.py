import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from driftwell.models.auto import boosting
from driftwell.models.auto.boosting import BoostingParameters, boost
from driftwell.models.auto.projection import Projection
from driftwell.models.auto.scaling import Scale
from driftwell.models.core.rows import Rows


def problem(seed, size, classes=2, numeric=4):
    """Boxes and a category decide the label, of which a tenth are noise. Some numbers are missing."""
    rng = np.random.default_rng(seed)
    numbers, codes = rng.random((size, numeric)), rng.integers(6, size=(size, 2), dtype=np.uint16)
    labels = ((numbers[:, 0] * classes).astype(int) + (numbers[:, 1] > 0.7) + (codes[:, 0] == 3)) % classes
    labels = np.where(rng.random(size) < 0.1, rng.integers(classes, size=size), labels)
    numbers[rng.random(size) < 0.1, 1] = np.nan
    return Rows(numbers, codes, labels.astype(np.int32))


def scale_of(numbers):
    (scale := Scale.unknown(numbers.shape[1])).update(numbers)
    return scale


def fitted(rows, parameters=BoostingParameters()):  # noqa: B008
    features = rows.numbers.shape[1] + rows.codes.shape[1]
    return boost(rows, parameters, scale_of(rows.numbers), np.ones(features), None, seed=1)


@pytest.mark.parametrize(("size", "classes", "numeric"), [(500, 2, 4), (8000, 2, 4), (8000, 5, 4), (8000, 20, 30)])
def test_it_is_as_accurate_as_scikit_learns_with_as_many_trees(size, classes, numeric):
    train, test = problem(1, size, classes, numeric), problem(2, 10_000, classes, numeric)
    rounds = 32 if classes == 2 else -(-32 // classes)  # theirs grows a tree for each class in a round
    reference = HistGradientBoostingClassifier(
        max_iter=rounds,
        max_leaf_nodes=16,
        learning_rate=0.3,
        l2_regularization=2,
        categorical_features=[numeric, numeric + 1],
        early_stopping=False,
    ).fit(np.hstack(train[:2]), train.labels)
    theirs = reference.score(np.hstack(test[:2]), test.labels)
    assert (
        (
            fitted(train, BoostingParameters(trees=rounds * (classes if classes > 2 else 1))).predict(test)
            == test.labels
        ).mean()
        > theirs - 0.01
        > 1 / classes + 0.2
    )


@settings(max_examples=15)
@given(seed=st.integers(0, 99), size=st.integers(1, 700), classes=st.integers(1, 18), trees=st.integers(1, 40))
def test_the_masks_answer_as_walking_the_trees_does(seed, size, classes, trees):
    rows, seen = problem(seed, size, classes), {}
    kernel = boosting._boost

    def spy(fit, grower, binned, *arguments):
        seen.update(fit=fit, bins=binned.by_row)
        return kernel(fit, grower, binned, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boosting, "_boost", spy)
        booster = fitted(rows, BoostingParameters(trees=trees))
    known, scores = booster.trees.classes, 0
    for splits, leaf_scores in zip(seen["fit"].splits, seen["fit"].scores, strict=True):
        leaves = np.zeros(size, int)
        for new, (leaf, index, low, high, gain) in enumerate(splits.tolist()):
            if gain:
                leaves[(leaves == leaf) & (low < seen["bins"][:, index]) & (seen["bins"][:, index] <= high)] = new
        scores = scores + leaf_scores[leaves, : len(known)]
    chosen = scores[np.arange(size), np.searchsorted(known, booster.predict(rows))]
    np.testing.assert_allclose(chosen, scores.max(axis=1), atol=1e-4)


def test_classes_that_cannot_be_told_apart_do_not_starve_the_others():
    rng = np.random.default_rng(5)
    numbers = rng.random((8000, 3))
    clear = numbers[:, 0] > 0.8
    labels = np.where(clear, 2 + (numbers[:, 1] * 4).astype(int), rng.integers(2, size=8000)).astype(np.int32)
    rows = Rows(numbers, np.zeros((8000, 0), np.uint16), labels)
    assert (fitted(rows).predict(rows) == labels)[clear].mean() > 0.95


def test_the_gains_go_to_the_features_that_matter():
    assert set(np.argsort(-fitted(problem(1, 8000)).gains)[:3]) == {0, 1, 4}


def test_a_number_that_was_never_missing_counts_as_a_typical_one():
    numbers = np.linspace(0, 1, 500)[:, None]
    booster = fitted(Rows(numbers, np.zeros((500, 0), np.uint16), (numbers[:, 0] < 0.1).astype(np.int32)))
    rows = Rows(np.array([[np.nan], [0.0]]), np.zeros((2, 0), np.uint16), np.zeros(2, np.int32))
    assert booster.predict(rows).tolist() == [0, 1]


def test_a_projection_is_scikit_learns_logistic_regression():
    rng = np.random.default_rng(3)
    numbers = rng.random((2000, 5)) * [1, 10, 1e6, 1, 1]
    labels = (numbers @ [2, -0.1, 1e-6, 0, 0] + rng.logistic(size=2000) > 1).astype(np.int32)
    scale, sizes = scale_of(numbers), np.bincount(labels)
    (direction,) = Projection.fit(numbers, labels, sizes, scale, np.ones(5)).directions
    reference = LogisticRegression().fit((numbers - scale.centres) * scale.factors, labels == sizes.argmax())
    np.testing.assert_allclose(direction[:5], reference.coef_[0], atol=2e-3)


def test_a_slanted_border_is_learnt_from_few_rows():
    numbers = np.random.default_rng(4).random((5300, 6))
    rows = Rows(numbers, np.zeros((5300, 0), np.uint16), (numbers.sum(axis=1) > 3).astype(np.int32))
    assert (fitted(Rows(*(column[:300] for column in rows))).predict(rows) == rows.labels)[300:].mean() > 0.95
