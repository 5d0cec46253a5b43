"""The drift monitor, which turns a detector's many alarms into events: one `drift` for a change, then one verdict.

The verdict is `recurrence` or `new_concept`. For it, each past concept has a reference model, with the accuracy that it
had then. A concept has come back when its reference model is that accurate again, and no worse than the present model.
Models of merely similar concepts fail this. A learner without reference models reports only drifts.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ..core.arrays import Array
from ..core.encoder import Encoder
from ..core.learner import Event
from ..core.snapshot import stored
from .change_point import ErrorRise

MAX_CONCEPTS = 16
_QUIET_ROWS, _MAX_BURST = 2_000, 8_000  # a burst of plain alarms ends after so long a gap, or at this length
MAX_CHANGE = 12_000  # rows, after which there is a verdict however often the alarm rings
_MIN_ROWS, _SETTLED_ROWS, _PATIENT_ROWS = 900, 1_900, 5_900  # without an alarm
_ANNOUNCED_AFTER = 39  # rows. An alarm can ring after three errors, which would make every accuracy look like zero
_MAX_MEASURED = 500
_DEVIATIONS = 2.0
_TOLERANCE = 0.03  # as an angle: about two points at 90% accuracy, and a tenth of a point at 100%
_MAX_IMPROVEMENT = 0.12
_SUDDEN_DROP = 0.12
_MAX_FEATURES_NAMED, _MIN_SHIFT = 3, 0.02


class Score(NamedTuple):
    """An accuracy on some rows. Scores are compared as angles, whose standard error does not depend on the accuracy."""

    accuracy: float
    rows: int

    def lead_over(self, other: Score) -> tuple[float, float]:
        """The difference between two scores' angles, and its margin of error."""
        lead = math.asin(math.sqrt(self.accuracy)) - math.asin(math.sqrt(other.accuracy))
        return lead, _DEVIATIONS * math.sqrt(0.25 / self.rows + 0.25 / other.rows)

    @property
    def lower_bound(self) -> float:
        return math.asin(math.sqrt(self.accuracy)) - 0.5 * _DEVIATIONS / math.sqrt(self.rows)


@stored("ReferenceModel")
@dataclass(eq=False)
class ReferenceModel:
    """A model that stands for a concept, and its accuracy while that concept held."""

    concept: int
    model: Any  # one tree, or boosted ones
    accuracy: float
    rows: int = 1000  # that the accuracy was measured on

    @property
    def score(self) -> Score:
        return Score(self.accuracy, self.rows)

    def is_valid(self) -> bool:
        return 0 <= self.accuracy <= 1 and self.rows > 0


class Monitored(Protocol):
    """What the monitor asks of a learner that has reference models."""

    encoder: Encoder

    def _accuracy_of(self, model: Any, rows: int) -> float:
        """A reference model's accuracy on so many of the latest rows."""
        ...

    def _importances(self, model: Any) -> tuple[Array, Array]:
        """Each feature's importance to a reference model, and to the present one."""
        ...


@stored("DriftMonitor")
@dataclass(eq=False)
class DriftMonitor:
    """One learner's concepts, and the change that is under way. All counts are of labelled rows."""

    max_bytes: int = 0  # of the reference models
    current: int = 0
    count: int = 1
    references: list[ReferenceModel] = field(default_factory=list)  # the longest unseen first
    changing: bool = False
    rows_since_drift: int = 0
    only_rare: bool = False  # the change showed in the rare classes, and may not show in an accuracy
    unannounced: Event | None = None
    announce_at: int = 0
    reviews: Sequence[list[int]] = ()  # since the last alarm: rows, the present model's hits, and each reference's
    last_alarm: int = 0  # these two are for plain alarms
    change_began: int = -_MAX_BURST

    @property
    def nbytes(self) -> int:
        return sum(reference.model.nbytes for reference in self.references)

    def _reference_of(self, concept: int) -> ReferenceModel | None:
        return next((reference for reference in self.references if reference.concept == concept), None)

    def on_plain_alarm(self, n: int, numbers_concepts: bool = True) -> list[Event]:
        """Take an alarm of a learner without reference models. Only the first of a burst is a `drift`."""
        last_alarm, self.last_alarm = self.last_alarm, n
        if n - last_alarm < _QUIET_ROWS and n - self.change_began < _MAX_BURST:
            return []
        event, self.change_began = {"type": "drift", "concept": self.current}, n
        if numbers_concepts:
            self.current, self.count = self.count, self.count + 1
        return [event]

    def on_alarm(
        self,
        learner: Monitored,
        rise: ErrorRise,
        unreviewed_rows: int,
        reference: ReferenceModel | None,
        only_rare: bool = False,
    ) -> list[Event]:
        """Take an alarm, with a model from before it. It begins a change, unless one is under way and unsettled."""
        events = []
        if self.changing:
            self.rows_since_drift += unreviewed_rows
            sudden = rise.before - rise.after >= _SUDDEN_DROP and self._rows() >= _MIN_ROWS and self._has_settled()
            if sudden or self.rows_since_drift >= MAX_CHANGE:
                events = self._verdict(learner, self._likeliest())
            self.reviews = ()
        if not self.changing:
            self._begin_change(rise, reference, only_rare)
        return events

    def _begin_change(self, rise: ErrorRise, reference: ReferenceModel | None, only_rare: bool) -> None:
        self.changing, self.rows_since_drift, self.only_rare, self.reviews = True, 0, only_rare, ()
        if earlier := self._reference_of(self.current):
            self.references.remove(earlier)
            reference = reference if reference and reference.score.lower_bound >= earlier.score.lower_bound else earlier
        if reference:
            reference.concept = self.current
            self.references.append(reference)
        while len(self.references) > MAX_CONCEPTS or self.nbytes > self.max_bytes:
            self.forget_one()
        self.announce_at = rise.began + _ANNOUNCED_AFTER if self._reference_of(self.current) and not only_rare else 0
        self.unannounced = {
            "type": "drift",
            "concept": self.current,
            "began": rise.began,
            "accuracy_before": round(rise.before, 4),
            "accuracy_after": round(rise.after, 4),
            "among": "rare_classes" if only_rare else "all",
        }

    def announce(self, learner: Monitored, n: int) -> list[Event]:
        """The `drift` event, once there are enough rows to measure the fall in accuracy."""
        if not self.unannounced or n < self.announce_at:
            return []
        event, reference = self.unannounced, self.announce_at and self._reference_of(self.current)
        self.unannounced, self.announce_at = None, 0
        if reference:
            event["accuracy_after"] = round(
                learner._accuracy_of(reference.model, min(n - event["began"] + 1, _MAX_MEASURED)), 4
            )
            if event["accuracy_after"] >= min(reference.accuracy, event["accuracy_before"]):
                self.changing = False  # the learner got worse, but the data has not changed
                return []
        return [event]

    def forget_one(self) -> None:
        """Drop the reference model of the concept that has been unseen the longest."""
        del self.references[0]
        self.reviews = [review[:2] + review[3:] for review in self.reviews]

    def review(self, learner: Monitored, rows: int, hits: int, reference_hits: list[int]) -> list[Event]:
        """Take the hits of the present model and of each reference on more rows of a change. Returns any verdict."""
        self.rows_since_drift += rows
        self.reviews = [*self.reviews, [rows, hits, *reference_hits]]
        if self._rows() < _MIN_ROWS:
            return []
        for first in range(len(self.reviews) - 1):  # the first rows may still be of a gradual change
            index = self._best(first)
            # Early in a gradual change the old concept still fits, so it has to wait.
            if index is not None and self.references[index].concept != self.current and self._fits(index, first, -0.5):
                return self._verdict(learner, index)
        index, overdue = self._best(self._later), self.rows_since_drift >= MAX_CHANGE
        may_fit = index is not None and (self._fits(index, self._later, 1) or self._fits(index, -2, 1))
        patience = _PATIENT_ROWS if may_fit else _SETTLED_ROWS
        if overdue or (self._rows() >= patience and self._is_steady()):
            return self._verdict(learner, self._likeliest())
        return []

    def _verdict(self, learner: Monitored, index: int | None) -> list[Event]:
        previous = self.current
        if index is None:
            self.current, self.count = self.count, self.count + 1
            verdict = {"type": "new_concept", "concept": self.current, "previous": previous}
        else:
            accuracies = self._score(index, self._later).accuracy, self.references[index].accuracy
            self.current, similarity = self.references[index].concept, round(min(accuracies) / max(accuracies), 4)
            verdict = {"type": "recurrence", "concept": self.current, "previous": previous, "similarity": similarity}
        self.changing, self.reviews = False, ()
        features, names = [], learner.encoder.numeric + learner.encoder.categorical
        if reference := self._reference_of(previous):
            features = _shifted_features(names, *learner._importances(reference.model))
        return [verdict | {"features": features}]

    def _likeliest(self) -> int | None:
        index = self._best(self._later)
        return index if index is not None and self._fits(index, self._later, 0.5) else None

    def _fits(self, index: int, first: int, margins: float) -> bool:
        """Whether a reference model's concept holds in the reviews from `first` on.

        `margins` is the benefit of the doubt, in margins of error: with 1 it may hold, and below 0 it very likely does.
        """
        now = self._score(index, first)
        lead, margin = now.lead_over(self.references[index].score)
        behind, own_margin = self._score(-1, first).lead_over(now)
        if self.only_rare and not self._has_left():
            return False  # accuracy cannot tell these concepts apart
        # A reference model may do better than it did, since a gradual change had begun when it was measured.
        in_range = -_TOLERANCE - margins * margin <= lead <= _MAX_IMPROVEMENT + margin
        return in_range and behind <= _TOLERANCE + own_margin and now.accuracy > 0

    def _has_left(self) -> bool:
        """Whether the concept before the change surely holds no more."""
        if not self.references or self.references[-1].concept != self.current:
            return True
        lead, margin = self._score(len(self.references) - 1, 0).lead_over(self.references[-1].score)
        return lead < -_TOLERANCE - margin

    def _has_settled(self) -> bool:
        return len(self.reviews) > 1 and self._has_left() and self._is_steady()

    def _is_steady(self) -> bool:
        """Whether the old concept's reference model has stopped losing, and the best one has stopped gaining."""
        if (best := self._best(self._later)) is None:
            return True
        middle = len(self.reviews) - max(1, min(len(self.reviews) // 2, 3))
        first = max(2 * middle - len(self.reviews), 0)
        for index, sign in (len(self.references) - 1, -1), (best, 1):
            lead, margin = self._score(index, middle).lead_over(self._score(index, first, middle))
            if sign * lead > 0.75 * margin:
                return False
        return True

    @property
    def _later(self) -> int:
        """The index of the first review of the later half."""
        return len(self.reviews) // 2

    def _best(self, first: int) -> int | None:
        """The index of the reference model with the most hits in the reviews from `first` on."""
        hits = [*map(sum, zip(*self.reviews[first:], strict=True))][2:]
        return hits.index(max(hits)) if hits else None

    def _score(self, index: int, first: int, stop: int | None = None) -> Score:
        """A reference model's score over some reviews, or with an index of -1 the present model's."""
        rows = self._rows(first, stop)
        return Score(sum(review[index + 2] for review in self.reviews[first:stop]) / rows, rows)

    def _rows(self, first: int = 0, stop: int | None = None) -> int:
        return sum(review[0] for review in self.reviews[first:stop])

    def is_valid(self) -> bool:
        return all(
            len(hits) == 1 + len(self.references) and 0 <= min(hits) <= max(hits) <= rows > 0
            for rows, *hits in self.reviews
        )


def _shifted_features(names: list[str], before: Array, after: Array) -> list[dict[str, Any]]:
    """The features whose shares of the importance changed most."""
    shares = ((importance / (importance.sum() or 1)).tolist() for importance in (before, after))
    shifts = sorted(zip(names, *shares, strict=True), key=lambda shift: -abs(shift[1] - shift[2]))
    return [
        {"name": name, "before": round(old, 3), "after": round(new, 3)}
        for name, old, new in shifts[:_MAX_FEATURES_NAMED]
        if abs(old - new) >= _MIN_SHIFT
    ]
