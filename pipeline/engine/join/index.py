"""An index of what waits: entries in the order of their arrival, which can be found by id and expire by time.

The join has one for held rows and one for early labels. Whoever keeps their content keeps it by the same positions.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ....models.core.actions import NO_TIME
from ....models.core.arrays import Array
from ....models.core.jit import inlined, kernel, subroutine


def constants(values: Iterable[int]) -> list[Any]:
    """Numba compiles a function again for each Python integer that it is called with, but not for these."""
    return [*map(np.int64, values)]


REMEMBERED = 100_000  # ended waits, so that a reject can say what became of its id
NOWHERE: Any = np.int64(-1)  # in place of a position
WRAP = 2**32 - 1  # counters in an entry have 32 bits

# An entry's state. An OVERDUE row still waits, but later rows of its model no longer wait for it.
WAITING, OVERDUE, LEARNT, EXPIRED, DROPPED, REPLACED, REMOVED = constants(range(7))
ENTRY = np.dtype(
    [
        ("id", "i8"),  # a hash of the model's key and the id
        ("time", "i8"),  # when the wait began
        ("label", "i8"),  # the token of the label that has been reported, if any
        ("size", "i4"),  # the bytes that it takes of the budget
        ("queue", "i4"),  # its model's
        ("next", "i4"),  # the position of the next row in that queue
        ("number", "u4"),  # how many rows had joined that queue before it
        ("ended", "u4"),  # how many waits had ended, with its own
        ("cells", "u2"),
        ("rank", "u2"),  # a hash of the id alone. A sample holds the rows of the lowest ranks
        ("state", "u1"),
        ("is_late", "?"),  # its timestamp was before the watermark, which is its `time` instead
    ]
)
_TOTALS = np.dtype([(name, "i8") for name in ("count", "oldest", "waiting", "size", "ended")])


class IndexArrays(NamedTuple):
    entries: Array
    slots: Array  # an open-addressing hash table of each id's latest position, plus one
    totals: Array
    scans: Array


@inlined
def _slot_of(index: IndexArrays, identifier: int) -> int:
    mask = len(index.slots) - 1
    slot = identifier & mask
    while index.slots[slot] and index.entries[index.slots[slot] - 1]["id"] != identifier:
        slot = (slot + 1) & mask
    return slot


@inlined
def waits(index: IndexArrays, position: int) -> bool:
    return position != NOWHERE and index.entries[position]["state"] <= OVERDUE


@subroutine
def find(index: IndexArrays, identifier: int) -> int:
    """The id's position if it waits or is still remembered, or else NOWHERE."""
    position = index.slots[_slot_of(index, identifier)] - 1
    if position == NOWHERE or waits(index, position):
        return position
    return position if (index.totals[0]["ended"] - index.entries[position]["ended"]) & WRAP < REMEMBERED else NOWHERE


@subroutine
def add(index: IndexArrays, record: Any, size: int) -> int:
    """Start the wait of `record`, and return its position."""
    totals = index.totals[0]
    position = totals["count"]
    entry = index.entries[position]
    entry["id"] = record["id"]
    entry["time"] = max(record["time"], record["watermark"])
    entry["is_late"] = NO_TIME < record["time"] < record["watermark"]
    entry["size"] = size
    entry["state"] = WAITING
    index.slots[_slot_of(index, record["id"])] = position + 1
    totals["count"] += 1
    totals["waiting"] += 1
    totals["size"] += size
    return position


@inlined
def end(index: IndexArrays, position: int, state: int) -> None:
    totals, entry = index.totals[0], index.entries[position]
    totals["ended"] += 1
    totals["waiting"] -= 1
    totals["size"] -= entry["size"]
    entry["state"], entry["ended"] = state, totals["ended"] & WRAP


@subroutine
def oldest(index: IndexArrays) -> int:
    """The position of the entry that has waited longest, or the count of entries if none waits."""
    totals = index.totals[0]
    while totals["oldest"] < totals["count"] and not waits(index, totals["oldest"]):
        totals["oldest"] += 1
    return totals["oldest"]


@kernel
def _fill_slots(index: IndexArrays) -> None:
    for position in range(index.totals[0]["count"]):
        index.slots[_slot_of(index, index.entries[position]["id"])] = position + 1


class WaitIndex:
    """The arrays of an index, and the room for them."""

    def __init__(self, scans: Array, entries: Array | None = None, ended: int = 0) -> None:
        self.scans = scans  # see expiry.py
        entries = np.zeros(0, ENTRY) if entries is None else entries
        waiting = entries["state"] <= OVERDUE
        totals = 0, 0, waiting.sum(), entries["size"].sum(where=waiting), ended
        self._rebuild(entries, 0, np.array([totals], _TOTALS))

    def __len__(self) -> int:
        return int(self.totals["count"])

    @property
    def totals(self) -> Any:
        return self.arrays.totals[0]

    @property
    def waiting(self) -> int:
        return int(self.totals["waiting"])

    @property
    def entries(self) -> Array:
        return self.arrays.entries[: len(self)]

    def is_waiting(self, first: int = 0) -> Array:
        return self.entries["state"][first:] <= OVERDUE

    def is_needed(self) -> Array:
        """Marks the entries that wait or are remembered."""
        return self.is_waiting() | ((self.totals["ended"] - self.entries["ended"]) & WRAP < REMEMBERED)

    def reserve(self, more: int) -> None:
        if len(self) + more > len(self.arrays.entries):
            self._rebuild(self.entries, more, self.arrays.totals)

    def remove(self, positions: Array) -> None:
        """End the waits of these entries."""
        self.entries["state"][positions] = REMOVED
        self.entries["ended"][positions] = (self.totals["ended"] + 1 + np.arange(len(positions))) & WRAP
        self.totals["ended"] += len(positions)
        self.totals["waiting"] -= len(positions)
        self.totals["size"] -= self.entries["size"][positions].sum()

    def keep(self, kept: Array) -> None:
        """Drop the entries that are not marked. The positions of the others change."""
        if not kept.all():
            self.scans["start"] = [np.count_nonzero(kept[:start]) for start in self.scans["start"]]
            self._rebuild(self.entries[kept], 0, self.arrays.totals)

    def _rebuild(self, entries: Array, more: int, totals: Array) -> None:
        count = len(entries)
        room = count + count // 3 + more
        totals["count"], totals["oldest"] = count, 0
        slots = np.zeros(1 << (room + room // 4).bit_length(), np.int32)
        self.arrays = IndexArrays(np.zeros(room, ENTRY), slots, totals, self.scans)
        self.arrays.entries[:count] = entries
        _fill_slots(self.arrays)
