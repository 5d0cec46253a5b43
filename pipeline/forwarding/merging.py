"""Merging partitions by timestamp. Each keeps its own order, and a wrong date does not move the records near it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from ..engine import Key
from ..kafka.clients import Header
from .keys import KeysById, UnmatchedLabel

_NEIGHBOURS = 2  # on each side of a record, whose median with its own is the time by which it is merged


class Merged(NamedTuple):
    """Records as columns."""

    keys: list[Key]
    values: list[bytes | None]
    timestamps: list[int]
    headers: list[list[Header] | None]

    @classmethod
    def empty(cls) -> Self:
        return cls([], [], [], [])


@dataclass(eq=False)
class SourceBuffer:
    """The records of one source partition that have been read but not yet sent."""

    position: int  # the offset after all that has been read
    offsets: list[int] = field(default_factory=list)
    records: Merged = field(default_factory=Merged.empty)  # a key may still be an `UnmatchedLabel`
    read_up_to: float = -math.inf  # a timestamp
    bytes_per_record: float = 0.0
    at_end: bool = False
    paused: bool = False

    @property
    def next_offset(self) -> int:
        """The offset of the first record that has not been sent."""
        return self.offsets[0] if self.offsets else self.position

    @property
    def nbytes(self) -> float:
        return self.bytes_per_record * len(self.offsets)

    def extend(self, offsets: list[int], records: Merged, nbytes: int) -> None:
        self.bytes_per_record = (self.nbytes + nbytes) / (len(self.offsets) + len(offsets))
        self.offsets += offsets
        for column, more in zip(self.records, records, strict=True):
            column += more  # type: ignore
        latest = self.records.timestamps[-2 * _NEIGHBOURS - 1 :]
        self.read_up_to = sorted(latest)[len(latest) // 2]


def take_due(buffers: Iterable[SourceBuffer], known: KeysById, wait_seconds: float, now: float) -> Merged:
    """Take the records that nothing earlier can still come before. A partition at its end holds back no other."""
    buffers = list(buffers)
    limit = min((buffer.read_up_to for buffer in buffers if not buffer.at_end), default=math.inf)
    horizon = _horizon(buffers)
    merged, times = Merged.empty(), []
    for buffer in buffers:
        if buffer.offsets:
            rising = _merge_times(buffer.records.timestamps)
            count = len(rising) if limit == math.inf else int(np.searchsorted(rising, limit, "right"))
            if buffer.read_up_to <= limit:  # the one furthest behind always moves, whatever its dates
                count = max(count, len(rising) - _NEIGHBOURS)
            count = _key_labels(buffer, count, known, horizon - 1000 * wait_seconds, now - wait_seconds)
            times.append(rising[:count])
            for taken, column in zip(merged, buffer.records, strict=True):
                taken += column[:count]  # type: ignore
                del column[:count]
            del buffer.offsets[:count]
    if len(times) < 2:
        return merged
    order = np.argsort(np.concatenate(times), kind="stable").tolist()
    return Merged(*(list(map(column.__getitem__, order)) for column in merged))  # type: ignore


def _merge_times(timestamps: list[int]) -> np.ndarray:
    """Times that never fall. Timestamps that are in order stay as they are."""
    times = np.array(timestamps, np.int64)
    if (times[1:] < times[:-1]).any():
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(times, _NEIGHBOURS, "edge"), 2 * _NEIGHBOURS + 1)
        medians = np.sort(windows)[:, _NEIGHBOURS]
        medians[0] = medians[:2].min()  # the first has no earlier neighbours to outvote it
        times = np.maximum.accumulate(medians)
    return times


def _horizon(buffers: list[SourceBuffer]) -> float:
    """The time up to which the partitions have been read, as far as waiting can change that."""
    if reading := [buffer.read_up_to for buffer in buffers if not (buffer.at_end or buffer.paused)]:
        return min(reading)
    return math.inf if any(buffer.paused for buffer in buffers) else max(buffer.read_up_to for buffer in buffers)


def _key_labels(buffer: SourceBuffer, count: int, known: KeysById, overdue_time: float, overdue_clock: float) -> int:
    """Give labels their features' keys. Returns how many records can go: a label may wait, and those behind it."""
    keys: list[Any] = buffer.records.keys
    for row in [row for row, key in enumerate(keys[:count]) if type(key) is UnmatchedLabel]:
        label = keys[row]
        key = known.get(label.id)
        if key is None and buffer.records.timestamps[row] > overdue_time and label.read_at > overdue_clock:
            return row
        keys[row] = key
    return count
