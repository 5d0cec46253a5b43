"""Precision and recall by class, and the `metrics` event that reports them for one model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...models import Learner
from ...models.core.arrays import Array
from ...models.core.batch import Label
from ...models.core.jit import kernel
from ...models.core.learner import Event
from ...models.core.rows import NO_CLASS

MOST_CLASSES_LISTED = 100  # so that a message fits in Kafka whatever the labels are
ACTUAL, PREDICTED, RIGHT = range(3)  # the columns of a table of counts, which has a row for each class


def no_counts() -> Array:
    return np.zeros((0, 3), np.int64)


def counted(counts: Array, classes: int, labels: Array, predictions: Array) -> Array:
    """The counts with these rows added. Labels and predictions are class indices, or NO_CLASS."""
    if classes > len(counts):
        counts = np.concatenate([counts, np.zeros((classes - len(counts), 3), np.int64)])
    _count(counts, labels, predictions)
    return counts


@kernel
def _count(counts: Array, labels: Array, predictions: Array) -> None:
    for row in range(len(labels)):
        label, prediction = labels[row], predictions[row]
        if label != NO_CLASS:
            counts[label, ACTUAL] += 1
            if prediction != NO_CLASS:
                counts[prediction, PREDICTED] += 1
                counts[prediction, RIGHT] += prediction == label


def class_scores(classes: Sequence[Label], counts: Array) -> list[dict[str, Any]]:
    """The rows, precision and recall of each class that occurred or was predicted, the most frequent first."""
    scores = [
        {
            "label": label,
            "rows": actual,
            "predicted": predicted,
            "precision": right / predicted if predicted else None,
            "recall": right / actual if actual else None,
        }
        for label, (actual, predicted, right) in zip(classes, counts.tolist(), strict=True)
        if actual or predicted
    ]
    return sorted(scores, key=lambda entry: -entry["rows"])


def metrics_event(learner: Learner, counts: Array) -> Event:
    rows, answered, right = counts.sum(axis=0).tolist()
    return {
        "type": "metrics",
        "n": learner.n_learnt,
        "concept": learner.concept,
        "rows": rows,
        "accuracy": right / rows,
        "abstention_rate": (rows - answered) / rows,
        "classes": class_scores(learner.encoder.classes, counts)[:MOST_CLASSES_LISTED],
        "model_bytes": learner.nbytes,
        "memory": learner.remembered,
    }
