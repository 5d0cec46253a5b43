"""The baselines' kernels against plain versions, and what sets each learner apart."""

from collections import Counter, defaultdict
from itertools import combinations

import numba
import numpy as np
import pytest
from scipy import stats

from driftwell.models import DDD, OAUE, RCD, DiversityPool, InvalidInputError, OzaBag
from driftwell.models.baselines.bagging import draw_times, poisson, seeded
from driftwell.models.baselines.ddd import NEW_HIGH, NEW_LOW, OLD_HIGH, OLD_LOW, REVIEW_ROWS
from driftwell.models.baselines.dp import most_redundant
from driftwell.models.baselines.rcd import STANDBY
from driftwell.models.baselines.two_sample import own_share, p_value
from driftwell.models.core.rows import Rows
from tests.models.test_kernels import assert_close, mixed_rows
from tests.plain_tree import PlainTree
from tests.samples import accuracy, fingerprint, reloaded, synthetic, trace, unruly

NO_SPLITS = {"grace_period": 10**6}


@numba.njit
def draws(random, tail, count):
    return [draw_times(random, tail) for _ in range(count)]


def normalised(votes):
    return {label: vote / sum(votes.values()) for label, vote in votes.items()}


def summed(weighted_ballots):
    votes = defaultdict(float)
    for weight, prediction in weighted_ballots:
        for label, probability in prediction.items():
            votes[label] += weight * probability
    return normalised(votes)


def trained(model):
    """The weight that each sub-ensemble's trees have learnt, on average."""
    return model.tree_pool.forest.trees["trained"].reshape(len(model.sub_ensembles), -1).mean(axis=1)


def learn_until_drift(model, rows):
    for x, y in rows:
        if model.test_then_train([x], [y]).events:
            return
    pytest.fail("no drift was noticed")


@pytest.mark.parametrize("rate", [1, 0.05])
def test_draws_are_poisson_and_independent(rate):
    found = np.array(draws(seeded(1), poisson(rate), 200_000))
    assert np.bincount(found, minlength=6)[:6] / 200_000 == pytest.approx(stats.poisson.pmf(range(6), rate), abs=0.003)
    assert abs(np.corrcoef(found[1:], found[:-1])[0, 1]) < 0.01


def test_ozabag_votes_as_plain_trees_that_learn_a_row_once_for_each_draw():
    model, trees, random = OzaBag(ensemble_size=3, seed=5, **NO_SPLITS), [PlainTree(10**6) for _ in range(3)], seeded(5)
    for x, plain_x, y in mixed_rows(200, 1):
        assert_close(model, x, summed((1, tree.probabilities(plain_x)) for tree in trees))
        model.learn_one(x, y)
        for tree, times in zip(trees, draws(random, poisson(1), 3), strict=True):
            for _ in range(times):
                tree.learn(plain_x, y)


def test_oaue_weighs_and_replaces_its_members_as_a_plain_one():
    model, labels, guessing = OAUE(ensemble_size=3, window_size=50), [], 1.0
    members, candidate = {PlainTree(): []}, None

    def error(tree):
        return np.mean(members[tree][-50:] or 0)

    for x, plain_x, y in mixed_rows(400, 2):
        predictions = {tree: tree.probabilities(plain_x) for tree in members}
        assert_close(model, x, summed((1 / (guessing + error(t)), predictions[t]) for t in members))
        model.learn_one(x, y)
        labels.append(y)
        for tree, errors in members.items():
            errors.append((1 - predictions[tree].get(y, 0)) ** 2)
        for tree in filter(None, [*members, candidate]):
            tree.learn(plain_x, y)
        if len(labels) % 50 == 0:
            guessing = sum(count / 50 * (1 - count / 50) ** 2 for count in Counter(labels[-50:]).values())
            if len(members) == 3:
                del members[max(members, key=error)]
            members |= {candidate: []} if candidate else {}
            candidate = PlainTree()


def test_after_a_drift_dps_pool_and_new_tree_vote_by_accuracy_as_plain_ones():
    model, old, new = DiversityPool(**NO_SPLITS), PlainTree(10**6), PlainTree(10**6)
    points = np.random.default_rng(1).random(900).tolist()
    rows = iter([({"a": a}, (a > 0.5) == (row < 500)) for row, a in enumerate(points)])
    for x, y in rows:
        old.learn(x, y)
        if model.test_then_train([x], [y]).events:
            break
    hits = {old: [], new: []}
    for _ in range(100):
        x, y = next(rows)
        predictions = {tree: tree.probabilities(x) for tree in hits}
        weights = {tree: (sum(marks) + 1e-9) / (len(marks) + 2e-9) for tree, marks in hits.items()}
        assert_close(model, x, summed((weights[tree], predictions[tree]) for tree in hits))
        for tree, prediction in predictions.items():
            hits[tree].append(max(prediction, key=prediction.get, default=None) == y)
        model.learn_one(x, y)
        new.learn(x, y)


@pytest.mark.parametrize("new", [OzaBag, DDD])
def test_the_seed_decides_the_draws(new):
    xs, ys = synthetic("sine", [1], 300)
    first, same, other = (trace(new(seed=seed), xs, ys) for seed in (3, 3, 4))
    assert first == same != other


def test_oaue_follows_a_reversal_and_ozabag_does_not():
    xs, ys = (rows[:7500] for rows in synthetic("sine", [1, 2], 6000))
    assert accuracy(OzaBag(), xs, ys, 500) < 0.5 < 0.85 < accuracy(OAUE(), xs, ys, 500)


def test_ddd_keeps_the_old_pair_until_the_new_bag_leads():
    model, rows = DDD(), zip(*synthetic("sine", [1, 2], 3000), strict=True)
    learn_until_drift(model, rows)
    before = trained(model)
    assert before / model.n_learnt == pytest.approx([0, 0, 1, 0.05], abs=0.02)
    assert model.sub_ensembles["votes"].tolist() == [True, False, True, True]
    model.partial_fit(*zip(*(next(rows) for _ in range(REVIEW_ROWS - 1)), strict=True))
    assert (trained(model) - before) / REVIEW_ROWS == pytest.approx([1, 0.05, 1, 1], abs=0.15)
    model.partial_fit(*zip(*rows, strict=True))
    assert np.flatnonzero(trained(model)).tolist() == [NEW_LOW, NEW_HIGH]


def generate_shop_rows(*concepts):
    """Each of 200 shops has one label. A concept is a row count, and the number of shops whose label is reversed."""
    rng = np.random.default_rng(0)
    for row_count, reversed_count in concepts:
        for shop in rng.integers(200, size=row_count).tolist():
            yield {"shop": f"s{shop}"}, (shop % 2 == 1) != (shop < reversed_count)


@pytest.mark.parametrize(("reversed_count", "is_adopted"), [(50, True), (200, False)])
def test_ddd_adopts_the_old_diverse_bag_only_if_it_leads_clearly(reversed_count, is_adopted):
    """The old diverse bag adapts quickly to a partial change. After a total reversal the new bag leads."""
    model = DDD()
    rows = generate_shop_rows((6000, 0), (2000, reversed_count))
    learn_until_drift(model, rows)
    drift_row = model.n_learnt
    diverse_weight = trained(model)[OLD_HIGH]
    while trained(model)[OLD_LOW]:
        model.learn_one(*next(rows))
    expected_weight = model.n_learnt - drift_row + diverse_weight * is_adopted
    assert diverse_weight > 250
    assert trained(model)[NEW_LOW] == pytest.approx(expected_weight, abs=25)


def test_at_a_second_drift_ddd_keeps_the_old_diverse_bag_if_it_is_ahead_of_the_new_one():
    model = DDD(high_diversity_rate=0.005)
    rows = generate_shop_rows((6000, 0), (2500, 90), (1000, 200))
    learn_until_drift(model, rows)
    for x, y in rows:
        weights = trained(model)
        if model.test_then_train([x], [y]).events:
            break
    assert weights[OLD_HIGH] > weights[NEW_LOW] + 20
    assert trained(model)[OLD_LOW] == pytest.approx(weights[OLD_HIGH], abs=3)


@pytest.mark.parametrize("new", [DiversityPool, RCD])
@pytest.mark.parametrize(("last", "resumed"), [(1, True), (3, False)])
def test_a_stored_tree_is_resumed_only_when_its_concept_returns(new, last, resumed):
    model = new()
    events = model.test_then_train(*synthetic("stagger", [1, 2, last], 3000)).events
    assert [(event["type"], event["concept"], event["n"] // 200) for event in events] == [
        ("drift", 0, 15),
        ("drift", 1, 30),
    ]
    assert trained(model)[0] == pytest.approx(5600 if resumed else 3000, abs=150)
    assert (model.concept, len(model.pool)) == (2, 1 if resumed else 2)


def test_dp_drops_the_tree_whose_removal_leaves_the_lowest_mean_q():
    def q(first, second):
        alike = (first & second).sum() * (~first & ~second).sum()
        unlike = (first & ~second).sum() * (~first & second).sum()
        return (alike - unlike) / (alike + unlike)

    for seed in range(5):
        marks = np.random.default_rng(seed).random((6, 128)) < 0.7
        left = [np.mean([q(*pair) for pair in combinations(np.delete(marks, gone, 0), 2)]) for gone in range(5)]
        assert most_redundant(np.packbits(marks, axis=1).view(np.uint64), 128) == np.argmin(left)


def test_a_full_pool_makes_room_for_the_active_tree_in_dp_and_drops_the_oldest_in_rcd():
    points = np.random.default_rng(2).random((10_000, 5))
    labels = points[range(10_000), np.arange(10_000) // 2000] > 0.5
    dp, rcd = (new(pool_size=2).partial_fit(points, labels) for new in (DiversityPool, RCD))
    assert (dp.monitor.last_alarm // 2000, len(dp.pool)) == (4, 1)
    deciding = [np.abs(np.corrcoef(p.sample.rows.labels, p.sample.rows.numbers.T)[0, 1:]).argmax() for p in rcd.pool]
    assert deciding == [2, 3]


def test_rcds_standby_tree_learns_from_the_warning_on_and_takes_over():
    model, warned = RCD(detector="ddm"), 0
    for x, y in zip(*synthetic("sine", [1, 2], 3000), strict=True):
        warned = trained(model)[STANDBY]
        if model.test_then_train([x], [y]).events:
            break
    assert warned > 5
    assert trained(model).tolist() == [warned + 1, 0]


def sample(seed, rule, scale=1.0):
    numbers = np.random.default_rng(seed).random((200, 2))
    return Rows(numbers * [scale, 1], np.zeros((200, 0), np.uint16), rule(numbers).astype(np.int32))


def test_the_two_sample_test_tells_concepts_apart_in_any_unit_and_rarely_errs():
    def above(numbers):
        return numbers[:, 0] > numbers[:, 1]

    alike = np.array([p_value(sample(seed, above), sample(seed + 100, above), 5) for seed in range(60)])
    assert np.mean(alike < 0.01) < 0.06
    assert 0.35 < alike.mean() < 0.65
    assert p_value(sample(0, above, 1e300), sample(100, above, 1e300), 5) == alike[0]
    assert p_value(sample(0, above), sample(100, lambda numbers: numbers[:, 0] > 0.5), 5) < 0.001


def test_rows_that_tie_share_the_last_neighbours_places():
    points = np.array([0.0, 0, 1, 0, 1, 5])  # three in each sample
    distances = np.abs(np.subtract.outer(points, points)) + np.diag([np.inf] * 6)
    assert own_share(distances, 3, 2) == pytest.approx(np.mean([1, 1, 2 / 3, 0, 1 / 3, 1]) / 2)


@pytest.mark.parametrize("new", [DDD, DiversityPool, RCD])
def test_a_burst_of_alarms_is_one_event(new):
    points = np.random.default_rng(3).random((6000, 1))
    reversed_rows = np.searchsorted([3000, 3700, 4400], np.arange(6000), "right") % 2 == 1
    model = new()
    events = model.test_then_train(points, (points[:, 0] > 0.5) ^ reversed_rows).events
    assert [(event["type"], event["n"] // 200) for event in events] == [("drift", 15)]
    assert model.monitor.last_alarm > 4400


@pytest.mark.parametrize("new", [DDD, DiversityPool, RCD])
@pytest.mark.parametrize("detector", ["ddm", "eddm"])
def test_the_other_detectors_are_batch_blind_and_resumable_too(new, detector):
    (xs, ys), whole, cut, said = unruly(3500), new(detector=detector), new(detector=detector), []
    for start in range(0, 3500, 37):
        said += trace(cut, xs[start : start + 37], ys[start : start + 37])
        cut = reloaded(cut)
    assert (said, fingerprint(cut)) == (trace(whole, xs, ys), fingerprint(whole))
    assert whole.concept > 0


@pytest.mark.parametrize(
    ("new", "name", "value"),
    [(OzaBag, "seed", -1), (OAUE, "window_size", 1), (DDD, "high_diversity_rate", 2), (RCD, "detector", "none")],
)
def test_an_impossible_parameter_is_refused(new, name, value):
    with pytest.raises(InvalidInputError, match=f"{name} must be"):
        new(**{name: value})
