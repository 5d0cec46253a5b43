"""The periodic `answers` event: what was predicted, and how good the calibrated scores lead one to expect it is."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from ....models.core.arrays import I64, Records
from ....models.core.batch import Label, token_of
from ....models.core.jit import kernel, subroutine
from ....models.core.learner import Event
from ....models.core.snapshot import stored, stored_record
from ..metrics import MOST_CLASSES_LISTED
from ..results import ABSTAINED, Predictions
from .scopes import SCOPES, ScopedRows
from .statistics import Presence

TOTALS = stored_record("answer_totals", rows="i8", answered="i8", confidence="f8", usual="i8", found="i8")
BY_CLASS = stored_record("answers_by_class", token="i8", rows="i8", confidence="f8", score="f8")


@stored("AnswerSummaries")
@dataclass(eq=False)
class AnswerSummaries:
    """Each scope's predictions since its last `answers` event."""

    totals: Annotated[Records, TOTALS, "17"] = field(default_factory=lambda: np.zeros(SCOPES, TOTALS))
    classes: Annotated[Records, BY_CLASS, "17 class"] = field(
        default_factory=lambda: np.zeros((SCOPES, MOST_CLASSES_LISTED), BY_CLASS)
    )
    labels: list[Label] = field(default_factory=list)  # those that `classes` may refer to

    def observe(
        self,
        predictions: Predictions,
        labels: Mapping[int, Label | None],
        scoped: ScopedRows,
        presence: Presence,
        every: int,
        positive_at: Callable[[int], Label | None],
    ) -> list[tuple[int, Event]]:
        """The events, each with the index in `scoped` of its last row. `positive_at` takes a row of the batch."""
        known, events, position = {**{token_of(label): label for label in self.labels}, **labels}, [], 0
        while position < len(scoped.rows):
            position = _tally(self.totals, self.classes, predictions, scoped, presence, position, every)
            if self.totals["rows"][scope := scoped.scopes[position - 1]] >= every:
                positive = positive_at(int(scoped.rows[position - 1]))
                events.append((position - 1, _summary(self.totals[scope], self.classes[scope], known, positive)))
                _clear(self.totals, self.classes, scope)
        tokens = self.classes["token"][self.classes["token"] != 0].tolist()
        self.labels = [label for token in dict.fromkeys(tokens) if (label := known.get(token)) is not None]
        return events


@kernel
def _clear(totals: Records, classes: Records, scope: int) -> None:
    _clear_scope(totals[scope], classes[scope])


@subroutine
def _clear_scope(totals: Any, classes: Records) -> None:
    totals["rows"] = totals["answered"] = totals["usual"] = totals["found"] = 0
    totals["confidence"] = 0.0
    for entry in classes:
        entry["token"] = entry["rows"] = 0
        entry["confidence"] = entry["score"] = 0.0


@kernel
def _tally(
    totals: Records,
    classes: Records,
    predictions: Predictions,
    scoped: ScopedRows,
    presence: Presence,
    start: int,
    every: int,
) -> int:
    """Add rows until a scope has `every` of them. Returns the index after the last."""
    tokens: I64 = predictions.labels
    for index in range(start, len(scoped.rows)):
        row, scope = scoped.rows[index], scoped.scopes[index]
        own = totals[scope]
        if scoped.is_first[index]:
            _clear_scope(own, classes[scope])
        own["rows"] += 1
        own["usual"] += presence.usual[index]
        own["found"] += presence.found[index]
        if tokens[row] != ABSTAINED:
            own["answered"] += 1
            own["confidence"] += predictions.confidence[row]
            for entry in classes[scope]:
                if entry["token"] == tokens[row] or entry["token"] == 0:
                    entry["token"] = tokens[row]
                    entry["rows"] += 1
                    entry["confidence"] += predictions.confidence[row]
                    entry["score"] += max(predictions.scores[row], 0.0)
                    break
        if own["rows"] >= every:
            return index + 1
    return len(scoped.rows)


def _summary(totals: Any, classes: Records, labels: Mapping[int, Label | None], positive: Label | None) -> Event:
    rows, answered, confidence, usual, found = totals.item()
    predicted = {token: figures for token, *figures in classes[classes["token"] != 0].tolist()}
    positive_token = None if positive is None else token_of(positive)
    if positive_token:
        predicted.setdefault(positive_token, [0, 0.0, 0.0])
    actual = _expected_counts(predicted, positive_token)
    listed = [
        {
            "label": positive if token == positive_token else labels.get(token),
            "share": count / rows,
            "expected_precision": round(right / count, 6) if count else None,
            "expected_recall": round(min(right / actual[token], 1), 6) if actual[token] else None,
        }
        for token, (count, right, _) in sorted(predicted.items(), key=lambda item: -item[1][0])
    ]
    return {
        "type": "answers",
        "rows": rows,
        "abstention_rate": 1 - answered / rows,
        "missing_rate": 1 - found / usual if usual else 0.0,
        "expected_accuracy": round(confidence / rows, 6),
        "classes": listed,
    }


def _expected_counts(predicted: dict[int, list[Any]], positive: int | None) -> dict[int, float]:
    """How many rows each class is expected to have, given the rows, confidence and score by predicted class.

    The positive class has its scores. What else is expected to be wrong is shared among the other classes by their
    size, which is exact with two classes.
    """
    right = {token: figures[1] for token, figures in predicted.items()}
    weights = {token: right[token] + 1 for token in predicted if token != positive}
    whole, actual = sum(weights.values()), dict(right)
    # For each predicted class, its other mistakes for each unit of the other classes' weight.
    rates = {
        token: max(count - confidence - (score if token != positive else 0), 0) / rest
        for token, (count, confidence, score) in predicted.items()
        if (rest := whole - weights.get(token, 0)) > 0.5
    }
    total = sum(rates.values())
    for token, weight in weights.items():
        actual[token] += weight * (total - rates.get(token, 0))
    if positive:
        actual[positive] = sum(figures[2] for figures in predicted.values())
    return actual
