"""The join's state, and the step from a record batch, through the matching kernel's log, to a training batch."""

from bisect import insort
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from ....models.core.actions import ARRIVE, NO_MEMO, NO_TIME, REPORT, RowActions
from ....models.core.arrays import Array
from ....models.core.batch import UNLABELLED, Label, concatenate
from ..batches import take
from ..clock import ClockReadings
from ..keys import Key
from ..policy import Policy
from ..records import RecordBatch
from ..results import ABSTAINED, EarlierRecord, Finding, LateReject, RaisedEvent, Results, TrainingBatch, warning_event
from . import matching
from .budget import TextSizes, new_budget
from .expiry import create_scans
from .index import NOWHERE, WaitIndex
from .inputs import RECORD, ROW_WITH_ID, early_label_sizes, join_keys, kinds_of
from .matching import LOG, LOG_ITEMS_PER_RECORD, THIS_RECORD, Limits, Matcher
from .queues import ONE_CLASS_COUNT, Queues
from .store import FACTS, FIXED_FIELDS, HeldRows, RowStore

MOST_EARLY_LABEL_BYTES = 4 * 2**20  # in one partition
_LEAST_TO_FORGET = 1000  # keys or labels that are no longer in use

_UNMATCHED = (
    "no features are held for this id: they never came, or went long ago, or went to another model. Features and "
    "label need the same key and partitioner (with librdkafka, partitioner=murmur2_random)"
)
_REASONS = {
    matching.SECOND_LABEL: "this id has had its label already",
    matching.TOO_LATE: "the features of this id have expired (hold_seconds)",
    matching.WIPED: "the features of this id were wiped by `driftwell models`",
    matching.NOT_HELD: "there was no room to hold the features of this id (held_bytes)",
}
_WARNINGS = {
    matching.BUDGET_FULL: (
        "held_rows_pushed_out",
        "Rows that wait for a label have filled their budget, so only a sample of them is held and learnt. "
        "Raise held_bytes, or lower hold_seconds",
    ),
    matching.REPEATED_ID: (
        "repeated_id",
        "Features came under an id that was still waiting. Only one of its rows will be learnt. "
        "Give each row an id of its own",
    ),
    matching.UNLIKE: (
        "label_with_other_features",
        "A label came with other features than were held for its id, and was taken for a new row. "
        "If such records are only labels, give the route label_only = true",
    ),
    matching.ONE_CLASS: (
        "one_class",
        f"A model's first {ONE_CLASS_COUNT} late labels are all the same, and nothing is reported for earlier rows, so "
        "it learns none of them yet. If the other outcome is never reported, set label_on_expiry",
    ),
    matching.TOO_LATE: ("label_too_late", "A label came after its features had expired. Raise hold_seconds"),
    matching.LABEL_WAITS: (
        "label_without_features",
        "A label came for an id that is not held. Such labels wait early_label_seconds for their features, and are "
        "then rejected. Send features and label under the same key, as `driftwell forward` does",
    ),
}


@dataclass
class Joined:
    """The outcome of matching one record batch: its training batch, and the labels that were refused."""

    work: TrainingBatch
    waiting: Array | None = None  # the number of held rows after each record, unless there are none
    rejects: dict[int, str] = field(default_factory=dict)  # by row of the record batch
    late_rejects: list[LateReject] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    newly_held: Array = field(default_factory=lambda: np.zeros(0, np.int64))  # rows of `work`
    own_labels: Array = field(default_factory=lambda: np.zeros(0, bool))  # marks rows whose label is their record's
    early_labels: dict[int, EarlierRecord] = field(default_factory=dict)  # by row of `work`

    def waiting_after(self, row: int) -> int:
        """How many rows are held after a record."""
        return 0 if self.waiting is None else int(self.waiting[row])

    def blame(self, by_row: Results) -> None:
        """For each row that a model has refused, reject the record that brought its label, or else warn."""
        for row, reason in sorted(by_row.rejects.items()):
            record = int(self.work.record_of[row])
            if self.own_labels[row]:
                self.rejects[record] = reason
            elif row in self.early_labels:
                self.late_rejects.append(LateReject(record, self.early_labels[row], reason))
            else:
                message = f"A held row could not be learnt when its wait ended: {reason}"
                event = warning_event(by_row.learnt_before_reject.get(row, 0), "expired_row_not_learnt", None, message)
                insort(by_row.events, RaisedEvent(row, self.work.model_key(row), event), key=itemgetter(0))


class LabelJoin:
    """One partition's held rows, and the labels that came before their features."""

    def __init__(self) -> None:
        self.held = WaitIndex(create_scans())
        self.rows, self.queues, self.budget = RowStore(), Queues(), new_budget()
        self.early = WaitIndex(create_scans())
        self.early_records: list[EarlierRecord] = []
        self.labels: dict[int, Label] = {}  # by token, of both indexes
        self.max_delay = np.full(1, NO_TIME)  # see `Matcher`
        self.has_waited = False  # whether it has any state to store
        self._most_queues = self._most_labels = _LEAST_TO_FORGET

    @property
    def held_rows(self) -> int:
        return self.held.waiting

    @property
    def early_labels(self) -> int:
        return self.early.waiting

    def match(self, records: RecordBatch, readings: ClockReadings, policy: Policy) -> Joined:
        """`hold` must follow, once the models have taken the training batch."""
        is_empty = not (self.held_rows or self.early_labels)
        if is_empty and not records.content.ids:
            return Joined(TrainingBatch.of(records, readings.row_times))
        batch, kinds = records.content.batch, kinds_of(records)
        is_held = (kinds == ROW_WITH_ID) & (batch.cells.labels == UNLABELLED) & (policy.hold_seconds != 0)
        if is_empty and not (records.content.label_only or is_held.any()):
            return Joined(TrainingBatch.of(records, readings.row_times))

        self.has_waited = True
        self.forget_unused()
        self.queues.follow(policy)
        inputs = np.zeros(len(records), RECORD)
        inputs["kind"], inputs["label"] = kinds, batch.cells.labels
        inputs["id"], inputs["rank"] = join_keys(records, all_labelled=bool(self.queues.expiry_labels))
        inputs["time"] = records.times
        inputs["watermark"] = readings.watermarks
        inputs["resume_time"] = readings.resume_times
        inputs["queue"] = self.queues.numbers_of(records.model_keys)[records.model_of]
        inputs["size"][records.content.label_only] = early_label_sizes(records)
        first_new = len(self.held)
        log, waiting = self._run_kernel(records, inputs, policy)

        self.labels |= batch.labels
        for row in log["record"][log["what"] == matching.LABEL_WAITS].tolist():
            columns = records.keys, records.timestamps, records.offsets, records.values
            self.early_records.append(EarlierRecord(*(column[row] for column in columns)))  # type: ignore
        action_log = log[log["what"] < matching.LABEL_WAITS]
        joined = self._training_batch(records, readings.row_times, inputs, action_log, first_new)
        joined.waiting = waiting
        self._read_notices(records, log[log["what"] >= matching.LABEL_WAITS], joined)
        return joined

    def hold(self, joined: Joined, records: RecordBatch) -> None:
        """Keep the rows that have begun to wait, each with its published prediction and its learner's memo."""
        work, rows = joined.work, joined.newly_held
        if not len(rows):
            return
        memo_of, entries = work.actions.memo_of[rows], self.held.entries[-len(rows) :]
        facts = np.zeros(len(rows), FACTS)
        facts["prediction"] = work.published[memo_of]
        for name in FIXED_FIELDS:
            facts[name] = entries[name]
        features = take(records.content.batch._replace(invalid={}, labels={}), sources := work.record_of[rows])
        keys = np.array(records.model_keys, object)[records.model_of[sources]]
        if self.rows.append(HeldRows(features, keys, facts, work.actions.memos[memo_of]), self.held):
            self.queues.link(self.held.entries)

    def forget_memos(self, keys: Collection[Key]) -> None:
        """These keys have new models, to which the old ones' memos mean nothing."""

        def cleared(rows: HeldRows) -> HeldRows:
            chosen = rows.of_keys(keys)
            return rows._replace(memos=rows.memos * ~chosen[:, None]) if rows.memos[chosen].any() else rows

        if keys:
            self.rows.rewrite(cleared)

    def remove(self, choose: Callable[[HeldRows], Array], early_keys: Collection[Key] = ()) -> int:
        """Wipe the rows that `choose` marks, and the early labels of some keys. Returns how many rows were waiting."""
        marks = []

        def wiped(rows: HeldRows) -> HeldRows:
            marks.append(chosen := choose(rows))
            return rows.take(np.arange(len(chosen)), chosen) if chosen.any() else rows

        self.rows.rewrite(wiped)
        positions = np.flatnonzero(np.concatenate(marks) & self.held.is_waiting())
        self.held.totals["size"] -= self.queues.nbytes
        self.held.remove(positions)
        self.queues.link(self.held.entries)
        self.held.totals["size"] += self.queues.nbytes
        early = np.array([record.key in early_keys for record in self.early_records], bool)
        self.early.remove(np.flatnonzero(early & self.early.is_waiting()))
        return len(positions)

    @property
    def keys(self) -> list[Key]:
        """Those of the models that have held rows."""
        return [self.queues.keys[number] for number in self.queues.in_use().tolist()]

    def forget_unused(self, now: bool = False) -> None:
        """Drop the early labels, queues and label texts that nothing needs, once there are enough of them."""
        if now or len(self.early) > 2 * self.early.waiting:
            waiting = self.early.is_waiting()
            self.early_records = [self.early_records[position] for position in np.flatnonzero(waiting).tolist()]
            self.early.keep(waiting)
        if len(self.queues.keys) > self._most_queues:
            self.queues.forget_empty(self.held.entries)
            self._most_queues = 2 * len(self.queues.keys) + _LEAST_TO_FORGET
        if now or len(self.labels) > self._most_labels:
            tokens = np.concatenate([index.entries["label"][index.is_waiting()] for index in (self.held, self.early)])
            self.labels = {token: self.labels[token] for token in np.unique(tokens[tokens != UNLABELLED]).tolist()}
            self._most_labels = 2 * len(self.labels) + _LEAST_TO_FORGET

    def restart_scans(self) -> None:
        """Have the search for expired rows start from the oldest, because their timeouts may have changed."""
        self.held.scans[:] = create_scans()

    def _run_kernel(self, records: RecordBatch, inputs: Array, policy: Policy) -> tuple[Array, Array]:
        hold = round(1000 * policy.get_hold_seconds(assumes_label=False))
        min_hold = round(1000 * policy.get_hold_seconds(assumes_label=True))
        limits = Limits(
            hold_milliseconds=hold,
            min_hold_milliseconds=min_hold,
            has_shorter_hold=min_hold < hold and bool(self.queues.expiry_labels),
            held_bytes=policy.held_bytes,
            early_milliseconds=round(1000 * policy.early_label_seconds),
            early_bytes=MOST_EARLY_LABEL_BYTES,
        )
        batch, labels = records.content.batch, len(records.content.label_only)
        self.held.reserve(len(records) - labels)
        self.early.reserve(labels)
        log = np.empty(self.held_rows + self.early_labels + LOG_ITEMS_PER_RECORD * len(records), LOG)
        state = self.held.arrays, self.early.arrays, self.queues.table, self.budget, self.max_delay
        waiting, count = np.zeros(len(records), np.int64), np.zeros(1, np.int64)
        matching.match(Matcher(*state, limits, inputs, batch.cells, TextSizes.of(batch), waiting, log, count))
        return log[: count[0]], waiting

    def _training_batch(
        self, records: RecordBatch, row_times: Array, inputs: Array, log: Array, first_new: int
    ) -> Joined:
        """One row for each action in the log. Positions from `first_new` on are of rows that these records brought."""
        record_of, positions = log["record"].astype(np.int64), log["held"]
        is_old, is_new = (positions != NOWHERE) & (positions < first_new), positions >= first_new
        old_positions, old_of = np.unique(positions[is_old], return_inverse=True)
        old, new_of = self.rows.get(old_positions), positions[is_new] - first_new
        newly_held = np.flatnonzero(is_new & (log["what"] == ARRIVE))

        # Each row's features, from among those of the records and then those of the old rows.
        sources, queue_of = record_of.copy(), inputs["queue"][record_of]
        sources[is_old], sources[is_new] = len(records) + old_of, record_of[newly_held][new_of]
        queue_of[positions != NOWHERE] = self.held.entries["queue"][positions[positions != NOWHERE]]
        batch = take(concatenate([records.content.batch._replace(invalid={}), old.batch]), sources)
        batch = batch._replace(labels=self.labels | self.queues.expiry_labels)
        batch.cells.labels[:] = log["label"]

        # Each held row has one memo, which all its actions share.
        memo_of = np.full(len(log), NO_MEMO)
        memo_of[is_old], memo_of[is_new] = old_of, len(old_positions) + new_of
        memos = np.concatenate([old.memos, np.zeros((len(newly_held), old.memos.shape[1]), np.uint8)])
        published = np.concatenate([old.facts["prediction"], np.full(len(newly_held), ABSTAINED)])
        actions = RowActions(log["what"].astype(np.uint8), row_times[record_of], memo_of, memos)

        work = TrainingBatch(batch, actions, self.queues.keys, queue_of, record_of, published)
        met = np.flatnonzero((log["early"] >= 0) & (log["what"] & REPORT > 0)).tolist()
        early = {row: self.early_records[log["early"][row]] for row in met}
        return Joined(work, newly_held=newly_held, own_labels=log["early"] == THIS_RECORD, early_labels=early)

    def _read_notices(self, records: RecordBatch, log: Array, joined: Joined) -> None:
        for row, early in log[log["what"] == matching.LABEL_UNMATCHED][["record", "early"]].tolist():
            joined.late_rejects.append(LateReject(row, self.early_records[early], _UNMATCHED))
        for notice in np.unique(log["what"]).tolist():
            rows = log["record"][log["what"] == notice].tolist()
            if notice in _REASONS:
                joined.rejects |= dict.fromkeys(rows, _REASONS[notice])
            if notice in _WARNINGS:
                cause, message = _WARNINGS[notice]
                joined.findings.append(Finding(rows[0], records.model_key(rows[0]), cause, None, message))
