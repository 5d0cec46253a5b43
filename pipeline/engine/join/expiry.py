"""Finds the entries of an index whose timeout has passed. Each timeout has a scan of its own.

Entries expire in the order of their arrival, so one with a wrong date expires with its neighbours. A backfill cannot
take live entries along in that way: those that it finds waiting expire only by their own time.
"""

from typing import Any

import numpy as np

from ....models.core.actions import NO_TIME
from ....models.core.arrays import Records
from ....models.core.jit import inlined, subroutine
from ....models.core.snapshot import stored_record
from ..clock import MAX_TIME, TOLERANCE_FRACTION
from .index import IndexArrays, oldest, waits

SCAN = stored_record(
    "join_expiry_scan",
    start="i8",  # the position of the first entry that the scan has not passed
    deadline="i8",  # entries before this time are due
    live_from="i8",  # while the watermark is set back, the scan passes over the entries from this time on
)
ALL_ENTRIES, ASSUMED_LABELS = range(2)  # the second scan is for the rows with `label_on_expiry`, if theirs is shorter
_MAX_UNEXPIRED = 32  # entries, after which the search for expired ones stops


def create_scans() -> Records:
    return np.zeros(2, SCAN)


@inlined
def _is_backfilled(entry: Any, record: Any, timeout: int) -> bool:
    """Whether an entry is of the backfill, but has the live time because it came before the watermark went back."""
    is_set_back = record["watermark"] < record["resume_time"]
    has_live_time = abs(entry["time"] - record["resume_time"]) <= TOLERANCE_FRACTION * timeout
    return is_set_back and entry["is_late"] and has_live_time


@inlined
def is_live(scan: Any, entry: Any, record: Any, timeout: int) -> bool:
    """Whether an entry must outlast the backfill that is under way."""
    return entry["time"] >= scan["live_from"] and not _is_backfilled(entry, record, timeout)


@subroutine
def advance_scan(index: IndexArrays, scan: Any, record: Any, timeout: int) -> tuple[int, int]:
    """The start and end position of the entries that expire at `record`, unless they are `is_live`.

    The end lies where it agrees with most of the entries' own times.
    """
    watermark = record["watermark"]
    resume_time = record["resume_time"]
    deadline = watermark - timeout
    if scan["deadline"] == deadline:
        return 0, 0
    scan["deadline"] = deadline
    live_from = resume_time - timeout if watermark < resume_time else MAX_TIME + 1
    if scan["live_from"] != live_from:
        scan["live_from"] = live_from
        scan["start"] = 0

    start = end = max(scan["start"], oldest(index))
    balance = best_balance = unexpired_count = 0
    for position in range(start, index.totals[0]["count"]):
        entry = index.entries[position]
        time = entry["time"]
        if not waits(index, position) or is_live(scan, entry, record, timeout):
            end += end == position
        elif time == NO_TIME or _is_backfilled(entry, record, timeout):
            continue
        elif time < deadline:
            balance += 1
            if balance > best_balance:
                end = position + 1
                best_balance = balance
                unexpired_count = 0
        else:
            balance -= 1
            unexpired_count += time <= watermark
            if time <= resume_time <= watermark or unexpired_count == _MAX_UNEXPIRED:
                break
    scan["start"] = end
    return start, end
