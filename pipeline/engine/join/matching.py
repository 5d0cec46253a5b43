"""The join's rules, as one kernel that takes a batch's records in order and logs what follows from each.

It works on positions in the two indexes and never sees the content of a held row.
"""

from typing import Any, NamedTuple

import numpy as np

from ....models.core import actions
from ....models.core.actions import NO_TIME
from ....models.core.arrays import Array
from ....models.core.batch import Cells
from ....models.core.jit import inlined, kernel, subroutine
from . import budget as budgets
from . import expiry, index, queues
from .budget import CELL_BYTES, ROW_BYTES, TextSizes
from .index import DROPPED, EXPIRED, LEARNT, NOWHERE, OVERDUE, REMOVED, REPLACED, WAITING, WRAP, IndexArrays, constants
from .inputs import INVALID, LABEL, ROW_WITH_ID

ARRIVE, REPORT, RETRACT, TRAIN = constants((actions.ARRIVE, actions.REPORT, actions.RETRACT, actions.TRAIN))
UNLABELLED, NO_BYTES = constants((0, 0))
# An item of the log is an action for a learner, or else one of these notices.
LABEL_WAITS, LABEL_UNMATCHED, SECOND_LABEL, TOO_LATE, NOT_HELD, WIPED = constants(range(16, 22))
BUDGET_FULL, REPEATED_ID, UNLIKE, ONE_CLASS = constants(range(22, 26))
THIS_RECORD: Any = np.int64(-2)  # in `early`: the label came in the record itself
LOG = np.dtype([("label", "i8"), ("what", "i4"), ("record", "i4"), ("held", "i4"), ("early", "i4")])
LOG_ITEMS_PER_RECORD = 8  # at most, and one more for each entry that was waiting


class Limits(NamedTuple):
    hold_milliseconds: int
    min_hold_milliseconds: int  # that of rows with `label_on_expiry`
    has_shorter_hold: bool  # whether there are such rows, and their hold is the shorter
    held_bytes: int
    early_milliseconds: int
    early_bytes: int


class Matcher(NamedTuple):
    """All that the kernel reads and writes."""

    held: IndexArrays
    early: IndexArrays
    queues: Array
    budget: Array
    max_delay: Array  # the milliseconds after which the latest label so far came, or NO_TIME
    limits: Limits
    records: Array
    cells: Cells
    text_sizes: TextSizes
    waiting: Array  # the number of held rows after each record
    log: Array
    logged: Array  # the length of the log


@inlined
def _log(m: Matcher, what: int, row: int, held: int, label: int, early: int) -> None:
    item = m.log[m.logged[0]]
    item["what"], item["record"], item["held"], item["label"], item["early"] = what, row, held, label, early
    m.logged[0] += 1


@inlined
def _end_wait(m: Matcher, position: int, state: int) -> None:
    entry = m.held.entries[position]
    queue = m.queues[entry["queue"]]
    index.end(m.held, position, state)
    queue["waiting"] -= 1
    queue["unlabelled"] -= entry["label"] == UNLABELLED
    if not queue["waiting"]:
        m.held.totals[0]["size"] -= queue["size"]
        queues.clear(queue)


@inlined
def _note(m: Matcher, what: int, row: int, held: int) -> None:
    _log(m, what, row, held, UNLABELLED, NOWHERE)


@subroutine
def _train(m: Matcher, row: int, position: int) -> None:
    """Learn a held row with the label that was reported for it."""
    _end_wait(m, position, LEARNT)
    if m.logged[0]:
        last = m.log[m.logged[0] - 1]
        if last["what"] == REPORT and last["held"] == position and last["record"] == row:
            last["what"] |= TRAIN
            return
    _log(m, TRAIN, row, position, m.held.entries[position]["label"], NOWHERE)


@subroutine
def _train_in_turn(m: Matcher, row: int, queue: Any) -> None:
    """Learn the labelled rows at the front of a queue."""
    while queue["first"] != NOWHERE and queue["on_expiry"] == UNLABELLED:
        position = queue["first"]
        entry = m.held.entries[position]
        if entry["state"] == WAITING and entry["label"] == UNLABELLED:
            if not queues.is_overdue(queue, entry):
                return
            entry["state"] = OVERDUE
        queue["first"] = entry["next"]
        if entry["state"] == WAITING:
            _train(m, row, position)


@subroutine
def _reject_early_label(m: Matcher, row: int, position: int) -> None:
    _log(m, LABEL_UNMATCHED, row, NOWHERE, UNLABELLED, position)
    index.end(m.early, position, EXPIRED)


@subroutine
def _expire_early_labels(m: Matcher, row: int) -> None:
    record = m.records[row]
    scan = m.early.scans[expiry.ALL_ENTRIES]
    timeout = m.limits.early_milliseconds
    start, end = expiry.advance_scan(m.early, scan, record, timeout)
    for position in range(start, end):
        if index.waits(m.early, position) and not expiry.is_live(scan, m.early.entries[position], record, timeout):
            _reject_early_label(m, row, position)
    while m.early.totals[0]["waiting"] and m.early.totals[0]["size"] > m.limits.early_bytes:
        _reject_early_label(m, row, index.oldest(m.early))


@subroutine
def _expire_rows(m: Matcher, row: int, scan_index: int, timeout: int) -> None:
    record = m.records[row]
    scan = m.held.scans[scan_index]
    start, end = expiry.advance_scan(m.held, scan, record, timeout)
    for position in range(start, end):
        entry = m.held.entries[position]
        if not index.waits(m.held, position) or expiry.is_live(scan, entry, record, timeout):
            continue
        queue: Any = m.queues[entry["queue"]]
        if scan_index == expiry.ASSUMED_LABELS and queue["on_expiry"] == UNLABELLED:
            continue
        if entry["label"] != UNLABELLED:
            _train(m, row, position)
        else:
            _end_wait(m, position, EXPIRED)
            if queue["on_expiry"] != UNLABELLED:
                _log(m, REPORT | TRAIN, row, position, queue["on_expiry"], NOWHERE)
        _train_in_turn(m, row, queue)


@inlined
def _expire(m: Matcher, row: int) -> None:
    """End the waits that are over by the time of this record."""
    _expire_early_labels(m, row)
    if m.limits.has_shorter_hold:
        _expire_rows(m, row, expiry.ASSUMED_LABELS, m.limits.min_hold_milliseconds)
    _expire_rows(m, row, expiry.ALL_ENTRIES, m.limits.hold_milliseconds)


@inlined
def _is_label_unlikely(m: Matcher, row: int, entry: Any) -> bool:
    """Whether a row is far older than its model's labels have lately been, or than any label of the partition."""
    queue = m.queues[entry["queue"]]
    if entry["state"] == OVERDUE and queues.age_of(queue, entry) > 4 * queues.usual_delay(queue):
        return True
    if queue["on_expiry"] != UNLABELLED or entry["time"] == NO_TIME or m.max_delay[0] == NO_TIME:
        return False
    age = m.records[row]["watermark"] - entry["time"]
    return age > m.limits.min_hold_milliseconds and age // 4 > m.max_delay[0]


@subroutine
def _make_room(m: Matcher, row: int) -> None:
    """End the oldest row's wait if its label is unlikely to come. Otherwise hold a smaller sample from now on."""
    first, count, budget = index.oldest(m.held), m.held.totals[0]["count"], m.budget[0]
    entry = m.held.entries[first]
    if _is_label_unlikely(m, row, entry):
        if entry["label"] == UNLABELLED:
            _end_wait(m, first, DROPPED)
        else:
            _train(m, row, first)
        return
    budgets.shrink_sample(budget)
    for position in range(first, count):
        entry = m.held.entries[position]
        if index.waits(m.held, position) and not budgets.is_sampled(budget, entry):
            _end_wait(m, position, DROPPED)


@subroutine
def _hold(m: Matcher, row: int) -> int:
    """Hold the record's features if the budget allows. Returns their position, or NOWHERE."""
    record, totals, budget, most = m.records[row], m.held.totals[0], m.budget[0], m.limits.held_bytes
    queue, first, last = m.queues[record["queue"]], m.cells.starts[row], m.cells.starts[row + 1]
    size = ROW_BYTES + CELL_BYTES * (last - first)
    for cell in range(first, last):
        size += budgets.text_size(budget, m.text_sizes, m.cells.features[cell])
    held, full = size + queue["size"] <= most and budgets.is_sampled(budget, record), False
    while held and totals["size"] + size + (0 if queue["waiting"] else queue["size"]) > most:
        _make_room(m, row)
        held, full = budgets.is_sampled(budget, record), True
    if full or not held:
        _note(m, BUDGET_FULL, row, NOWHERE)
    if not held:
        budgets.note_refusal(budget, totals["waiting"], 4 * totals["size"] < 3 * most)
        return NOWHERE
    position = index.add(m.held, record, size)
    entry = m.held.entries[position]
    entry["queue"], entry["number"] = record["queue"], queue["joined"] & WRAP
    entry["cells"], entry["rank"] = last - first, record["rank"]
    queues.append(queue, m.held.entries, position)
    totals["size"] += 0 if queue["waiting"] else queue["size"]
    queue["joined"] += 1
    queue["waiting"] += 1
    queue["unlabelled"] += 1
    return position


@subroutine
def _report(m: Matcher, row: int, position: int, label: int, size: int, early: int) -> None:
    """Give a held row its label, or correct the one that it has."""
    entry = m.held.entries[position]
    queue = m.queues[entry["queue"]]
    if entry["label"] == UNLABELLED:
        queues.note_label(queue, entry, label)
        queue["unlabelled"] -= 1
        if entry["time"] != NO_TIME:
            m.max_delay[0] = max(m.max_delay[0], m.records[row]["watermark"] - entry["time"], 0)
        if queues.has_one_outcome(queue):
            _note(m, ONE_CLASS, row, position)
    else:
        _log(m, RETRACT, row, position, entry["label"], NOWHERE)
    size = min(size, 2**30 - entry["size"])
    entry["label"] = label
    entry["size"] += size
    m.held.totals[0]["size"] += size
    _log(m, REPORT, row, position, label, early)
    if entry["state"] == OVERDUE and queue["on_expiry"] == UNLABELLED:
        _train(m, row, position)


@inlined
def _report_own_label(m: Matcher, row: int, position: int) -> None:
    label = m.records[row]["label"]
    _report(m, row, position, label, budgets.text_size(m.budget[0], m.text_sizes, label), THIS_RECORD)


@subroutine
def _take_label(m: Matcher, row: int, position: int) -> None:
    """A record that is only a label. `position` is that of its id among the held rows."""
    record = m.records[row]
    if index.waits(m.held, position) and m.held.entries[position]["label"] != record["label"]:
        _report_own_label(m, row, position)
    elif position != NOWHERE:
        state = m.held.entries[position]["state"]
        notice = TOO_LATE if state == EXPIRED else NOT_HELD if state == DROPPED else SECOND_LABEL
        _note(m, WIPED if state == REMOVED else notice, row, position)
    elif not budgets.is_sampled(m.budget[0], record):
        _note(m, NOT_HELD, row, NOWHERE)
    elif index.waits(m.early, index.find(m.early, record["id"])):
        _note(m, SECOND_LABEL, row, NOWHERE)
    else:
        early = index.add(m.early, record, record["size"])
        m.early.entries[early]["label"] = record["label"]
        _log(m, LABEL_WAITS, row, NOWHERE, record["label"], early)


@subroutine
def _take_unlabelled_row(m: Matcher, row: int, position: int) -> None:
    record = m.records[row]
    if index.waits(m.held, position):
        if m.held.entries[position]["label"] == UNLABELLED:
            _note(m, REPEATED_ID, row, position)
            _end_wait(m, position, REPLACED)
        elif m.queues[record["queue"]]["on_expiry"] != UNLABELLED:  # a copy would expire with the wrong label
            _note(m, REPEATED_ID, row, position)
            _note(m, ARRIVE, row, NOWHERE)
            return
    position = _hold(m, row) if record["kind"] == ROW_WITH_ID and m.limits.hold_milliseconds else NOWHERE
    _note(m, ARRIVE, row, position)
    if position != NOWHERE and m.early.totals[0]["waiting"]:
        early = index.find(m.early, record["id"])
        if index.waits(m.early, early):
            index.end(m.early, early, LEARNT)
            _report(m, row, position, m.early.entries[early]["label"], NO_BYTES, early)


@subroutine
def _take_labelled_row(m: Matcher, row: int, position: int) -> None:
    record = m.records[row]
    queue, is_held = m.queues[record["queue"]], index.waits(m.held, position)
    if is_held and m.held.entries[position]["cells"] != (m.cells.starts[row + 1] - m.cells.starts[row]) % 2**16:
        _note(m, UNLIKE, row, position)
    if queue["on_expiry"] == UNLABELLED or not (is_held or queue["unlabelled"]):
        if is_held and m.held.entries[position]["label"] == UNLABELLED:
            _end_wait(m, position, LEARNT)
        _log(m, ARRIVE | REPORT | TRAIN, row, NOWHERE, record["label"], THIS_RECORD)
        return
    # Learning it now would put it ahead of the rows that get their label only on expiry.
    position = position if is_held else _hold(m, row)
    _note(m, ARRIVE, row, NOWHERE if is_held else position)
    if position != NOWHERE and m.held.entries[position]["label"] != record["label"]:
        _report_own_label(m, row, position)


@kernel
def match(m: Matcher) -> None:
    for row in range(len(m.records)):
        record = m.records[row]
        if record["kind"] == INVALID:
            m.waiting[row] = m.held.totals[0]["waiting"]
            continue
        _expire(m, row)
        position = index.find(m.held, record["id"]) if record["kind"] >= ROW_WITH_ID else NOWHERE
        if record["kind"] == LABEL:
            _take_label(m, row, position)
        elif record["label"] == UNLABELLED:
            _take_unlabelled_row(m, row, position)
        else:
            _take_labelled_row(m, row, position)
        _train_in_turn(m, row, m.queues[record["queue"]])
        m.waiting[row] = m.held.totals[0]["waiting"]
