"""Drift detectors over a stream of errors: ADWIN, DDM and EDDM behind one call."""

import math
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np

from ..core.arrays import I32, U8, Records, within
from ..core.jit import inlined, subroutine
from ..core.snapshot import stored, stored_record

DetectorName = Literal["adwin", "ddm", "eddm"]
DETECTORS = ("adwin", "ddm", "eddm")
_ADWIN, _DDM, _EDDM = range(3)
STABLE, WARNING, DRIFT = range(3)

ADWIN_DELTA = 0.002
ADWIN_INTERVAL = 32
ADWIN_BUCKETS = 5  # on each level; a bucket on level n sums 2**n rows
ADWIN_SHORTEST = 5  # rows on either side of a cut
_ADWIN_LEVELS = 24
WARM_UP = 30  # rows for DDM, errors for EDDM

STATE = stored_record(
    "detector",
    kind="i8",
    seen="i8",
    rows="f8",  # in the window
    errors="f8",
    lowest_rate="f8",  # DDM's best error rate, and its deviation then
    lowest_deviation="f8",
    last_error="f8",  # EDDM's distances between errors
    mean_distance="f8",
    distance_squares="f8",
    widest="f8",
)


@stored("Detector")
class Detector(NamedTuple):
    """The state of an ADWIN, DDM or EDDM detector."""

    state: Annotated[Records, STATE, "1"]
    buckets: Annotated[I32, "level age"]  # ADWIN's error sums, the oldest first
    filled: Annotated[U8, "level"]

    @classmethod
    def named(cls, name: DetectorName) -> Detector:
        levels = _ADWIN_LEVELS if name == "adwin" else 0
        state = np.zeros(1, STATE)
        state["kind"], state["lowest_rate"] = DETECTORS.index(name), np.inf
        return cls(state, np.zeros((levels, ADWIN_BUCKETS + 1), np.int32), np.zeros(levels, np.uint8))

    def is_valid(self) -> bool:
        is_adwin = self.state["kind"].item() not in (_DDM, _EDDM)
        return self.buckets.shape == (is_adwin * _ADWIN_LEVELS, ADWIN_BUCKETS + 1) and within(
            self.filled, 0, ADWIN_BUCKETS + 1
        )


@inlined
def observe(detector: Detector, error: bool) -> int:
    """Add one prediction's outcome, and return STABLE, WARNING or DRIFT. After a drift, go on with a new detector."""
    state = detector.state[0]
    state["seen"] += 1
    state["rows"] += 1
    state["errors"] += error
    if state["kind"] == _DDM:
        return _ddm(state)
    if state["kind"] == _EDDM:
        return _eddm(state) if error else STABLE
    _add_bucket(detector, error)
    return _cut_window(detector) if state["seen"] % ADWIN_INTERVAL == 0 else STABLE


@inlined
def _ddm(state: Any) -> int:
    if state["rows"] <= WARM_UP:
        return STABLE
    rate = state["errors"] / state["rows"]
    deviation = math.sqrt(rate * (1.0 - rate) / state["rows"])
    if rate + deviation <= state["lowest_rate"] + state["lowest_deviation"]:
        state["lowest_rate"], state["lowest_deviation"] = rate, deviation
    if rate + deviation > state["lowest_rate"] + 3.0 * state["lowest_deviation"]:
        return DRIFT
    return WARNING if rate + deviation > state["lowest_rate"] + 2.0 * state["lowest_deviation"] else STABLE


@inlined
def _eddm(state: Any) -> int:
    distance, state["last_error"] = state["rows"] - state["last_error"], state["rows"]
    deviation = distance - state["mean_distance"]
    state["mean_distance"] += deviation / state["errors"]
    state["distance_squares"] += deviation * (distance - state["mean_distance"])
    if state["errors"] <= WARM_UP:
        return STABLE
    width = state["mean_distance"] + 2.0 * math.sqrt(state["distance_squares"] / (state["errors"] - 1.0))
    state["widest"] = max(state["widest"], width)
    if width < 0.90 * state["widest"]:
        return DRIFT
    return WARNING if width < 0.95 * state["widest"] else STABLE


@inlined
def _add_bucket(detector: Detector, error: bool) -> None:
    errors = np.int32(error)
    for level in range(_ADWIN_LEVELS):
        buckets = detector.buckets[level]
        buckets[detector.filled[level]] = errors
        detector.filled[level] += 1
        if detector.filled[level] <= ADWIN_BUCKETS:
            return
        errors = np.int32(buckets[0] + buckets[1])
        for age in range(ADWIN_BUCKETS - 1):
            buckets[age] = buckets[age + 2]
        detector.filled[level] = ADWIN_BUCKETS - 1
    detector.state[0]["rows"] -= 2**_ADWIN_LEVELS  # the window is as long as it gets
    detector.state[0]["errors"] -= errors


@subroutine
def _cut_window(detector: Detector) -> int:
    """Drop the oldest buckets while the errors have fallen; a rise is a drift."""
    while True:
        change = _change_at_a_cut(detector)
        if change >= 0.0:
            return DRIFT if change > 0.0 else STABLE
        level = _ADWIN_LEVELS - 1
        while detector.filled[level] == 0:
            level -= 1
        detector.state[0]["rows"] -= 1 << level
        detector.state[0]["errors"] -= detector.buckets[level, 0]
        detector.filled[level] -= 1
        for age in range(detector.filled[level]):
            detector.buckets[level, age] = detector.buckets[level, age + 1]


@inlined
def _change_at_a_cut(detector: Detector) -> float:
    """The newer part's error rate less the older part's, at the oldest cut where that is significant."""
    rows, errors = detector.state[0]["rows"], detector.state[0]["errors"]
    variance = errors / rows * (1.0 - errors / rows)
    log_term = math.log(2.0 * math.log(rows) / ADWIN_DELTA)
    old_rows, old_errors = 0.0, 0.0
    for level in range(_ADWIN_LEVELS - 1, -1, -1):
        for age in range(detector.filled[level]):
            old_rows += 1 << level
            old_errors += detector.buckets[level, age]
            new_rows = rows - old_rows
            if min(old_rows, new_rows) >= ADWIN_SHORTEST:
                harmonic = 1.0 / (old_rows - ADWIN_SHORTEST + 1) + 1.0 / (new_rows - ADWIN_SHORTEST + 1)
                change = (errors - old_errors) / new_rows - old_errors / old_rows
                if abs(change) > math.sqrt(2.0 * harmonic * variance * log_term) + 2.0 / 3.0 * log_term * harmonic:
                    return change
    return 0.0
