"""A partition's event-time clock, which the join, the profiles and key expiry share.

The watermark is the median of the latest timestamps. It advances at most twice as fast as the partition's mean
interval between records implies. A jump, forwards or backwards, must last for as many records as the
partition had in its longest timeout. Until then the watermark stands still, which delays expiries and loses nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

import numpy as np

from ...models.core.actions import NO_TIME
from ...models.core.arrays import I64, Array, Bools, Records
from ...models.core.jit import inlined, kernel, subroutine
from ...models.core.snapshot import stored, stored_record

MAX_TIME = 2**62  # so that sums of times cannot overflow
TOLERANCE_FRACTION = 0.05  # of a timeout: the span of the median's window, and the disorder that counts as none
_MIN_WINDOW, _MAX_WINDOW = 11, 1001  # records
_MIN_SUPPORT = 6  # records that must have reached a time before the watermark does
# Timestamps that are out of order widen the window, since a minority can fill half of a small one by chance.
_WIDENING_PER_INVERSION, _MAX_WIDENING, _RECORDS_PER_NARROWING = 12, 144, 16
_MAX_SPEED = 2.0  # mean intervals for each record
# A fall in traffic by up to this factor need last for only a fraction of a timeout's records.
_MAX_SLOWDOWN, _SLOWDOWN_FRACTION, _MIN_SLOWDOWN_RECORDS = 32.0, 0.125, 1000
_MAX_ROW_STEP = 256.0  # mean intervals by which each row can move the time that profiles get
_STATE = stored_record(
    "event_clock",
    watermark="i8",
    resume_time="i8",  # see `ClockReadings`
    timestamp_count="i8",
    next_update="i8",  # in terms of `timestamp_count`
    last_update="i8",
    last_timestamp="i8",
    last_median="i8",
    first_median="i8",  # of those that are pending
    widening="i8",
    pending_count="i8",  # records since the median was last accepted
    late_count="i8",  # records far before the watermark, less the others since the first of them
    span="f8",  # the recent accepted milliseconds, up to the longest timeout
    span_count="f8",  # the records in `span`
    row_time="i8",
    outlier_count="i8",  # consecutive rows far from `row_time`
)


class ClockReadings(NamedTuple):
    """The clock after each record of a batch, in milliseconds."""

    watermarks: I64
    # While the watermark is set back by a backfill, its value before that. Afterwards, the value at which it resumed.
    resume_times: I64
    row_times: I64  # for profiles: the record's timestamp, or NO_TIME if that is an outlier


def event_times(timestamps: Any) -> Array:
    """Kafka timestamps as an array of milliseconds, with NO_TIME for those that are not positive."""
    times = np.minimum(np.asarray(timestamps, np.int64), MAX_TIME)
    times[times <= 0] = NO_TIME
    return times


@subroutine
def _select(values: Array, count: int, rank: int) -> int:
    """Quickselect: the value of this rank among the first `count`, which it reorders."""
    low, high = np.int64(0), count - 1
    while low < high:
        pivot, left, right = values[rank], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while values[right] > pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        low, high = left if right < rank else low, right if rank < left else high
    return values[rank]


@inlined
def _get_mean_interval(state: Any) -> float:
    return state["span"] / max(state["span_count"], 1.0)


@subroutine
def _compute_median(state: Any, window: Array, scratch: Array, size: int) -> int:
    """The time that half of the last `size` records have reached, and at least `_MIN_SUPPORT` of them."""
    position = state["timestamp_count"] % _MAX_WINDOW
    for index in range(size):
        position = (position if position else _MAX_WINDOW) - 1
        scratch[index] = window[position]
    margin = int(math.sqrt(size)) if state["widening"] else 0  # two standard errors
    rank = min((size - 1) // 2 - margin, size - _MIN_SUPPORT)
    return _select(scratch, size, max(rank, 0))


@inlined
def _is_plausible(state: Any, advance: int) -> bool:
    """Whether the pending records fill `advance` at about the usual rate, or show a lasting fall in traffic."""
    usual_span = _get_mean_interval(state) * state["pending_count"]
    if advance <= _MAX_SPEED * usual_span:
        return True
    has_lasted = state["pending_count"] >= max(_SLOWDOWN_FRACTION * state["span_count"], _MIN_SLOWDOWN_RECORDS)
    pause = state["first_median"] - state["watermark"]
    return has_lasted and pause <= _MAX_SPEED * usual_span and advance <= _MAX_SLOWDOWN * usual_span


@subroutine
def _accept_advance(state: Any, median: int, max_timeout: float) -> None:
    if state["watermark"] < state["resume_time"] <= median:
        state["resume_time"] = median
    pause = state["first_median"] - state["watermark"]  # a long one says nothing about the rate of records
    state["span"] += max(min(pause, max_timeout) + median - state["first_median"], 0.0)
    state["span_count"] += state["pending_count"]
    if state["span"] > max_timeout:
        state["span_count"] *= max_timeout / state["span"]
        state["span"] = max_timeout
    state["watermark"] = median
    state["pending_count"] = 0


@subroutine
def _update_watermark(state: Any, window: Array, scratch: Array, tolerance: float, max_timeout: float) -> None:
    tolerance_count = state["span_count"] * min(tolerance / max(state["span"], 1.0), TOLERANCE_FRACTION)
    size = max(int(tolerance_count), _MIN_WINDOW + state["widening"])
    size = min(size, _MAX_WINDOW, state["timestamp_count"])
    median = _compute_median(state, window, scratch, size)
    if state["watermark"] == NO_TIME:
        state["watermark"] = median

    advance = median - state["watermark"]
    pending_advance = state["last_median"] - state["watermark"]
    if advance - pending_advance > max(pending_advance, tolerance):  # a further jump must persist by itself
        state["pending_count"] = 0
    if not state["pending_count"]:
        state["first_median"] = median
    state["pending_count"] += state["timestamp_count"] - state["last_update"]
    state["last_median"] = median
    state["last_update"] = state["timestamp_count"]
    state["next_update"] = state["timestamp_count"] + max(size // 8, 1)

    if advance > 0:
        if _is_plausible(state, advance) or state["pending_count"] + size >= state["span_count"]:
            _accept_advance(state, median, max_timeout)
        return
    if advance >= -tolerance:
        state["span_count"] += state["pending_count"]
    elif state["late_count"] >= max(state["span_count"], size // 2 + 1, _MIN_SUPPORT):
        state["resume_time"] = max(state["resume_time"], state["watermark"])
        state["watermark"] = median
        state["late_count"] = 0
    state["pending_count"] = 0


@inlined
def _add_timestamp(state: Any, window: Array, time: int, tolerance: float) -> None:
    window[state["timestamp_count"] % _MAX_WINDOW] = time
    state["timestamp_count"] += 1
    if time < state["last_timestamp"] - tolerance:
        state["widening"] = min(state["widening"] + _WIDENING_PER_INVERSION, _MAX_WIDENING)
    elif state["widening"] and state["timestamp_count"] % _RECORDS_PER_NARROWING == 0:
        state["widening"] -= 1
    state["last_timestamp"] = time
    is_late = time < state["watermark"] - tolerance
    state["late_count"] = max(state["late_count"] + (1 if is_late else -1), 0)


@inlined
def _filter_row_time(state: Any, time: int) -> int:
    """Profiles need each row's own time and can follow it both ways, so here a jump need not persist for long."""
    step = _MAX_ROW_STEP * _get_mean_interval(state)
    distance = abs(time - state["row_time"])
    if distance <= step:
        state["row_time"] = max(state["row_time"], time)
    elif not step or state["outlier_count"] >= min(distance / step, state["span_count"], _MAX_WINDOW):
        state["row_time"] = time
    else:
        state["outlier_count"] += 1
        return NO_TIME
    state["outlier_count"] = 0
    return state["row_time"]


@kernel
def _advance(
    states: Array,
    window: Array,
    scratch: Array,
    tolerance: float,
    max_timeout: float,
    times: Array,
    is_row: Array,
    readings: ClockReadings,
) -> None:
    state = states[0]
    for record in range(len(times)):
        time = times[record]
        readings.row_times[record] = NO_TIME
        if time != NO_TIME:
            _add_timestamp(state, window, time, tolerance)
            if state["timestamp_count"] >= state["next_update"]:
                _update_watermark(state, window, scratch, tolerance, max_timeout)
            if is_row[record]:
                readings.row_times[record] = _filter_row_time(state, time)
        readings.watermarks[record] = state["watermark"]
        readings.resume_times[record] = state["resume_time"]


def _create_state() -> Records:
    state = np.zeros(1, _STATE)
    state["watermark"] = NO_TIME
    state["resume_time"] = NO_TIME
    return state


@stored("EventClock")
@dataclass(eq=False)
class EventClock:
    """The time that most of a partition's records have reached. It does not depend on how they are batched."""

    state: Annotated[Records, _STATE, "1"] = field(default_factory=_create_state)
    # A ring buffer of the latest timestamps.
    window: Annotated[I64, f"{_MAX_WINDOW}"] = field(default_factory=lambda: np.zeros(_MAX_WINDOW, np.int64))

    @property
    def watermark(self) -> int:
        """In milliseconds, or NO_TIME before the first timestamp."""
        return int(self.state["watermark"][0])

    def advance(self, times: I64, is_row: Bools, timeouts: Sequence[int]) -> ClockReadings:
        """Take the records' `times`, as `event_times` gives them. `is_row` marks the records that have features.

        `timeouts` are the milliseconds after which rows or keys expire. They set the scale of the rules.
        """
        readings = ClockReadings(*np.empty((3, len(times)), np.int64))
        scratch = np.empty_like(self.window)
        tolerance = TOLERANCE_FRACTION * min(timeouts)
        _advance(self.state, self.window, scratch, tolerance, float(max(timeouts)), times, is_row, readings)
        return readings

    def is_valid(self) -> bool:
        state = self.state[0]
        has_counts = min(state["timestamp_count"], state["span"], state["span_count"]) >= 0
        return bool(has_counts and math.isfinite(state["span_count"]) and 0 <= state["widening"] <= _MAX_WIDENING)
