import numpy as np
import pytest
from sklearn.cluster import DBSCAN, KMeans

from driftwell.models import CDCMS, HoeffdingTree, InvalidInputError
from driftwell.models.cdcms.memory import Memory
from tests.samples import accuracy, reloaded, synthetic, trace


def story(events):
    return [(event["type"], event["concept"]) for event in events]


@pytest.mark.parametrize("width", [1, 2000])
def test_each_change_gives_one_drift_and_one_verdict_with_stable_ids(width):
    events = CDCMS().test_then_train(*synthetic("stagger", [1, 2, 3, 1, 3], 12_000, width=width)).events
    assert story(events) == [
        *[("drift", 0), ("new_concept", 1), ("drift", 1), ("new_concept", 2)],
        *[("drift", 2), ("recurrence", 0), ("drift", 0), ("recurrence", 2)],
    ]
    for change, drift in enumerate(events[::2], 1):
        assert abs(drift["n"] - 12_000 * change) < 100 + 2 * width
    assert events[5]["previous"] == 2
    assert events[5]["similarity"] > 0.95


def test_a_merely_similar_concept_is_not_a_recurrence():
    events = CDCMS().test_then_train(*synthetic("sine", [1, 2, 3], 10_000)).events
    assert story(events)[1::2] == [("new_concept", 1), ("new_concept", 2)]


def test_a_steady_noisy_stream_raises_nothing():
    assert CDCMS().test_then_train(*synthetic("sea", [1], 60_000)).events == []


def test_a_concept_that_returns_is_picked_up_faster_than_it_was_learnt():
    xs, ys = synthetic("agrawal", [2, 1, 2], 15_000)
    hits = np.array(CDCMS().test_then_train(xs, ys).predictions) == ys
    assert hits[30_500:33_000].mean() > hits[500:3000].mean() + 0.05


def test_recovered_models_are_copies():
    xs, ys = synthetic("sine", [1, 2, 1], 6000)
    model = CDCMS().partial_fit(xs[:12_400], ys[:12_400])
    before = [(tree, tree.forest.weights.copy()) for tree in model.memory.trees]
    model.partial_fit(xs[12_400:], ys[12_400:])
    assert model.tree_pool.forest.trees["trained"][:10].max() > 6000
    assert all(tree in model.memory.trees and (tree.forest.weights == weights).all() for tree, weights in before)


def test_a_full_memory_keeps_the_more_trained_twin_and_admits_a_novel_model():
    xs, ys = synthetic("sine", [1], 1500)
    window = CDCMS().partial_fit(xs[:400], ys[:400]).window
    memory = Memory(capacity=3, max_bytes=2**20, similarity_threshold=0.8)

    def save(rows, reverse=False):
        tree = HoeffdingTree(grace_period=10**6).partial_fit(xs[:rows], ys[:rows])
        if reverse:
            tree.tree_pool.forest.blocks[1] = tree.tree_pool.forest.blocks[1, ::-1]
        memory.save(tree.tree_pool, 0, window)
        return sorted(tree.trained for tree in memory.trees)

    assert [save(rows) for rows in (1000, 1001, 1002)][-1] == [1000, 1001, 1002]
    assert save(999) == [1000, 1001, 1002]
    assert save(1003)[-1] == 1003
    kept = save(500, reverse=True)
    assert (len(kept), kept[0], kept[-1]) == (3, 500, 1003)


@pytest.mark.parametrize(
    "parameters",
    [
        {"detector": "ddm"},
        {"detector": "eddm"},
        {"clusterer": KMeans(3)},
        {"clusterer": DBSCAN(eps=3)},
        {"clusterer": "AgglomerativeClustering"},
        {"ensemble_size": 1, "memory_multiplier": 1, "window_size": 100},
    ],
    ids=str,
)
def test_other_parameters_adapt_and_resume(parameters):
    xs, ys = synthetic("sine", [1, 2, 1, 2], 3000)
    assert accuracy(CDCMS(**parameters), xs, ys, last=2000) > 0.85
    model = CDCMS(**parameters).partial_fit(xs[:7000], ys[:7000])
    assert trace(reloaded(model), xs[7000:], ys[7000:]) == trace(model, xs[7000:], ys[7000:])


@pytest.mark.parametrize("parameters", [{"ensemble_size": 0}, {"detector": "x"}, {"fading": 2}, {"clusterer": "Popen"}])
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(InvalidInputError, match=next(iter(parameters))):
        CDCMS(**parameters)
