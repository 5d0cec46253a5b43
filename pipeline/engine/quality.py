"""The observer of data quality: which rows the checks see, and which findings become a partition's warnings."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np

from ...models.core.actions import ARRIVE, REPORT
from ...models.core.arrays import Array
from ...models.core.snapshot import stored
from ...models.quality import InputChecks, Problem
from .batches import group_rows
from .keys import Key, key_from_text, key_to_text
from .policy import Policy
from .records import RecordBatch
from .results import Finding, RaisedEvent, TrainingBatch

KEYS_WATCHED = 20
ROWS_FOR_KEYS = 1000  # of the partition
_MOST_WARNINGS = 1000
KEYS_FIX = (
    "Each key gets its own model; if the keys are ids, re-key with `driftwell forward --key FIELD`, or give the route "
    'model_per = "partition"'
)
_ONCE_FOR_ALL_MODELS = ("similar_labels", "feature_of_two_types", "max_keys", "expired_row_not_learnt")
_EXPLANATIONS = ("id_or_timestamp", "numbers_as_text")  # of too many categories


@stored("Inspector")
@dataclass(eq=False)
class QualityChecks:
    """One partition's samples, and the warnings that it has given."""

    keys: list[str | None] = field(default_factory=list)  # of the models that are watched one by one
    watches: list[InputChecks] = field(default_factory=list)
    overall: InputChecks = field(default_factory=InputChecks)
    first_keys: list[int] | None = field(default_factory=list)  # as checksums, until there are enough
    raised: list[list[str | None]] = field(default_factory=list)  # causes, each with its feature

    def observe(self, records: RecordBatch, work: TrainingBatch, policy: Policy) -> list[Finding]:
        """Look at the features as they arrive, and at the labels as they are reported."""
        return [*self._see_features(records, policy), *self._see_labels(work, policy)]

    def new_findings(self, findings: list[Finding]) -> list[Finding]:
        """Those whose cause and feature have had no warning yet, in the order of their rows."""
        findings = sorted(findings, key=lambda found: (found.row, found.cause, found.feature or "", repr(found)))
        return [found for found in findings if self._is_new(found.cause, found.feature)]

    def without_repeats(self, events: list[RaisedEvent], own: list[Finding]) -> list[RaisedEvent]:
        """Drop the models' warnings that an earlier one has covered. `own` are the new findings among the events."""
        kept, still_to_come = [], {(found.cause, found.feature) for found in own}
        for raised in events:
            cause, feature = raised.event.get("cause"), raised.event.get("feature")
            still_to_come.discard((cause, feature))  # type: ignore
            if cause == "too_many_categories":
                names = [[why, feature] for why in _EXPLANATIONS if (why, feature) not in still_to_come]
                kept += [] if any(map(self.raised.__contains__, names)) else [raised]
            elif cause not in _ONCE_FOR_ALL_MODELS or self._is_new(cause, feature):
                kept.append(raised)
        return kept

    def forget_texts(self, texts: list[str]) -> None:
        """Remove these values from the samples."""
        for watch in self.overall, *self.watches:
            watch.forget_texts(texts)

    def _is_new(self, cause: str, feature: str | None) -> bool:
        if [cause, feature] in self.raised or (feature is not None and len(self.raised) >= _MOST_WARNINGS):
            return False
        self.raised.append([cause, feature])
        return True

    def _see_features(self, records: RecordBatch, policy: Policy) -> Iterator[Finding]:
        rows, declared = records.has_features.nonzero()[0], {name for route in policy.routes for name in route.types}
        if len(self.keys) < KEYS_WATCHED and not all(map(self._watches_by_key.__contains__, records.model_keys)):
            firsts = group_rows(rows, records.model_of, records.model_keys)
            for key in sorted(firsts, key=lambda key: firsts[key][0]):
                if key not in self._watches_by_key and len(self.keys) < KEYS_WATCHED:
                    self.keys.append(key_to_text(key))
                    self.watches.append(self._watches_by_key.setdefault(key, InputChecks()))
        for watch, some in self._watched(rows, records.model_of, records.model_keys):
            for row, problem in watch.see_rows(records.content.batch, some, records.content.features_of, declared):
                yield _finding(row, records.model_key(row), problem)
        if self.first_keys is not None and len(rows):
            rows = rows[: ROWS_FOR_KEYS - len(self.first_keys)].tolist()
            self.first_keys += [zlib.crc32(records.model_key(row) or b"") for row in rows]
            if len(self.first_keys) == ROWS_FOR_KEYS:
                distinct, self.first_keys = len(set(self.first_keys)), None
                if distinct >= 0.95 * ROWS_FOR_KEYS:
                    message = f"The first {ROWS_FOR_KEYS:,} rows had {distinct:,} keys. {KEYS_FIX}"
                    yield Finding(rows[-1], records.model_key(rows[-1]), "keys_seen_once", None, message)

    def _see_labels(self, work: TrainingBatch, policy: Policy) -> Iterator[Finding]:
        def may_be_the_only_outcome_reported(row: int) -> bool:
            return (
                not work.actions.actions[row] & ARRIVE and policy.route_of(work.model_key(row)).label_on_expiry is None
            )

        rows = work.rows_with(REPORT)
        if any(watch.wants_labels for watch in (self.overall, *self.watches)):
            for watch, some in self._watched(rows, work.model_of, work.model_keys):
                if watch.wants_labels:
                    for row, problem in watch.see_labels(work.batch, some, may_be_the_only_outcome_reported):
                        yield _finding(int(work.record_of[row]), work.model_key(row), problem)
        for route in (route for route in policy.routes if route.positive is not None):
            for token, label in work.batch.labels.items():
                if type(label) is not type(route.positive) and f"{label}".lower() == f"{route.positive}".lower():
                    found = rows[work.batch.cells.labels[rows] == token].tolist()
                    for row in islice((row for row in found if policy.route_of(work.model_key(row)) is route), 1):
                        message = f"The label {label!r} is not the route's positive, {route.positive!r}. "
                        problem = Problem("positive_of_another_type", None, message + "Give positive the labels' type")
                        yield _finding(int(work.record_of[row]), work.model_key(row), problem)

    def _watched(self, rows: Array, model_of: Array, keys: Sequence[Key]) -> Iterator[tuple[InputChecks, Array]]:
        """Each watch that has any of these rows, with its rows."""
        if len(rows):
            yield self.overall, rows
            watches = self._watches_by_key
            if len(keys) > 1:
                rows = rows[np.fromiter(map(watches.__contains__, keys), bool, len(keys))[model_of[rows]]]
            yield from (
                (watches[key], some) for key, some in group_rows(rows, model_of, keys).items() if key in watches
            )

    @cached_property
    def _watches_by_key(self) -> dict[Key, InputChecks]:
        return dict(zip(map(key_from_text, self.keys), self.watches, strict=True))


def _finding(row: int, key: Key, problem: Problem) -> Finding:
    setting = f", or give the route {problem.setting}" * bool(problem.setting)
    return Finding(row, key, problem.cause, problem.feature, problem.message + setting)
