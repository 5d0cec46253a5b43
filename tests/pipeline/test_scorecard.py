from operator import itemgetter

import numpy as np
import pytest
from sklearn import metrics

from driftwell.generators import ConceptSequence
from driftwell.models.core.rows import NO_CLASS
from driftwell.pipeline.evaluation.event_scores import score_events
from driftwell.pipeline.evaluation.scorecard import DAY, Answered, Scorecard


def summary_of(labels, truth, predictions, confidence=1.0, scores=-1.0, positive=NO_CLASS):
    scorecard, rows = Scorecard(labels), np.arange(len(truth))
    classes = [np.broadcast_to(column, len(rows)).astype(np.int32) for column in (truth, predictions, positive)]
    numbers = [np.broadcast_to(column, len(rows)).astype(float) for column in (confidence, scores)]
    whole = Answered(rows, 1 + rows * DAY // 100, *classes[:2], *numbers, classes[2], classes[0], classes[0])
    for part in range(3):
        scorecard.add(whole.take(rows * 3 // len(rows) == part))
    return scorecard.summary()


def test_precision_and_recall_are_scikit_learns_and_an_abstention_is_a_miss():
    rng = np.random.default_rng(1)
    truth, predictions = rng.choice(3, 900, p=[0.6, 0.3, 0.1]), rng.choice([0, 1, 2, NO_CLASS], 900)
    summary = summary_of([*"abc"], truth, predictions)
    precision, recall, _, rows = metrics.precision_recall_fscore_support(truth, predictions, labels=[0, 1, 2])
    assert [itemgetter("label", "rows", "precision", "recall")(entry) for entry in summary["classes"]] == [
        *zip("abc", rows, precision, recall, strict=True)
    ]
    assert (summary["balanced_accuracy"], summary["average_precision"]) == (pytest.approx(recall.mean()), None)


@pytest.mark.parametrize("rare", [0, 1])
@pytest.mark.parametrize("named", [False, True])
def test_the_scores_of_the_rare_class_are_scikit_learns(named, rare):
    rng = np.random.default_rng(1)
    scores = (rng.beta(0.3, 4, 3000) * 0.98 + 0.01).round(2)
    is_rare, flagged = rng.random(3000) < scores, scores > 0.5
    truth, predictions = np.where(is_rare, rare, 1 - rare), np.where(flagged, rare, 1 - rare)
    given = {"scores": scores, "positive": rare} if named else {}
    summary = summary_of(["a", "b"], truth, predictions, np.maximum(scores, 1 - scores), **given)
    assert summary["positive"] == "ab"[rare]
    assert summary["average_precision"] == pytest.approx(metrics.average_precision_score(is_rare, scores))
    assert summary["roc_auc"] == pytest.approx(metrics.roc_auc_score(is_rare, scores))
    assert summary["log_loss"] == pytest.approx(metrics.log_loss(is_rare, scores))
    f1 = {}
    for entry in summary["thresholds"]:
        alerts = scores >= entry["threshold"]
        f1[entry["threshold"]] = metrics.f1_score(is_rare, alerts)
        assert entry["recall"] == pytest.approx(metrics.recall_score(is_rare, alerts))
        assert entry["alerts_per_day"] == pytest.approx(alerts.sum() / 29.99)
    assert f1[summary["best_f1_threshold"]] == max(metrics.f1_score(is_rare, scores >= at) for at in set(scores))


def test_errors_of_confidence_in_both_directions_add_up():
    summary = summary_of(["a", "b"], [0] * 5, [0, 0, 0, 1, NO_CLASS], [0.6, 0.6, 0.9, 0.9, 0])
    assert summary["calibration_error"] == pytest.approx(0.4)


def test_events_are_matched_to_the_changes_that_caused_them():
    truth = ConceptSequence("sine", (1, 2, 1, 3, 2), 50_000, (10_000, 20_000, 30_000, 40_000), (1, 2000, 1, 1))
    events = [
        {"type": kind, "n": n, "concept": concept}
        for kind, n, concept in [
            ("drift", 5000, 0),
            ("drift", 10_021, 0),
            ("new_concept", 12_000, 1),
            ("drift", 19_001, 1),
            ("drift", 21_000, 1),
            ("recurrence", 24_000, 0),
            ("drift", 40_001, 0),
            ("recurrence", 42_000, 0),
        ]
    ]
    score = score_events(events, truth, 50_000)
    changes = score.pop("changes")
    assert [(change["drift_events"], change["delay"]) for change in changes] == [(1, 20), (2, -1000), (0, None), (1, 0)]
    assert changes[0]["labels_altered"] == 1 > changes[2]["labels_altered"] > 0.2
    assert score == {
        "false_alarms": 2,
        "recurrence_events": 2,
        "right_recurrence_events": 1,
        "returns": 2,
        "recognised_returns": 1,
    }
    assert len(score_events(events[:3], truth, 15_000)["changes"]) == 1
