"""The decision stage: a route's `threshold` and `alert_rate` turn a learner's probabilities into its predictions."""

import math
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from ...models import Learner
from ...models.core.arrays import F32, Array
from ...models.core.batch import Label
from ...models.core.jit import kernel
from ...models.core.rows import NO_CLASS, Answers
from ...models.core.snapshot import stored
from .routes import Route

_ALERTS_IN_WINDOW = 30  # how many of the recent scores should lie above the threshold
_SHORTEST_WINDOW, _LONGEST_WINDOW = 1_000, 100_000
_UPDATES_IN_WINDOW = 20
_BURST = 15.0  # the most alerts by which a model may be ahead of its rate, or behind it


def class_index(label: Label, learner: Learner) -> int | None:
    """The label's index among the learner's classes, if it has learnt it."""
    classes = enumerate(learner.encoder.classes)
    return next((index for index, known in classes if known == label and type(known) is type(label)), None)


def abstain(answers: Answers) -> None:
    answers.predictions.fill(NO_CLASS)
    answers.confidence.fill(0)
    answers.probabilities.fill(0)


@stored("AlertQuota")
@dataclass(eq=False)
class AlertQuota:
    """Flags about a given share of one model's rows: those whose scores are among the highest of late.

    A quantile of the recent scores is the threshold. A token bucket holds the share when the scores jump, and decides
    between rows that tie with the threshold.
    """

    recent: Annotated[F32, "score"] = field(default_factory=lambda: np.zeros(0, np.float32))
    seen: int = 0
    next_update: int = 0
    threshold: float = 1.0
    credit: float = 0.0  # alerts that are due and have not been given

    def flag(self, scores: Array, allowed: Array, rate: float) -> Array:
        """Marks the scores to flag, among those that `allowed` marks."""
        window = _window(rate)
        scores, flags, done = scores.astype(np.float32), np.zeros(len(scores), bool), 0
        while done < len(scores):
            if self.seen >= self.next_update:
                self._update(rate, window)
            some = slice(done, done := min(len(scores), done + self.next_update - self.seen))
            debt = min(_BURST, rate * self.next_update / 4)
            self.credit = _spend(scores[some], allowed[some], self.threshold, rate, self.credit, debt, flags[some])
            self.recent = np.concatenate([self.recent, scores[some]])[-window:]
            self.seen += some.stop - some.start
        return flags

    def lowest_threshold(self, rate: float, count: int) -> float:
        """A bound under the threshold while so many more scores come, from the recent ones that will still count."""
        window = _window(rate)
        total = min(len(self.recent) + count, window)
        staying = self.recent[len(self.recent) + count - total :]
        rank = len(staying) - 1 - int(rate * total)
        return min(self.threshold, float(np.partition(staying, rank)[rank])) if rank >= 0 else 0.0

    def _update(self, rate: float, window: int) -> None:
        if count := len(self.recent):
            rank = max(0, count - 1 - int(rate * count))
            self.threshold = float(np.partition(self.recent, rank)[rank])
        self.next_update = self.seen + min(self.seen // 4, window // _UPDATES_IN_WINDOW) + 1


def _window(rate: float) -> int:
    return min(max(math.ceil(_ALERTS_IN_WINDOW / rate), _SHORTEST_WINDOW), _LONGEST_WINDOW)


@kernel
def _spend(
    scores: Array, allowed: Array, threshold: float, rate: float, credit: float, debt: float, flags: Array
) -> float:
    for row in range(len(scores)):
        credit = min(credit + rate, _BURST)
        if allowed[row] and scores[row] >= threshold and credit - 1 >= (-debt if scores[row] > threshold else 0):
            flags[row] = True
            credit -= 1
    return credit


def decide(answers: Answers, arrivals: Array, positive: int | None, route: Route, quota: AlertQuota | None) -> Array:
    """Apply the route to the answers that `arrivals` marks, in place. Returns their scores, NaN for an abstention."""
    table, answered = answers.probabilities, arrivals & (answers.predictions != NO_CLASS)
    scores = np.where(answered, 0.0, np.nan)
    if positive is None or positive >= table.shape[1]:
        return scores
    rows = np.flatnonzero(answered)
    scores[rows] = table[rows, positive].round(6)  # as they are published
    if route.threshold is not None or quota:
        flags = scores[rows] >= (route.threshold or 0)
        if quota and route.alert_rate:
            flags = quota.flag(table[rows, positive], flags, route.alert_rate)
        others = table[rows]
        others[:, positive] = -1
        answers.predictions[rows] = chosen = np.where(flags, positive, others.argmax(axis=1))
        answers.confidence[rows] = table[rows, chosen]
    return scores
