"""How well a score ranks one class above the rest: its curves, and what each threshold would give."""

from typing import Any, NamedTuple

import numpy as np

from ...models.core.arrays import Array

STEPS = 10**6  # scores are published with six decimals
_THRESHOLDS = (0.9, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01)
_CALIBRATION_EDGES = np.array([0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.4, 0.6, 0.8, 0.95, 1.1])


class Ranking(NamedTuple):
    """The rows of each distinct score, from the highest score down. An abstention counts as a score of 0."""

    scores: Array
    positives: Array
    negatives: Array
    abstained: tuple[int, int]  # of the positives and the negatives

    def curve(self) -> tuple[Array, Array]:
        """The precision and the recall with each score as the threshold."""
        caught = self.positives.cumsum()
        return caught / (caught + self.negatives.cumsum()), caught / max(1, caught[-1])

    def summary(self, days: float | None) -> dict[str, Any]:
        positives, negatives = self.positives.sum(), self.negatives.sum()
        precision, recall = self.curve()
        above = self.positives.cumsum() - self.positives / 2
        best = self.scores[np.argmax(2 * precision * recall / np.maximum(precision + recall, 1e-300))]
        best = _rounded_down(best)
        return {
            "average_precision": float(precision @ self.positives / positives) if positives else None,
            "roc_auc": float(above @ self.negatives / positives / negatives) if positives and negatives else None,
            "log_loss": self._log_loss(),
            "best_f1_threshold": best if positives and best else None,
            "thresholds": [self._at(threshold, days) for threshold in sorted({*_THRESHOLDS, best} - {0}, reverse=True)],
        }

    def calibration(self) -> tuple[Array, Array, Array]:
        """For bins of the answered rows: the mean score, the share of positives, and the number of rows."""
        (positives, negatives), bins = self._answered(), np.digitize(self.scores, _CALIBRATION_EDGES)
        rows = np.bincount(bins, positives + negatives)
        used = rows > 0
        sums = (np.bincount(bins, weights)[used] for weights in (self.scores * (positives + negatives), positives))
        return next(sums) / rows[used], next(sums) / rows[used], rows[used]

    def _answered(self) -> tuple[Array, Array]:
        lowest = self.scores == 0
        return self.positives - self.abstained[0] * lowest, self.negatives - self.abstained[1] * lowest

    def _log_loss(self) -> float | None:
        (positives, negatives), scores = self._answered(), self.scores.clip(1 / STEPS, 1 - 1 / STEPS)
        rows = positives.sum() + negatives.sum()
        return float(-(positives @ np.log(scores) + negatives @ np.log1p(-scores)) / rows) if rows else None

    def _at(self, threshold: float, days: float | None) -> dict[str, Any]:
        flagged, positives = self.scores >= threshold, int(self.positives.sum())
        caught = int(self.positives[flagged].sum())
        alerts = caught + int(self.negatives[flagged].sum())
        return {
            "threshold": threshold,
            "precision": caught / alerts if alerts else None,
            "recall": caught / positives if positives else None,
            "alerts": alerts,
            "alert_rate": alerts / (positives + int(self.negatives.sum())),
            "alerts_per_day": alerts / days if days else None,
        }


def _rounded_down(score: float) -> float:
    """To two significant digits, for a line of settings."""
    steps = round(score * STEPS)
    return (steps - steps % 10 ** max(0, len(str(steps)) - 2)) / STEPS


class ScoreCounts:
    """Counts the positives and negatives of each score, which takes the same memory however long the source is."""

    def __init__(self) -> None:
        self._counts = np.zeros((2, STEPS + 2), np.int64)  # [is positive, score]; the last is for abstentions

    def add(self, scores: Array, is_positive: Array) -> None:
        steps = np.where(np.isnan(scores), STEPS + 1, np.rint(scores.clip(0, 1) * STEPS)).astype(np.int64)
        np.add.at(self._counts.reshape(-1), steps + is_positive * (STEPS + 2), 1)

    def ranking(self, opposite: bool = False) -> Ranking | None:
        """With `opposite`, that of the other of two classes."""
        steps = np.flatnonzero(self._counts[0] | self._counts[1])
        counts = self._counts[::-1, steps] if opposite else self._counts[:, steps]
        if not len(steps):
            return None
        silent = steps > STEPS
        scores, score_of = np.unique(np.where(silent, 0, STEPS - steps if opposite else steps), return_inverse=True)
        negatives, positives = (np.bincount(score_of, row).astype(np.int64)[::-1] for row in counts)
        abstained = int(counts[1, silent].sum()), int(counts[0, silent].sum())
        return Ranking(scores[::-1] / STEPS, positives, negatives, abstained)
