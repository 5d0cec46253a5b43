"""Each kernel against a slow, plain version."""

import math
import os
import subprocess
import sys
from collections import defaultdict
from itertools import combinations
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import drift as river_drift

from driftwell.models import CDCMS, LEARNERS, HoeffdingTree
from driftwell.models.cdcms.clustering import cluster
from driftwell.models.cdcms.diversity import most_similar
from driftwell.models.core.batch import from_records
from driftwell.models.core.encoder import Encoder
from driftwell.models.core.platt import RAW_SHARE
from driftwell.models.core.rows import MISSING_CODE
from driftwell.models.drift.detectors import DRIFT, WARNING, Detector, observe
from driftwell.models.trees.forest import BELOW, EQUALS, MULTIWAY
from driftwell.models.trees.pool import correctness
from tests.plain_tree import PlainTree
from tests.samples import trace, unruly

EAGER = {"grace_period": 40, "split_confidence": 0.05, "tie_threshold": 0.1}


def mixed_rows(count, seed, extra_numbers=0, extra_categories=0):
    """As the learner takes them, and as the plain tree does: with categories coded in order of appearance."""
    rng, codes, rows = np.random.default_rng(seed), defaultdict(dict), []
    for _ in range(count):
        a, b = rng.normal(size=2).tolist()
        x = {"a": a, "b": 50 + 1000 * b, "flag": float(rng.random() < 0.1), "constant": 3.0}
        x |= {"colour": f"c{rng.integers(4)}", "id": "common" if rng.random() < 0.6 else f"id{len(rows)}"}
        x |= {f"n{index}": a + rng.normal() * 3 for index in range(extra_numbers)}
        x |= {f"c{index}": f"v{rng.integers(3)}" for index in range(extra_categories)}
        y = 2 if x["colour"] == "c0" else int((a + b > 0) if x["id"] == "common" else a > 1.5)
        x = {name: value for name, value in x.items() if rng.random() > 0.05}
        plain = {n: codes[n].setdefault(v, len(codes[n])) if isinstance(v, str) else v for n, v in x.items()}
        rows.append((x, plain, y if rng.random() > 0.05 else int(rng.integers(3))))
    return rows


def assert_close(model, x, expected):
    """The model's votes before calibration."""
    model.calibration[:, RAW_SHARE] = 1
    found = model.predict_proba_one(x)
    assert found == pytest.approx({label: expected.get(label, 0) for label in found}, abs=1e-4)
    assert bool(found) == bool(expected)


@pytest.mark.parametrize("seed", [1, 2])
def test_the_tree_predicts_and_splits_as_the_plain_one(seed):
    settings = {"grace_period": 120, "split_confidence": 0.05, "tie_threshold": 0.1}
    tree, plain = HoeffdingTree(**settings), PlainTree(**settings)
    for x, plain_x, y in mixed_rows(3000, seed):
        assert_close(tree, x, plain.probabilities(plain_x))
        tree.learn_one(x, y)
        plain.learn(plain_x, y)
    assert {BELOW, EQUALS, MULTIWAY} <= set(tree.tree_pool.forest.nodes["test"])


def test_rows_too_wide_for_one_product_are_predicted_as_by_the_plain_tree():
    tree, plain = HoeffdingTree(), PlainTree()
    for x, plain_x, y in mixed_rows(120, 3, extra_numbers=70, extra_categories=40):
        assert_close(tree, x, plain.probabilities(plain_x))
        tree.learn_one(x, y)
        plain.learn(plain_x, y)


def test_the_ensemble_votes_and_replaces_its_members_as_a_plain_one():
    model = CDCMS(ensemble_size=3, window_size=100, fading=0.99)
    members, candidate = [{"tree": PlainTree(), "hits": 0, "trials": 0}], None
    for count, (x, plain_x, y) in enumerate(mixed_rows(700, 4), 1):
        votes = defaultdict(float)
        for member in members + ([candidate] if candidate else []):
            probabilities = member["tree"].probabilities(plain_x)
            for label, probability in probabilities.items() if member is not candidate else ():
                votes[label] += probability * ((member["hits"] + 1) / (member["trials"] - member["hits"] + 1)) ** 2
            best = max(
                (label for label in model.classes_ if label in probabilities), key=probabilities.get, default=None
            )
            member["hits"], member["trials"] = (best == y) + 0.99 * member["hits"], 1 + 0.99 * member["trials"]
            member["tree"].learn(plain_x, y)
        assert_close(model, x, {label: vote / sum(votes.values()) for label, vote in votes.items()})
        model.learn_one(x, y)
        if count % 100 == 0:
            if len(members) == 3:
                members.remove(min(members, key=lambda member: member["hits"] / member["trials"]))
            members += [candidate] if candidate else []
            candidate = {"tree": PlainTree(), "hits": 0, "trials": 0}
    assert len(model.memory.trees) == 4


def test_a_stored_tree_marks_wider_rows_as_the_live_one_predicted_them():
    xs, _, ys = zip(*mixed_rows(1500, 5), strict=True)
    tree = HoeffdingTree(**EAGER).partial_fit(xs[:1300], ys[:1300])
    stored, expected = tree.tree_pool.store(0), tree.predict(xs[1300:]) == ys[1300:]
    tree.learn_one({"new number": 1, "new category": "a"}, "new class")
    tree.partial_fit(xs[1300:], ys[1300:])
    rows, size, *_ = tree.encoder.encode(from_records(xs[1300:], ys[1300:]).cells, np.arange(200), 200)
    bits = correctness([(stored.forest, 0)], rows, tree.encoder.layout)
    assert size == 200
    assert np.unpackbits(bits.view(np.uint8), count=200, bitorder="little").tolist() == expected.tolist()


cells = st.one_of(st.none(), st.floats(-1e6, 1e6), st.booleans(), st.sampled_from("abcdefghijklmnop"))


@given(st.lists(st.tuples(st.dictionaries(st.sampled_from("uvw"), cells), st.none() | st.integers(0, 3)), max_size=80))
def test_the_encoder_numbers_things_in_the_order_that_labelled_rows_bring_them(records):
    batch = from_records([x for x, _ in records], [y for _, y in records])
    encoder, codes, classes = Encoder(2**25), defaultdict(dict), {}
    for row, (x, y) in enumerate(records):
        rows, size, *_ = encoder.encode(batch.cells, np.array([row]), 1)
        if not size:
            encoder.extend(batch, row)
            rows, size, *_ = encoder.encode(batch.cells, np.array([row]), 1)
        numbers = [x[name] if type(x.get(name)) is float else np.nan for name in encoder.numeric]
        expected = []
        for name in encoder.categorical:
            known = codes[name] if y is not None else dict(codes[name])
            expected.append(known.setdefault(x[name], len(known)) if type(x.get(name)) in (str, bool) else MISSING_CODE)
        np.testing.assert_array_equal(rows.numbers[0], numbers)
        assert rows.codes[0].tolist() == expected
        assert rows.labels[0] == (-1 if y is None else classes.setdefault(y, len(classes)))


@numba.njit
def signals(detector, errors):
    return [observe(detector, error) for error in errors]


def errors_at(seed, *rates):
    return np.random.default_rng(seed).random(2000 * len(rates)) < np.repeat(rates, 2000)


def plain_adwin(errors):
    """The first row at which it finds a rise."""
    buckets = []  # (rows, errors), the oldest first
    for row, error in enumerate(errors):
        buckets.append((1, int(error)))
        for size in (2**level for level in range(20)):
            if len(same := [index for index, bucket in enumerate(buckets) if bucket[0] == size]) > 5:
                buckets[same[0] : same[0] + 2] = [(2 * size, buckets[same[0]][1] + buckets[same[1]][1])]
        while row % 32 == 31:
            total, wrong = np.sum(buckets, axis=0)
            doubt, changes = math.log(2 * math.log(total) / 0.002), []
            for old, old_wrong in np.cumsum(buckets, axis=0):
                if min(old, total - old) >= 5:
                    m = 1 / (old - 4) + 1 / (total - old - 4)
                    change = (wrong - old_wrong) / (total - old) - old_wrong / old
                    if abs(change) > math.sqrt(2 * m * wrong / total * (1 - wrong / total) * doubt) + 2 / 3 * doubt * m:
                        changes.append(change)
            if not changes:
                break
            if changes[0] > 0:
                return row
            buckets.pop(0)
    return None


def plain_eddm(errors):
    places, widest = np.flatnonzero(errors), 0
    distances = np.diff(places, prepend=-1)
    for count in range(31, len(places)):
        width = distances[:count].mean() + 2 * distances[:count].std(ddof=1)
        widest = max(widest, width)
        if width < 0.9 * widest:
            return places[count - 1]
    return None


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("name", "plain"), [("adwin", plain_adwin), ("eddm", plain_eddm)])
def test_a_detector_fires_on_the_same_row_as_the_plain_one(name, plain, seed):
    errors = errors_at(seed, 0.3, 0.1, 0.1, 0.25 if name == "adwin" else 0.6, 0.6)
    assert signals(Detector.named(name), errors).index(DRIFT) == plain(errors)


@pytest.mark.parametrize("seed", range(5))
def test_ddm_warns_and_fires_as_rivers(seed):
    errors, oracle = errors_at(seed, 0.2, 0.5), river_drift.binary.DDM()
    found = signals(Detector.named("ddm"), errors)
    for error, signal in zip(errors[: found.index(DRIFT) + 1], found, strict=False):
        oracle.update(bool(error))
        assert (signal == DRIFT, signal == WARNING) == (oracle.drift_detected, oracle.warning_detected)


def test_adwin_fires_soon_after_a_rise_and_never_on_a_fall():
    assert DRIFT not in signals(Detector.named("adwin"), errors_at(1, 0.5, 0.2, 0.05, 0.05))
    assert 4000 < signals(Detector.named("adwin"), errors_at(1, 0.1, 0.1, 0.5)).index(DRIFT) < 4100


def packed(marks):
    return np.packbits(np.pad(marks, ((0, 0), (0, -marks.shape[1] % 64))), axis=1, bitorder="little").view(np.uint64)


def plain_q(first, second):
    alike = (first & second).sum() * (~first & ~second).sum()
    unlike = (first & ~second).sum() * (~first & second).sum()
    return (alike - unlike) / (alike + unlike) if alike + unlike else float((first == second).all())


@given(st.integers(0, 10**6), st.integers(2, 8), st.integers(1, 200), st.sampled_from([0.5, 0.97, 1.0]))
def test_the_most_similar_pair_has_the_highest_q(seed, models, rows, share):
    marks = np.random.default_rng(seed).random((models, rows)) < share
    first, second, q = most_similar(packed(marks), 1, rows)
    assert q == pytest.approx(plain_q(marks[first], marks[second]))
    assert q == pytest.approx(max(plain_q(*pair) for pair in combinations(marks, 2)))


def plain_clusters(marks, most):
    def grow(clusters, fits, training, count):
        movable = [model for model in training if list(clusters.values()).count(clusters[model]) > 1]
        if count > 1 and movable:
            clusters[min(movable, key=fits.get)] = count - 1
        while True:
            members = {index: [m for m in training if clusters[m] == index] for index in sorted(set(clusters.values()))}
            probabilities = {
                index: (marks[group].sum(axis=0) + 0.25) / (len(group) + 0.5) for index, group in members.items()
            }
            best = {}
            for model, row in enumerate(marks):
                scores = {
                    index: np.log(np.where(row, probability, 1 - probability)).sum()
                    for index, probability in probabilities.items()
                }
                best[model] = max(scores, key=scores.get)
                fits[model] = scores[best[model]]
            if all(best[model] == clusters[model] for model in training):
                return sum(fits[m] + math.log(len(members[best[m]])) for m in best if m not in training)
            clusters.update({model: best[model] for model in training})

    marks = marks[:, marks.any(axis=0) & ~marks.all(axis=0)]
    trainings = [[model for model in range(len(marks)) if model % 10 != fold] for fold in range(11)]
    *folds, whole = [(dict.fromkeys(training, 0), {}, training) for training in trainings]
    best = -math.inf
    for count in range(1, most + 1):
        if (held_out := sum(grow(*fold, count) for fold in folds)) <= best + len(marks):
            break
        best = held_out
        grow(*whole, count)
    return list(whole[0].values())


@pytest.mark.parametrize("concepts", [1, 2, 3, 5])
def test_clustering_finds_the_planted_concepts_as_plain_em_does(concepts):
    rng = np.random.default_rng(concepts)
    truth = rng.permutation(np.arange(60) % concepts)
    marks = (rng.random((concepts, 128)) < 0.6)[truth] ^ (rng.random((60, 128)) < 0.08)
    found = cluster(packed(marks), 128, 10).tolist()
    assert found == plain_clusters(marks, 10)
    assert len(set(zip(found, truth, strict=True))) == len(set(found)), "a cluster mixes two concepts"
    assert concepts <= len(set(found)) <= concepts + 1


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in LEARNERS if name != "auto"])  # which has a check of its own
def test_the_kernels_give_the_same_answers_as_plain_python_which_checks_every_index(name):
    small = {"droplets": {"max_spheres": 12, "volume_samples": 60}}.get(name, {})  # plain Python is slow
    program = f"""
from tests.samples import *
from driftwell.models import LEARNERS
print([row[0] for row in trace(LEARNERS[{name!r}](**{small!r}), *unruly(2300))])"""
    variables = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2], env=variables)
    assert printed.decode().strip() == str([row[0] for row in trace(LEARNERS[name](**small), *unruly(2300))])
