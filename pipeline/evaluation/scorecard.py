"""An evaluation's scores. Each prediction is scored at the row where it was made, and an abstention is a miss."""

from collections import Counter
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ...models.core.arrays import Array
from ...models.core.batch import Label
from ...models.core.jit import kernel
from ...models.core.rows import NO_CLASS
from ..engine.metrics import ACTUAL, class_scores, counted, no_counts
from .ranking import Ranking, ScoreCounts
from .timeline import Timeline

FADING = 0.999
SAMPLE_EVERY = 500
DAY = 86_400_000  # milliseconds
_CONFIDENCE_BINS = 15


class Answered(NamedTuple):
    """Rows that were given a prediction, as columns. Classes are indices, or NO_CLASS."""

    rows: Array  # their numbers in the source
    times: Array
    truth: Array
    predictions: Array
    confidence: Array
    scores: Array  # of the positive class
    positive: Array  # the class that the row's route names
    repeat: Array  # the baselines' predictions
    majority: Array

    def take(self, chosen: Array) -> Answered:
        return self if chosen.all() else Answered(*(column[chosen] for column in self))


@kernel
def _fade(hits: Array, sums: Array, curve: Array) -> None:
    for row in range(len(hits)):
        sums[0], sums[1] = FADING * sums[0] + hits[row], FADING * sums[1] + 1
        curve[row] = sums[0] / sums[1]


class Scorecard:
    """`labels` are the classes by index. The caller adds to that list as it meets new ones."""

    def __init__(self, labels: list[Label]) -> None:
        self.labels, self.timeline = labels, Timeline()
        self.alerts_by_day = Counter[tuple[int, int]]()  # by day and predicted class
        self._counts, self._by_class = Counter[str](), no_counts()
        self._faded, self._samples = np.zeros(2), list[float]()
        self._overconfidence = np.zeros(_CONFIDENCE_BINS)
        self._scores, self._positives = ScoreCounts(), set[int]()
        self._span: list[int] = []  # the first and the last time

    @property
    def rows(self) -> int:
        return self._counts["rows"]

    def add(self, rows: Answered) -> None:
        """The rows must all have a truth."""
        hits, answered, before = rows.predictions == rows.truth, rows.predictions != NO_CLASS, self.rows
        _fade(hits, self._faded, curve := np.empty(len(hits)))
        self._samples += curve[-(before + 1) % SAMPLE_EVERY :: SAMPLE_EVERY].tolist()
        self.timeline.add_accuracy(rows.rows, curve, before)
        self._by_class = counted(self._by_class, len(self.labels), rows.truth, rows.predictions)
        bins = np.minimum(rows.confidence * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
        self._overconfidence += np.bincount(bins, (rows.confidence - hits) * answered, _CONFIDENCE_BINS)
        marks = {"hits": hits, "answered": answered, "repeats": rows.repeat == rows.truth}
        marks["majority"] = rows.majority == rows.truth
        self._counts.update({name: int(np.count_nonzero(marked)) for name, marked in marks.items()}, rows=len(hits))
        self._add_scores(rows, answered)
        if len(times := rows.times[timed := rows.times > 0]):
            self._span = [min([*self._span, int(times.min())]), max([*self._span, int(times.max())])]
            pairs, counts = np.unique_counts((times // DAY << 20) + rows.predictions[timed] + 1)
            self.alerts_by_day.update(
                {(p >> 20, p % 2**20 - 1): n for p, n in zip(pairs.tolist(), counts.tolist(), strict=True)}
            )

    def _add_scores(self, rows: Answered, answered: Array) -> None:
        """A route's positive has its published score. Of two classes, the confidence gives the first one's."""
        if (named := rows.positive != NO_CLASS).any():
            self._scores = self._scores if self._positives else ScoreCounts()
            self._positives |= set(np.unique(rows.positive[named]).tolist())
            self._scores.add(rows.scores[named], (rows.truth == rows.positive)[named])
        elif len(self.labels) <= 2 and not self._positives:
            scores = np.where(rows.predictions == 0, rows.confidence, 1 - rows.confidence)
            self._scores.add(np.where(answered, scores, np.nan), rows.truth == 0)

    def positive(self) -> tuple[int, Ranking] | None:
        """The class that the routes name, or else the rarer of two, with the ranking by its score."""
        if self._positives:
            index, ranking = min(self._positives), self._scores.ranking()
        elif len(self.labels) == len(self._by_class) == 2:
            index = min((0, 1), key=lambda index: (self._by_class[index, ACTUAL], not self.labels[index]))
            ranking = self._scores.ranking(opposite=index == 1)
        else:
            return None
        return ranking and (index, ranking)

    def summary(self) -> dict[str, Any]:
        counts, rows = self._counts, self.rows
        classes = class_scores(self.labels[: len(self._by_class)], self._by_class)
        classes = [entry for entry in classes if entry["rows"]]
        summary = {
            "accuracy": share(counts["hits"], rows),
            "balanced_accuracy": fmean(entry["recall"] for entry in classes) if classes else None,
            "faded_accuracy": fmean(self._samples) if self._samples else share(*self._faded),
            "abstention_rate": share(rows - counts["answered"], rows),
            "majority_baseline": share(counts["majority"], rows),
            "repeat_baseline": share(counts["repeats"], rows),
            "temporal_kappa": share(counts["hits"] - counts["repeats"], rows - counts["repeats"]),
            "calibration_error": share(np.abs(self._overconfidence).sum(), counts["answered"]),
            "days": (self._span[1] - self._span[0]) / DAY if self._span else None,
            "classes": classes,
        }
        if found := self.positive():
            index, ranking = found
            rate = share(ranking.positives.sum(), ranking.positives.sum() + ranking.negatives.sum())
            return summary | {"positive": self.labels[index], "positive_rate": rate} | ranking.summary(summary["days"])
        return summary | dict.fromkeys(["positive", "average_precision", "roc_auc", "log_loss"])


def share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None
