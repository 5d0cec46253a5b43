"""Every learner among scikit-learn, River, pandas and Polars."""

import copy
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import compose, evaluate, metrics, preprocessing
from sklearn import config_context
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from driftwell.models import CDCMS, LEARNERS, HoeffdingTree, InvalidInputError, Learner
from tests.samples import fingerprint, synthetic, trace, unruly

pytestmark = pytest.mark.filterwarnings("ignore::driftwell.models.InputWarning")  # these rows are odd on purpose
MANUAL = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
EXPECTED_FAILURES = dict(re.findall(r"^\| `(check_\w+)` \| (.+) \|$", MANUAL, re.MULTILINE))
XS, YS = unruly(3500)
POINTS = np.random.default_rng(1).random((600, 3))
SIDES = np.where(POINTS[:, 0] > 0.5, "right", "left")


@pytest.fixture(params=LEARNERS)
def new(request):
    return LEARNERS[request.param]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_fails_only_the_checks_of_scikit_learn_that_the_manual_lists(new):
    results = check_estimator(new(), on_fail=None, on_skip=None)
    failures = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert len(results) > 40
    assert failures.keys() == EXPECTED_FAILURES.keys(), failures


def test_the_manuals_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    assert len(examples) >= 5
    for example in examples:
        exec(example, {})


def nearly_plain_numbers():
    xs, ys = synthetic("sine", [1, 2], 1200)
    name = next(iter(xs[0]))
    for row, odd in enumerate([7, np.float64(0.5), None, np.nan, 1.5e308, 10**305]):
        xs[100 + row][name] = odd
    xs[200], xs[-50][name], ys[300], ys[301] = dict(reversed(xs[200].items())), True, 1, True
    return xs, ys


@pytest.mark.parametrize(("xs", "ys"), [(XS, YS), nearly_plain_numbers()], ids=["unruly", "numbers"])
def test_calls_for_one_row_give_the_bits_and_events_of_one_batch(new, xs, ys):
    whole, single, predictions = new(), new(), []
    outcome = whole.test_then_train(xs, ys)
    for row, (x, y) in enumerate(zip(xs, ys, strict=True)):
        predictions.append(single.predict_one(x))
        if row % 701 == 700:
            single.partial_fit([x], [y])
        elif y is not None:
            single.learn_one(x, y)
    assert predictions == outcome.predictions
    assert list(single.events_) == list(whole.events_) == outcome.events
    assert fingerprint(single) == fingerprint(whole)


@pytest.mark.parametrize(
    ("x", "y", "reason"),
    [
        ({"a": np.inf, "b": 1}, 0, r"x\.a: infinite"),
        ({"a": 10**400, "b": 1}, 0, r"x\.a: infinite"),
        ({"b": "x" * 1001}, 0, r"x\.b: longer than"),
        ({"x" * 1001: None}, 0, "a name is longer"),
        ({"a": {1}}, 0, r"x\.a: expected a number"),
        (dict.fromkeys(range(2001)), 0, "more than 2,000 features"),
        ("text", 0, "x: expected an object"),
        ({"a": 1}, 0.5, "looks continuous"),
        ({"a": 1}, None, "y must be a string"),
        ({"a": 1}, "x" * 1001, "y: longer than"),
    ],
)
def test_one_bad_row_is_refused_and_changes_nothing(x, y, reason):
    tree = HoeffdingTree().fit([{"a": 1, "b": 2}], [0])
    before = fingerprint(tree)
    with pytest.raises(InvalidInputError, match=reason):
        tree.learn_one(x, y)
    if y == 0:
        with pytest.raises(InvalidInputError, match=reason):
            tree.predict_one(x)
    assert (fingerprint(tree), tree.predict_one({"a": 1})) == (before, 0)


def test_rivers_evaluation_and_pipelines_take_it(new):
    rows = list(zip(*synthetic("sine", [1], 1500), strict=True))
    pipeline = compose.Discard("unused") | preprocessing.StandardScaler() | new()
    assert evaluate.progressive_val_score(rows, pipeline, metrics.Accuracy()).get() > 0.8
    assert pipeline.clone().predict_one(rows[0][0]) is None
    assert "Memory" in next(evaluate.iter_progressive_val_score(rows, new(), metrics.MacroF1(), measure_memory=True))
    assert evaluate.progressive_val_score(rows, new(), metrics.CrossEntropy(), delay=50).get() > 0


def test_copies_go_on_alone_and_alike(new):
    original = new().partial_fit(XS[:1700], YS[:1700])
    original.predict_one(XS[0])
    copies = copy.deepcopy(original), pickle.loads(pickle.dumps(original))
    assert [list(copied.events_) for copied in copies] == [list(original.events_)] * 2
    expected = trace(original, XS[1700:], YS[1700:])
    assert [trace(copied, XS[1700:], YS[1700:]) for copied in copies] == [expected] * 2


def test_fit_forgets_everything(new):
    used = new().partial_fit(XS[:900], YS[:900])
    used.predict_one(XS[0])
    assert fingerprint(used.fit(POINTS, SIDES)) == fingerprint(new().fit(POINTS, SIDES))
    assert used.predict_one([0.9, 0.5, 0.5]) == new().fit(POINTS, SIDES).predict_one([0.9, 0.5, 0.5])


def test_another_process_takes_it_and_loads_no_heavy_library():
    tree = HoeffdingTree().fit(POINTS, SIDES)
    program = """import pickle, sys
print(pickle.load(sys.stdin.buffer).predict([[0.9, 0, 0]]), {"sklearn", "pandas", "pyarrow"} & set(sys.modules))"""
    printed = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(tree))
    assert printed.decode().strip() == "['right'] set()"


def test_a_search_tunes_it_inside_a_pipeline(tmp_path):
    grid = {"cdcms__window_size": np.array([50, 100]), "cdcms__clusterer": [KMeans(2)]}
    search = GridSearchCV(make_pipeline(StandardScaler(), CDCMS()), grid, cv=2, error_score="raise").fit(POINTS, SIDES)
    assert search.best_score_ > 0.9
    search.best_estimator_[-1].save(tmp_path / "model")
    assert Learner.load(tmp_path / "model").window_size == search.best_params_["cdcms__window_size"]


def test_a_pipeline_scores_it_when_metadata_is_routed():
    with config_context(enable_metadata_routing=True):
        assert make_pipeline(HoeffdingTree()).fit(POINTS, SIDES).score(POINTS, SIDES) > 0.95


def test_new_parameters_wait_for_fit_and_lose_nothing():
    tree = HoeffdingTree().set_params(grace_period=50).fit(POINTS, SIDES)
    assert tree.tree_pool.forest.header["grace_period"] == 50
    before = fingerprint(tree)
    tree.set_params(grace_period=60)
    for learn in lambda: tree.partial_fit(POINTS, SIDES), lambda: tree.learn_one(POINTS[0], "left"):
        with pytest.raises(InvalidInputError, match="grace_period changed after learning"):
            learn()
    assert (fingerprint(tree), clone(tree).grace_period) == (before, 60)
    assert tree.fit(POINTS[:9], SIDES[:9]).partial_fit(POINTS[:1], SIDES[:1]).n_learnt == 10
    assert tree.tree_pool.forest.header["grace_period"] == 60


def test_probabilities_follow_the_sorted_and_the_declared_classes(tmp_path):
    with pytest.raises(NotFittedError):
        HoeffdingTree().predict(POINTS)
    assert SIDES[0] == "right"
    HoeffdingTree().partial_fit(POINTS, SIDES, classes=["middle"]).save(tmp_path / "model")
    tree = Learner.load(tmp_path / "model")
    assert (tree.classes_.tolist(), tree.n_features_in_) == (["left", "middle", "right"], 3)
    assert tree.predict_proba([[0.1, 0.5, 0.5], [0.9, 0.5, 0.5]]).round().tolist() == [[1, 0, 0], [0, 0, 1]]
    assert HoeffdingTree().fit([[0]] * 3, ["1", True, 1]).classes_.tolist() == [True, 1, "1"]


COLUMNS = {
    "amount": [1.5, None, 7.0, 2.5],
    "count": [1, 2, None, 4],
    "shop": ["web", None, "till", "web"],
    "gift": [True, False, None, True],
}
LABELS = [0, 1, None, 1]


@pytest.mark.parametrize(
    ("frame", "labels"),
    [
        (pd.DataFrame(COLUMNS, index=[9, 7, 5, 3]), pd.Series(LABELS)),
        (pd.DataFrame(COLUMNS).convert_dtypes(), pd.Series(LABELS, dtype="Int64")),
        (pd.DataFrame(COLUMNS).astype({"shop": "category"}), pd.Series(LABELS, dtype="category")),
        (pd.DataFrame(COLUMNS, dtype=object), pd.array(LABELS, dtype="Int64")),
        (pl.DataFrame(COLUMNS), pl.Series(LABELS)),
        (pl.DataFrame(COLUMNS).cast({"shop": pl.Categorical}), np.array(LABELS, float)),
    ],
)
def test_a_frame_means_what_its_rows_mean_as_dicts(frame, labels):
    rows = pl.DataFrame(COLUMNS).to_dicts()
    from_frame, from_rows = HoeffdingTree(), HoeffdingTree()
    assert from_frame.test_then_train(frame, labels) == from_rows.test_then_train(rows, LABELS)
    assert fingerprint(from_frame) == fingerprint(from_rows)


def test_numbers_declared_as_categories_are_categories():
    frame = pd.DataFrame({"zip": pd.Categorical([1011, 9700, 5611] * 20)})
    tree = HoeffdingTree().fit(frame, ["a", "a", "b"] * 20)
    assert tree.encoder.categorical == ["zip"]
    assert tree.predict(pd.DataFrame({"zip": pd.Categorical([5611.0, None])})).tolist() == ["b", "a"]


def test_columns_match_by_name_or_else_by_place():
    frame = pd.DataFrame(POINTS, columns=["c", "a", "b"])
    named, unnamed = HoeffdingTree().fit(frame, SIDES), HoeffdingTree().fit(POINTS, SIDES)
    assert named.feature_names_in_.tolist() == ["c", "a", "b"]
    assert not hasattr(unnamed, "feature_names_in_")
    for score in named.score(frame[["a", "b", "c"]], SIDES), named.score(POINTS, SIDES), unnamed.score(frame, SIDES):
        assert score > 0.95
    assert unnamed.score(pd.DataFrame(POINTS)[[2, 1, 0]], SIDES) > 0.95
    with pytest.raises(InvalidInputError, match="none of the features that were learnt"):
        named.predict(frame.add_prefix("new_"))
