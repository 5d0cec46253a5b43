"""The join as blobs for a checkpoint or an export: a head with all that changes, and then the blocks of held rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from ....models.core.actions import NO_TIME
from ....models.core.arrays import I64, Array, Records, within
from ....models.core.batch import Label, token_of
from ....models.core.migrations import JoinColumns, upgrade_join
from ....models.core.snapshot import Blob, pack, stored, unpack
from ....models.errors import SnapshotError
from ..batches import factorize, group_rows
from ..keys import Key, key_from_text, key_to_text
from ..results import EarlierRecord
from .budget import BUDGET
from .expiry import SCAN, create_scans
from .index import ENTRY, OVERDUE, WAITING, WaitIndex
from .join import LabelJoin
from .queues import HISTORY
from .store import FIXED_FIELDS, TABLE, HeldRows, read_block

_CHANGING_FIELDS = ("state", "label", "size", "ended")  # of a held row's entry
_EARLY_FIELDS = ("id", "time", "label", "size", "is_late")


@stored("JoinHead")
@dataclass
class JoinHead:
    """The part of the join's state that changes while rows wait."""

    held: dict[str, Array]  # columns of the two indexes
    early: dict[str, Array]
    ended_counts: list[int]  # of each index: how many waits have ended
    early_records: list[Any]
    labels: list[Label]
    queue_keys: list[str | None]
    queue_history: Annotated[Records, HISTORY, "queue"]
    budget: Annotated[Records, BUDGET, "1"]
    held_scans: Annotated[Records, SCAN, "2"] = field(default_factory=create_scans)
    early_scans: Annotated[Records, SCAN, "2"] = field(default_factory=create_scans)
    max_delay: Annotated[I64, "1"] = field(default_factory=lambda: np.full(1, NO_TIME))

    def is_valid(self) -> bool:
        starts = np.concatenate([self.held_scans["start"], self.early_scans["start"]])
        return within(starts, 0, 2**31)


def pack_join(join: LabelJoin) -> list[Blob]:
    """There are no blobs if nothing has ever waited."""
    if not join.has_waited:
        return []
    join.forget_unused(now=True)
    queues, held = join.queues.in_use(), {name: join.held.entries[name] for name in _CHANGING_FIELDS}
    head = JoinHead(
        held | {"ended": np.diff(held["ended"], prepend=np.uint32(0))},  # most waits end in order
        {name: join.early.entries[name] for name in _EARLY_FIELDS},
        [int(index.totals["ended"]) for index in (join.held, join.early)],
        [(key_to_text(key), time, offset, key_to_text(value)) for key, time, offset, value in join.early_records],
        list(join.labels.values()),
        [*map(key_to_text, join.keys)],
        join.queues.table[list(HISTORY.names or ())][queues].astype(HISTORY),
        join.budget,
        join.held.scans,
        join.early.scans,
        join.max_delay,
    )
    return [pack(head)[0]._replace(table=TABLE), *join.rows.blobs()]


def unpack_join(blobs: Sequence[Blob]) -> LabelJoin:
    if not blobs:
        return LabelJoin()
    head = _unpacked(blobs[0])
    try:
        if isinstance(head, JoinHead):
            return _from_head(head, blobs[1:])
        return _from_columns(upgrade_join(head, [*map(_unpacked, blobs[1:])]))
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise SnapshotError("its held rows are damaged") from error


def merge_joins(joins: Sequence[LabelJoin], wanted: Callable[[int, Key], bool]) -> LabelJoin:
    """One join of what waits in several. `wanted` is given the number of a join and a key, and chooses."""
    parts, entries, early, early_records, labels = [], [], [], [], {}
    for number, join in enumerate(joins):
        join.forget_unused(now=True)
        chosen = np.array([wanted(number, key) for key in join.queues.keys] + [False])
        positions = np.flatnonzero(join.held.is_waiting() & chosen[join.held.entries["queue"]])
        parts.append(join.rows.get(positions))
        entries.append(join.held.entries[positions])
        kept = [position for position, record in enumerate(join.early_records) if wanted(number, record.key)]
        early.append(join.early.entries[kept])
        early_records += [join.early_records[position] for position in kept]
        labels |= join.labels
    rows, merged = HeldRows.join(parts), np.concatenate(entries)
    merged["state"] = WAITING
    # Each join keeps its own order, whatever the dates of single rows.
    order = np.argsort(np.concatenate([np.sort(part["time"]) for part in entries]), kind="stable")
    return _built(rows.take(order), merged[order], np.concatenate(early), early_records, labels.values())


def _unpacked(blob: Blob) -> Any:
    return unpack(blob.digest, lambda _: blob.data)


def _entries(count: int, columns: dict[str, Array]) -> Array:
    entries = np.zeros(count, ENTRY)
    for name, column in columns.items():
        entries[name] = column.reshape(count)
    return entries


def _early_records(saved: list[Any]) -> list[EarlierRecord]:
    return [EarlierRecord(key_from_text(key), time, offset, key_from_text(value)) for key, time, offset, value in saved]


def _from_head(head: JoinHead, blocks: Sequence[Blob]) -> LabelJoin:
    join, first = LabelJoin(), 0
    entries = _entries(len(head.held["state"]), head.held | {"ended": head.held["ended"].cumsum(dtype=np.uint32)})
    queues = join.queues.numbers_of([*map(key_from_text, head.queue_keys)])
    join.queues.table[list(HISTORY.names or ())][queues] = head.queue_history
    for rows in join.rows.load(blocks):
        _fill(join, entries[first : (first := first + rows.batch.size)], rows, set(FIXED_FIELDS) - {"size"})
    join.early_records, join.budget = _early_records(head.early_records), head.budget
    join.early = WaitIndex(head.early_scans, _entries(len(join.early_records), head.early), head.ended_counts[1])
    join.max_delay = head.max_delay
    if first != len(entries) or min(entries["size"].min(initial=0), *join.budget["share"]) < 0:
        raise ValueError
    return _finished(join, WaitIndex(head.held_scans, entries, head.ended_counts[0]), head.labels)


def _fill(join: LabelJoin, entries: Array, rows: HeldRows, fields: Iterable[str]) -> None:
    """Copy fields from these rows to their entries, and give each that waits its model's queue."""
    for name in fields:
        entries[name] = rows.facts[name]
    waiting = entries["state"] <= OVERDUE
    keys, key_of = factorize(rows.keys[waiting].tolist())
    entries["queue"][waiting] = join.queues.numbers_of(keys)[key_of]


def _finished(join: LabelJoin, held: WaitIndex, labels: Iterable[Label]) -> LabelJoin:
    join.held, join.labels = held, {token_of(label): label for label in labels}
    join.has_waited = True
    join.queues.link(held.entries)
    held.totals["size"] += join.queues.nbytes
    join.forget_unused(now=True)  # which also finds that every label has its text
    return join


def _built(
    rows: HeldRows, entries: Array, early: Array, early_records: list[EarlierRecord], labels: Iterable[Label]
) -> LabelJoin:
    """A join of these rows, which has yet to see how late their labels come."""
    join = LabelJoin()
    _fill(join, entries, rows, ("id", "time", "cells", "rank", "is_late"))
    waiting = np.flatnonzero(entries["state"] == WAITING)
    for key, positions in group_rows(waiting, entries["queue"], join.queues.keys).items():
        entries["number"][positions] = rows.facts["number"][positions] = np.arange(len(positions))
        join.queues.table["joined"][join.queues.numbers_of([key])] = len(positions)
    join.early, join.early_records = WaitIndex(create_scans(), early), early_records
    held = WaitIndex(create_scans(), entries, int(entries["ended"].max(initial=0)))
    join.rows.append(rows, held)
    return _finished(join, held, labels)


def _from_columns(columns: JoinColumns) -> LabelJoin:
    """A join from the columns that a migration gives."""
    rows = HeldRows.join([*map(read_block, columns.blocks)])
    held = _entries(rows.batch.size, columns.held)
    label_tokens = np.array([*map(token_of, columns.early_labels)], np.int64)
    early = _entries(len(label_tokens), columns.early | {"label": label_tokens})
    return _built(rows, held, early, _early_records(columns.early_records), columns.early_labels)
