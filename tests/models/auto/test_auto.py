import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from driftwell.models import CDCMS, Auto, InvalidInputError
from driftwell.models.auto.ensemble import run_ensemble
from driftwell.models.core.batch import from_matrix
from tests.samples import accuracy, fingerprint, rare_positives, reloaded, synthetic, trace, unruly


def events_of(family, concepts, rows_per_concept, width=1):
    return Auto().test_then_train(*synthetic(family, concepts, rows_per_concept, width=width)).events


@pytest.mark.parametrize(("family", "concepts"), [("agrawal", [2, 7, 2, 4, 7]), ("sine", [1, 3, 1, 2, 3])])
@pytest.mark.parametrize(("rows", "width"), [(4000, 1), (14_000, 2000)])
def test_each_change_gives_one_drift_and_one_verdict_with_stable_ids(family, concepts, rows, width):
    events = events_of(family, concepts, rows, width)
    drifts, verdicts = events[::2], events[1::2]
    assert [event["type"] for event in drifts] == ["drift"] * 4
    assert [(event["type"], event["concept"]) for event in verdicts] == [
        ("new_concept", 1),
        ("recurrence", 0),
        ("new_concept", 2),
        ("recurrence", 1),
    ]
    for change, event in enumerate(drifts, 1):
        assert event["began"] <= event["n"]
        assert abs(event["began"] - change * rows) < 50 + 1.5 * width
        assert event["accuracy_before"] > max(0.85, event["accuracy_after"])


@pytest.mark.parametrize("learner", [Auto, CDCMS])
def test_the_accuracy_after_a_change_is_the_old_models_on_enough_rows(learner):
    table = np.random.default_rng(1).random((24_000, 2))
    labels = (table[:, 0] > 0.5) ^ ((table[:, 1] > 0.6) & (np.arange(24_000) // 6000 % 2 == 1))
    drifts = [event for event in learner().test_then_train(table, labels).events if event["type"] == "drift"]
    assert len(drifts) == 3
    assert np.mean([event["accuracy_after"] for event in drifts]) == pytest.approx(0.6, abs=0.12)


def test_a_verdict_names_the_features_that_lost_and_gained():
    _, verdict = events_of("stagger", [3, 2], 4000)  # from size to colour and shape
    shifts = {feature["name"]: feature["after"] - feature["before"] for feature in verdict["features"]}
    assert shifts["size"] < -0.9
    assert min(shifts["color"], shifts["shape"]) > 0.3


def test_a_merely_similar_concept_is_not_a_recurrence():
    assert [event["type"] for event in events_of("sea", [1, 5, 2], 10_000)[1::2]] == ["new_concept"] * 2


@pytest.mark.parametrize("family", ["sea", "sine"])
def test_a_steady_stream_raises_nothing(family):
    assert events_of(family, [3], 100_000) == []


def test_a_concept_that_returns_is_picked_up_faster_with_the_memory():
    xs, ys = synthetic("agrawal", [5, 3, 5], 4000)
    with_memory, without = (accuracy(Auto(without=part), xs[:8500], ys[:8500], 500) for part in (None, "memory"))
    assert with_memory > without + 0.05


def test_a_rare_class_is_ranked_well_and_a_change_in_it_alone_is_found():
    table, labels = rare_positives(rows_per_concept=40_000, concepts=2)
    model = Auto().partial_fit(table[:1000], labels[:1000])
    steps = list(model.steps(from_matrix(table[1000:], labels[1000:]), probabilities=True))
    scores = np.concatenate([step.answers.probabilities[:, model.encoder.classes.index(1)] for step in steps])
    assert average_precision_score(labels[1000:], scores) > 0.3
    (drift,) = [event for step in steps for _, event in step.events if event["type"] == "drift"]
    assert 40_000 < drift["n"] < 46_000


@pytest.mark.parametrize("classes", [3, 24])
def test_labels_that_count_up_are_no_help(classes):
    noise = np.random.default_rng(1).random((20_000, 3))
    assert accuracy(Auto(), noise, np.arange(20_000) % classes) < 1 / classes + 0.005


def test_confidence_is_the_chance_of_being_right_and_below_a_set_one_it_abstains():
    xs, ys = synthetic("agrawal", [4, 6], 10_000)
    always, careful = (Auto(min_confidence=least).test_then_train(xs, ys) for least in (0, 0.9))
    confidence, right = np.array(always.confidence), np.array(always.predictions) == ys
    for low, high in (0.5, 0.7), (0.7, 0.9), (0.9, 1):
        within = (low < confidence) & (confidence <= high)
        assert right[within].mean() == pytest.approx(confidence[within].mean(), abs=0.03)
    assert careful.predictions == np.where(confidence < 0.9, None, always.predictions).tolist()


def test_saving_between_close_alarms_changes_nothing():
    xs, ys = synthetic("sine", [1, 2, 3, 4] * 10, 300)
    whole, cut = Auto(), Auto()
    said = trace(whole, xs, ys)
    for start in range(0, len(xs), 50):
        assert trace(cut := reloaded(cut), xs[start : start + 50], ys[start : start + 50]) == said[start : start + 50]
    assert fingerprint(cut) == fingerprint(whole)


def test_the_kernel_always_gets_the_same_types():
    xs, ys = unruly(3500)
    for model in Auto(min_confidence=0), Auto(without="change_point"), Auto(max_bytes=4 * 2**20):
        for start in range(0, len(xs), 250):
            trace(model := reloaded(model), xs[start : start + 250], ys[start : start + 250])
    Auto().test_then_train([{}] * 50, [0] * 50)
    assert len(run_ensemble.signatures) == 1


def test_a_young_model_is_small():
    assert Auto().partial_fit(*synthetic("agrawal", [3], 200)).nbytes < 60_000


@pytest.mark.parametrize("parameters", [{"min_confidence": 2}, {"history_rows": 10}, {"without": "everything"}])
def test_a_bad_parameter_is_named(parameters):
    with pytest.raises(InvalidInputError, match=next(iter(parameters))):
        Auto(**parameters)


@pytest.mark.slow
def test_its_kernels_stay_within_their_arrays():
    """SIMD vectors exist only in compiled code, so this stands in for running the kernels as plain Python."""
    program = """
import numpy as np
from driftwell.models import Auto
from tests.samples import unruly
Auto().test_then_train(*unruly(5000))
Auto().test_then_train([{}] * 700, [0, 1] * 350)
rng, model = np.random.default_rng(1), Auto(max_bytes=4 * 2**20)
for features, classes in (1, 1), (1, 2), (17, 17), (40, 33), (1900, 300):
    table = rng.random((700, features))
    labels = (table[:, :2].sum(axis=1) * classes % classes).astype(int)
    model.test_then_train([dict(enumerate(row)) for row in table.tolist()], labels)
print(model.n_learnt, model.nbytes <= model.max_bytes)"""
    variables = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[3], env=variables)
    assert printed.split() == [b"3500", b"True"]
