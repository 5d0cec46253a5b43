"""Droplets against a slow, plain version, against geometry, and on streams that change."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftwell.generators import open_source
from driftwell.models import Droplets, InvalidInputError
from driftwell.models.core.batch import from_matrix
from driftwell.models.core.jit import kernel
from driftwell.models.core.rows import Rows
from driftwell.models.core.snapshot import pack
from driftwell.models.droplets.learner import MEMORIES
from driftwell.models.droplets.metric import Metric
from driftwell.models.droplets.ranking import Scratch, least_useful, rank, unit_ball, words_for
from driftwell.models.droplets.spheres import NO_VOLUME, Spheres
from driftwell.pipeline.engine.policy import Policy
from driftwell.pipeline.evaluation import Evaluation, Input
from tests.samples import accuracy, fingerprint, reloaded, synthetic, trace, unruly
from tests.shared_data import DATA, needs_data


@dataclass(eq=False)
class PlainSphere:
    centre: np.ndarray
    radius: float
    label: int


class PlainDroplets:
    """The rule as the docs give it, over features in unit range. It ranks every sphere afresh each time."""

    def __init__(self, memory, limit, radius, points):
        self.memory, self.limit, self.radius, self.points = memory, limit, radius, points
        self.spheres = []

    def predict(self, x):
        return next((sphere.label for sphere in self.spheres if math.dist(x, sphere.centre) < sphere.radius), None)

    def usefulness(self, sphere):
        points = sphere.centre + sphere.radius * self.points
        for other in self.spheres:
            if other is not sphere:
                points = points[np.linalg.norm(points - other.centre, axis=1) >= other.radius]
        return sphere.radius ** len(sphere.centre) * len(points), sphere.radius

    def learn(self, x, label):
        if self.memory != "full" and len(self.spheres) == self.limit:
            self.spheres.remove(self.spheres[0] if self.memory == "window" else min(self.spheres, key=self.usefulness))
        rivals = [sphere for sphere in self.spheres if sphere.label != label]
        overlaps = {rival: self.radius + rival.radius - math.dist(x, rival.centre) for rival in rivals}
        loss = max([0, *overlaps.values()]) / 2
        for rival, overlap in overlaps.items():
            rival.radius -= loss if overlap > 0 else 0
        self.spheres.append(PlainSphere(x, self.radius - loss, label))
        self.spheres = [sphere for sphere in self.spheres if sphere.radius > 0]


@kernel
def rank_one(spheres, metric, ball, slot, scratch):
    rank(spheres, metric, ball, slot, scratch)


@kernel
def next_to_go(spheres, metric, ball, scratch):
    return least_useful(spheres, metric, ball, scratch)


def answered_and_right(learner, xs, ys, last):
    pairs = list(zip(learner.test_then_train(xs, ys).predictions, ys, strict=True))[-last:]
    hits = [prediction == y for prediction, y in pairs if prediction is not None]
    return len(hits) / last, np.mean(hits)


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize(("features", "radius"), [(2, 0.1), (2, 0.25), (5, 0.45), (10, 0.7)])
def test_the_papers_setting_follows_the_plain_rule(memory, features, radius):
    rng = np.random.default_rng(features)
    table = rng.random((260, features))
    labels = ((table[:, 0] + table[:, 1] > 0.9) + 2 * (rng.random(260) < 0.05)).tolist()
    table = 50 + table * 10.0 ** np.arange(features)
    low, span = table[:100].min(axis=0), np.ptp(table[:100], axis=0)
    plain = PlainDroplets(memory, 20, radius, unit_ball(200, features, 3).points[:features, :200].T)
    expected = []
    for x, label in zip((table - low) / span, labels, strict=True):
        expected.append(plain.predict(x))
        plain.learn(x, label)

    learner = Droplets(memory=memory, max_spheres=20, radius=radius, volume_samples=200, seed=3)
    assert learner.test_then_train(table, labels).predictions[100:] == expected[100:]
    centres, radii, kinds = learner.spheres()
    np.testing.assert_allclose(centres, [low + span * sphere.centre for sphere in plain.spheres])
    np.testing.assert_allclose(radii, [span * sphere.radius for sphere in plain.spheres])
    assert kinds == [sphere.label for sphere in plain.spheres]


NUMBERS = st.one_of(st.none(), st.integers(0, 3), st.floats(-1e3, 1e3))
ROWS = st.fixed_dictionaries({"a": NUMBERS, "b": NUMBERS}, optional={"c": st.sampled_from("xyz"), "d": NUMBERS})
STREAMS = st.lists(st.tuples(ROWS, st.integers(0, 2)), min_size=15, max_size=50)
LEARNERS = st.builds(
    Droplets,
    memory=st.sampled_from(MEMORIES),
    max_spheres=st.integers(1, 20),
    radius=st.sampled_from([None, 0.1, 0.6]),
    warm_up_rows=st.integers(2, 12),
)


@settings(max_examples=60)
@given(LEARNERS, STREAMS)
def test_spheres_of_different_classes_never_overlap(learner, stream):
    for x, y in stream:
        learner.learn_one(x, y)
        slots, metric = learner.store.oldest_first(), learner.metric
        centres, codes, labels = learner.spheres().centres, *learner.store.centres(slots)[1:]
        with np.errstate(over="ignore"):
            squares = (((centres[:, None] - centres) * metric.scales) ** 2).sum(axis=2)
        distances = np.sqrt(squares + (codes[:, None] != codes) @ metric.mismatches)
        radii = learner.store.spheres.radii[slots]
        assert (radii > 0).all()
        assert (radii[:, None] + radii <= distances + 1e-12 * learner.new_radius)[labels[:, None] != labels].all()


@settings(max_examples=60)
@given(LEARNERS.filter(lambda learner: learner.memory != "full"), STREAMS)
def test_the_memory_never_passes_its_limit(learner, stream):
    for x, y in stream:
        learner.learn_one(x, y)
        assert len(learner.spheres().labels) <= learner.store.capacity <= learner.max_spheres


@pytest.mark.parametrize("radius", [None, 0.1])
def test_wider_rows_lower_the_limit_to_stay_under_the_cap(radius):
    rng, learner, counts = np.random.default_rng(1), Droplets(radius=radius, max_bytes=4 * 2**20), []
    for features in 20, 900:
        learner.test_then_train(rng.random((1100, features)), [0] * 1100)
        counts.append(len(learner.spheres().labels))
        assert learner.nbytes <= learner.max_bytes
    assert counts[0] == 1000
    assert 200 < counts[1] < 300


def exact_share_exposed(axes, other, distance):
    """Of a unit sphere, given another of radius `other`."""
    if distance >= 1 + other:
        return 1.0
    if distance <= abs(1 - other):
        return max(1 - other**axes, 0.0)
    plane = (distance**2 + 1 - other**2) / (2 * distance)
    caps = (1, plane), (other, distance - plane)
    if axes == 2:
        return 1 - sum(r * r * math.acos(cut / r) - cut * math.sqrt(r * r - cut * cut) for r, cut in caps) / math.pi
    return 1 - sum((r - cut) ** 2 * (2 * r + cut) for r, cut in caps) / 4


@pytest.mark.parametrize("samples", [1000, 100_000])
@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize(("other", "distance"), [(1, 0), (1, 0.5), (1, 1.5), (1, 2), (0.5, 0.2), (0.5, 1), (3, 2.8)])
def test_the_monte_carlo_volume_of_two_spheres_is_close_to_the_exact_one(samples, axes, other, distance):
    centres = np.outer([0, distance / math.sqrt(axes)], np.ones(axes))
    spheres = Spheres.around(Rows(centres, np.zeros((2, 0), np.uint16), np.zeros(2, np.int32)), words_for(samples))
    spheres.radii[:], spheres.used[0] = (1, other), 2
    metric, ball = Metric(np.ones(axes), np.zeros(axes), np.zeros(0), np.arange(axes)), unit_ball(samples, axes, 0)
    rank_one(spheres, metric, ball, 0, Scratch.of(2, ball))
    exact = exact_share_exposed(axes, other, distance)
    four_deviations = 4 * math.sqrt(exact * (1 - exact) / samples)
    assert np.bitwise_count(spheres.exposed[0]).sum() / samples == pytest.approx(exact, abs=four_deviations + 1e-9)


def test_lazy_ranking_gives_what_ranking_afresh_gives():
    lazy, afresh, spared = Droplets(max_spheres=60), Droplets(max_spheres=60), 0
    for x, y in zip(*unruly(1700), strict=True):
        afresh.store.spheres.log_volumes[:] = NO_VOLUME
        assert trace(lazy, [x], [y]) == trace(afresh, [x], [y])
        np.testing.assert_array_equal(lazy.store.spheres.births, afresh.store.spheres.births)
        spared += (lazy.store.spheres.log_volumes != afresh.store.spheres.log_volumes).any()
    assert spared > 500, "the lazy one no longer leaves spheres unmeasured"


def test_bounds_never_pass_the_volumes_and_the_least_volume_goes():
    learner = Droplets(max_spheres=200).partial_fit(*synthetic("agrawal", [3], 1500))
    while len(learner.store) < 200:
        learner.learn_one({"age": 1e6 * len(learner.store)}, learner.classes_[0])
    (spheres, metric, ball, *_), scratch = learner._rule()
    bounds, chosen = spheres.log_volumes.copy(), next_to_go(spheres, metric, ball, scratch)
    for slot in range(200):
        rank_one(spheres, metric, ball, slot, scratch)
    assert (bounds <= spheres.log_volumes).all()
    assert chosen == np.lexsort((spheres.births, spheres.radii, spheres.log_volumes))[0]


@pytest.mark.parametrize("radius", [None, 0.1])
def test_a_feature_that_is_constant_at_first_counts_once_it_varies(radius):
    table = np.random.default_rng(2).random((5000, 2)) * [1, 1e6]
    table[:1200, 1] = 0
    answered, right = answered_and_right(Droplets(radius=radius), table, (table[:, 1] > 5e5).tolist(), 1000)
    assert answered > 0.8
    assert right > 0.95


@pytest.mark.parametrize("features", [2, 16, 128])
def test_the_defaults_suit_few_and_many_unscaled_features_with_categories(features):
    rng = np.random.default_rng(features)
    blobs, shops = rng.integers(2, size=2000), rng.integers(2, size=2000)
    table = (rng.normal(size=(2000, features)) + 5 * blobs[:, None]) * 10 ** rng.uniform(-6, 6, features)
    xs = [{"n": row, "shop": f"s{shop}"} for row, shop in zip(table.tolist(), shops, strict=True)]
    labels = np.where(blobs, 2, shops if features == 2 else 0).tolist()
    answered, right = answered_and_right(Droplets(), xs, labels, 1000)
    assert answered > 0.8
    assert right > 0.98


def test_a_feature_whose_classes_share_a_mean_is_found_among_noise():
    table = np.random.default_rng(3).random((3000, 12))
    assert accuracy(Droplets(), table, (abs(table[:, 10] - 0.5) < 0.25).tolist(), 1000) > 0.8


@pytest.mark.parametrize("width", [1, 2000])
def test_each_change_gives_one_drift_event(width):
    events = Droplets().test_then_train(*synthetic("sine", [1, 2, 1], 8000, width=width)).events
    assert [(event["type"], event["concept"]) for event in events] == [("drift", 0)] * 2
    for event, change in zip(events, (8000, 16_000), strict=True):
        assert -2 * width < event["n"] - change < 200


def test_a_steady_noisy_stream_gives_no_event():
    assert Droplets().test_then_train(*synthetic("sea", [1], 15_000)).events == []


def test_only_scikit_learns_calls_guess_outside_the_spheres():
    learner, far = Droplets().partial_fit([[0], [10]], ["low", "high"]), np.array([[-100.0], [100.0]])
    assert learner.test_then_train(far, [None, None])[:2] == ([None, None], [0, 0])
    assert not next(learner.steps(from_matrix(far, [None, None]), probabilities=True)).answers.probabilities.any()
    assert learner.predict(far).tolist() == ["low", "high"]
    assert learner.classes_.tolist() == ["high", "low"]
    assert learner.predict_proba(far).argmax(axis=1).tolist() == [1, 0]
    assert learner.predict_proba(far).max() < 0.6  # no guess has been right yet


@pytest.mark.parametrize("parameters", [{"memory": "window"}, {"memory": "full"}, {"radius": 0.3, "max_spheres": 50}])
def test_other_settings_are_batch_blind_and_resumable_too(parameters):
    (xs, ys), whole, cut, said = unruly(2500), Droplets(**parameters), Droplets(**parameters), []
    for start in range(0, len(xs), 97):
        said += trace(cut, xs[start : start + 97], ys[start : start + 97])
        cut = reloaded(cut)
    assert (said, fingerprint(cut)) == (trace(whole, xs, ys), fingerprint(whole))


def test_a_young_model_is_small_and_keeps_its_spheres_in_the_memory_table():
    learner = Droplets().partial_fit(*synthetic("sea", [1], 10))
    assert learner.nbytes < 8000
    assert sorted(blob.table for blob in pack(learner)) == ["memory", "models", "windows"]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("memory", "all"),
        ("max_spheres", 0),
        ("radius", 0),
        ("radius", math.nan),
        ("warm_up_rows", 1),
        ("volume_samples", 0),
        ("detector", "none"),
        ("seed", -1),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(InvalidInputError, match=f"^{name} must be"):
        Droplets(**{name: value})


@needs_data
@pytest.mark.parametrize("name", ["outdoor.csv.gz", "covertype.csv.gz", "kddcup.data_10_percent.gz"])
def test_it_is_mostly_right_on_the_real_rows_that_it_answers(name):
    evaluation = Evaluation(name, Policy(learner="droplets"))
    for chunk in open_source(str(DATA / "real" / name), limit=15_000).chunks():
        evaluation.feed(Input.of(chunk))
    summary = evaluation.summary()
    answered = 1 - summary["abstention_rate"]
    assert answered >= 0.4
    assert summary["accuracy"] / answered >= 0.9
