"""The engine, which takes a record batch through its stages in order.

decode -> route -> join labels -> predict, decide and learn -> encode
                        `-> observers: data quality checks, metrics, monitors
"""

from collections.abc import Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ...models.core.actions import ARRIVE, NO_TIME, TRAIN
from ...models.core.arrays import Array
from ...models.core.learner import Event
from ...models.core.reasons import Cause, Reason, as_reasons
from ...models.errors import SnapshotError
from .cache import ModelCache, ModelEntry
from .clock import ClockReadings, EventClock
from .edits import Edits
from .encode import Output, Outputs, encode, encode_events
from .erasure import Entity, find_entity_rows
from .join import Joined, LabelJoin
from .keys import Key
from .learning import Models, Sweep
from .monitors import Monitors
from .policy import Policy
from .quality import QualityChecks
from .records import RecordBatch
from .results import ABSTAINED, Finding, Predictions, RaisedEvent, Results, TrainingBatch, warning_event

_SWEEPS_PER_TIMEOUT = 16
Source = Mapping[str, str]  # constant fields for every output, which say whose input it answers


class Run(NamedTuple):
    """One record batch after every stage but the encoding."""

    records: RecordBatch
    results: Results  # by row of `records`
    work: TrainingBatch
    learnt: Array  # the rows of `work` that a model has learnt
    published: Array  # the prediction that was published for each of those


class Processed(NamedTuple):
    """What a worker publishes for one record batch, and what it counts and logs."""

    outputs: Outputs
    counts: dict[str, int]
    events: list[tuple[Key, Event]]
    warnings: list[str]


class Engine:
    """One partition's state. Its outputs depend on the records and their order, never on how they are batched.

    Only one thread at a time may use it.
    """

    def __init__(self, partition: int, policy: Policy, cache: ModelCache | None = None) -> None:
        self.partition = partition
        self.policy = policy
        self.join = LabelJoin()
        self.models = Models(cache or ModelCache())
        self.checks = QualityChecks()
        self.monitors = Monitors()
        self.clock = EventClock()
        self.edits = Edits()
        self.unannounced: list[tuple[Key, Event]] = []  # the events of edits, which go out with the next record
        self.unknown_settings: list[str] = []  # of a policy that a newer release stored

    def run(self, records: RecordBatch) -> Run:
        """Take a batch through every stage but the encoding."""
        if self.unknown_settings:
            names = ", ".join(self.unknown_settings)
            raise SnapshotError(f"partition {self.partition} must replay under {names}, which needs a newer Driftwell")
        policy, records = self.policy, records.under(self.policy)
        previous_watermark = self.clock.watermark
        readings = self.clock.advance(records.valid_times, records.has_features, policy.timeouts)
        joined = self.join.match(records, readings, policy)
        findings = self.checks.new_findings(joined.findings + self.checks.observe(records, joined.work, policy))
        by_row, between = self._learn(records, joined.work, findings, readings, previous_watermark)
        self.join.hold(joined, records)

        learnt = joined.work.rows_with(TRAIN)
        learnt = learnt[~np.isin(learnt, list(by_row.rejects))] if by_row.rejects else learnt
        published, results = by_row.predictions.labels[learnt], _by_record(by_row, joined, records)
        events = results.events + between + self.monitors.observe(records, results, joined.waiting_after, policy)
        if len(records):
            events, self.unannounced = [RaisedEvent(0, *edit) for edit in self.unannounced] + events, []
        results.events = self.checks.without_repeats(sorted(events, key=itemgetter(0)), findings)
        results.reasons = _reasons(by_row.causes, records, joined.work, policy)
        return Run(records, results, joined.work, learnt, published)

    def _learn(
        self,
        records: RecordBatch,
        work: TrainingBatch,
        findings: list[Finding],
        readings: ClockReadings,
        previous_watermark: int,
    ) -> tuple[Results, list[RaisedEvent]]:
        """The results by row of `work`, and the events that arise between records: warnings, and expiries.

        The models stop after each record that has one of those, so that it finds them as they are at that record.
        """
        policy, seen_at, sweeps = self.policy, None, []
        if policy.idle_seconds:
            seen_at = np.maximum(readings.watermarks, records.times)
            sweeps = _find_sweeps(previous_watermark, readings, policy.idle_seconds)
        results = Results(Predictions.empty(work.batch.size), {**work.batch.labels, ABSTAINED: None})
        events, done = [], 0
        for stop in sorted([*findings, *sweeps], key=itemgetter(0)):
            span = slice(done, done := int(work.record_of.searchsorted(row := stop[0], "right")))
            self.models.learn(work, span, policy, results, seen_at)
            if isinstance(stop, Finding):
                event = warning_event(self.models.labels_learnt(stop.key), stop.cause, stop.feature, stop.message)
                events.append(RaisedEvent(row, stop.key, event))
            else:
                events += [RaisedEvent(row, *gone) for gone in self.models.expire_idle(stop, policy.idle_seconds or 0)]
        self.models.learn(work, slice(done, None), policy, results, seen_at)
        return results, events

    def process(self, records: RecordBatch, source: Source | None = None) -> Processed:
        """Answer and learn from records that have not been answered before."""
        records, results, work, learnt, published = self.run(records)
        counts = {
            "records": len(records),
            "rejects": len(results.rejects) + len(results.late_rejects),
            "labels": len(learnt),
            "correct": int(np.count_nonzero(work.batch.cells.labels[learnt] == published)),
            "abstentions": int(np.count_nonzero(published == ABSTAINED)),
        }
        outputs = encode(results, records, self.partition, source or {})
        return Processed(outputs, counts, [(key, event) for _, key, event in results.events], results.warnings)

    def replay(self, records: RecordBatch, source: Source | None = None) -> Output:
        """Learn from records whose outputs have been published already. Returns only their events."""
        return encode_events(self.run(records).results, records, self.partition, source or {})

    @property
    def model_count(self) -> int:
        return len(self.models)

    @property
    def pending_edits(self) -> int:
        return len(self.edits)

    @property
    def is_blank(self) -> bool:
        """Whether it has no model and has seen no row."""
        return not (self.models or self.checks.keys)

    @property
    def gauges(self) -> dict[str, int]:
        waiting, breaks = self.join.held_rows, self.monitors.open_breaks
        return {"rows_waiting": waiting, "input_breaks": breaks, "models": self.model_count}

    def queue_edits(
        self, models: Mapping[Key, ModelEntry | None], join: LabelJoin | None = None, entities: Sequence[Entity] = ()
    ) -> None:
        """At the next `adopt`, import these models, reset the keys that have None, and erase these entities.

        Only a blank engine with nothing to replay may be given `join`, the rows that are held for those models.
        """
        self.edits.add(models, entities)
        if join:
            self.apply_edits()
            self.join = join
            if len(self.models.erased):
                join.remove(partial(find_entity_rows, self.models.erased))
            self.clock = self.rebuild_clock()

    def rebuild_clock(self) -> EventClock:
        """A clock for state that came without one, from the times of the held rows, or else of the keys."""
        times = self.join.held.entries["time"][self.join.held.is_waiting()]
        if not len(times):
            times = np.sort(np.array([entry.last_seen for entry in self.models.values()], np.int64))
        clock = EventClock()
        clock.advance(times, times != NO_TIME, self.policy.timeouts)
        return clock

    def apply_edits(self) -> None:
        if self.edits:
            self.unannounced += self.edits.apply(self.models, self.join)
            self.checks.forget_texts([value for _, value in self.edits.erasures])
            self.edits = Edits()

    def adopt(self, policy: Policy) -> bool:
        """Go on under this policy, with the edits applied. If that changes anything, a checkpoint must follow."""
        is_new_policy = not policy.same_as(self.policy)
        changed = bool(self.edits or self.unknown_settings) or is_new_policy
        if is_new_policy:
            self.join.restart_scans()
        self.policy, self.unknown_settings = policy, []
        self.apply_edits()
        return changed

    def check_models(self) -> None:
        """Raises SnapshotError unless every model opens."""
        for entry in self.models.values():
            entry.copy_of_learner()

    def close(self) -> None:
        """Give its models' room in the cache back."""
        self.models.close()


def _find_sweeps(previous_watermark: int, readings: ClockReadings, idle_seconds: float) -> list[Sweep]:
    period = max(1, int(1000 * idle_seconds / _SWEEPS_PER_TIMEOUT))
    rows = np.flatnonzero(np.diff(readings.watermarks // period, prepend=previous_watermark // period))
    watermarks = readings.watermarks[rows]
    live_times = np.maximum(watermarks, readings.resume_times[rows])
    return list(map(Sweep, rows.tolist(), watermarks.tolist(), live_times.tolist(), strict=True))


def _reasons(
    causes: dict[int, list[Cause]], records: RecordBatch, work: TrainingBatch, policy: Policy
) -> dict[int, list[Reason]]:
    """The causes, which are by row of the training batch, by record and with the records' own values."""
    if not causes:
        return {}
    rows = work.record_of[list(causes)].tolist()
    return {
        row: as_reasons(found, x, policy.route_of(records.model_key(row)).explain)
        for row, found, x in zip(rows, causes.values(), records.content.features_of(rows), strict=True)
    }


def _by_record(by_row: Results, joined: Joined, records: RecordBatch) -> Results:
    """The results for a record batch, from those for its training batch."""
    work, invalid = joined.work, records.content.batch.invalid
    by_row.events.sort(key=itemgetter(0))
    if work.batch is records.content.batch:
        by_row.rejects |= invalid
        return by_row
    own, predictions = work.rows_with(ARRIVE), Predictions.empty(len(records))
    rows = work.record_of[own]
    for column, found in zip(predictions, by_row.predictions, strict=True):
        column[rows] = found[own]
    joined.blame(by_row)
    results = Results(predictions, by_row.labels, invalid | joined.rejects, late_rejects=joined.late_rejects)
    results.events = [event._replace(row=int(work.record_of[event.row])) for event in by_row.events]
    if by_row.probabilities:
        results.probabilities = dict(zip(rows.tolist(), map(by_row.probabilities.get, own.tolist()), strict=True))  # type: ignore
    return results
