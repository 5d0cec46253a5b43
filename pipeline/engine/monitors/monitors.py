"""One partition's monitors, as a stage of the engine."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Annotated

import numpy as np

from ....models.core.arrays import I64
from ....models.core.batch import UNLABELLED
from ....models.core.snapshot import stored
from ..policy import Policy
from ..records import RecordBatch
from ..results import RaisedEvent, Results
from .answers import AnswerSummaries
from .input_drift import InputDrift
from .scopes import SCOPES, SHARED, Scopes


@stored("Monitors")
@dataclass(eq=False)
class Monitors:
    """Watches the features of every valid record, and the prediction that it was given."""

    scopes: Scopes = field(default_factory=Scopes)
    input_drift: InputDrift = field(default_factory=InputDrift)
    answers: AnswerSummaries = field(default_factory=AnswerSummaries)
    labels: int = 0  # that the partition has had
    labels_before: Annotated[I64, "17"] = field(
        default_factory=lambda: np.zeros(SCOPES, np.int64)
    )  # each scope's event

    @property
    def open_breaks(self) -> int:
        """How many `input_drift` events have begun and not ended."""
        return len(self.input_drift.breaks)

    def observe(
        self, records: RecordBatch, results: Results, waiting_after: Callable[[int], int], policy: Policy
    ) -> list[RaisedEvent]:
        """The events, in order. `waiting_after` says how many rows wait for a label after a row of the batch."""
        watched, labelled = records.has_features.copy(), records.content.batch.cells.labels != UNLABELLED
        watched[list(results.rejects)] = labelled[list(results.rejects)] = False
        labels, self.labels = self.labels + labelled.cumsum(), self.labels + int(np.count_nonzero(labelled))
        if not len(rows := np.flatnonzero(watched)):
            return []
        scoped = self.scopes.assign(rows, records.model_of, records.model_keys)
        events, presence = self.input_drift.observe(records.content.batch, scoped)
        events += self.answers.observe(
            results.predictions,
            results.labels,
            scoped,
            presence,
            policy.answers_every,
            lambda row: policy.route_of(records.keys[row]).positive,
        )
        raised = []
        for index, event in sorted(events, key=itemgetter(0)):
            row, is_shared = int(rows[index]), (scope := scoped.scopes[index]) == SHARED
            event |= {"n": self.scopes.rows - len(rows) + index + 1, "scope": "partition" if is_shared else "key"}
            if event["type"] == "answers":
                event |= {"rows_waiting": waiting_after(row), "labels": int(labels[row] - self.labels_before[scope])}
                self.labels_before[scope] = labels[row]
            raised.append(RaisedEvent(row, None if is_shared else records.model_key(row), event))
        return raised
