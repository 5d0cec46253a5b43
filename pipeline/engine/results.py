"""What the stages hand on: the training batch that the join makes, and the results for a record batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from ...models.core.actions import ARRIVE, NO_MEMO, PROMPT, RowActions
from ...models.core.arrays import Array
from ...models.core.batch import UNLABELLED, Batch, Label
from ...models.core.learner import Event
from ...models.core.reasons import Cause, Reason
from .keys import Key
from .records import RecordBatch

ABSTAINED = 0  # in place of a label's token
NO_SCORE = -1.0  # the row's route names no positive label
_ACTIONS = np.array([ARRIVE, PROMPT], np.uint8)  # for a row without a label, and with one
_NO_MEMOS = np.zeros((0, 4096), np.uint8)  # so wide that no learner spends time on widening it


class EarlierRecord(NamedTuple):
    """A record as it came, kept so that a later batch can reject it."""

    key: Key
    timestamp: int
    offset: int
    value: bytes | None


class LateReject(NamedTuple):
    """The reject of a label that had waited for its features."""

    row: int  # of the record that ended the wait
    record: EarlierRecord
    reason: str


class Finding(NamedTuple):
    """The reason for a `warning` event, unless the partition has given that warning before."""

    row: int
    key: Key
    cause: str
    feature: str | None
    message: str


def warning_event(n: int, cause: str, feature: str | None, message: str) -> Event:
    return {"type": "warning", "n": n, "cause": cause, "feature": feature, "message": message}


class RaisedEvent(NamedTuple):
    row: int  # of the record that brought it about
    key: Key  # of its model, which need not be that record's
    event: Event


@dataclass(eq=False)
class TrainingBatch:
    """The rows that the models are to see, in order: the records' own, and held rows whose label or turn has come."""

    batch: Batch
    actions: RowActions  # what to do with each row; nothing if its action is 0
    model_keys: Sequence[Key]
    model_of: Array  # each row's index in `model_keys`
    record_of: Array  # the row, in the record batch, of the record that brings each about
    published: Array  # by memo: the prediction that was published for a held row

    @classmethod
    def of(cls, records: RecordBatch, row_times: Array) -> Self:
        """For records of which none is held or waited for. Each is predicted, and learnt if it has a label."""
        batch = records.content.batch
        actions = _ACTIONS.take(batch.cells.labels != UNLABELLED) * records.has_features
        plain = RowActions(actions, row_times, np.full(batch.size, NO_MEMO), _NO_MEMOS)
        return cls(batch, plain, records.model_keys, records.model_of, np.arange(batch.size), np.zeros(0, np.int64))

    def model_key(self, row: int) -> Key:
        return self.model_keys[self.model_of[row]]

    def rows_with(self, action: int) -> Array:
        return (self.actions.actions & action).nonzero()[0]


class Predictions(NamedTuple):
    """The columns of prediction messages."""

    labels: Array  # tokens, as in `Cells.labels`, or ABSTAINED
    confidence: Array
    concepts: Array
    scores: Array  # of the route's positive label; NaN for an abstention, or NO_SCORE

    @classmethod
    def empty(cls, size: int) -> Self:
        return cls(np.full(size, ABSTAINED), np.zeros(size), np.zeros(size, np.int32), np.full(size, NO_SCORE))


@dataclass(eq=False)
class Results:
    """What became of each row of a batch: of a training batch after the models, of a record batch at the end."""

    predictions: Predictions
    labels: dict[int, Label | None]  # by token
    rejects: dict[int, str] = field(default_factory=dict)  # by row
    events: list[RaisedEvent] = field(default_factory=list)
    probabilities: dict[int, list[dict[str, Any]]] = field(default_factory=dict)  # by row, if they are to be listed
    causes: dict[int, list[Cause]] = field(default_factory=dict)  # by row, of the predictions to be explained
    reasons: dict[int, list[Reason]] = field(default_factory=dict)  # the same, as they are published
    learnt_before_reject: dict[int, int] = field(default_factory=dict)  # by row: its model's count of labels
    late_rejects: list[LateReject] = field(default_factory=list)

    @property
    def warnings(self) -> list[str]:
        """The warning events, as lines for a log."""
        return [" ".join(event["message"].split()) for *_, event in self.events if event["type"] == "warning"]
