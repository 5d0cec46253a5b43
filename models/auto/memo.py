"""`auto`'s memo: what it knew and said when a row arrived, so that it learns a late label on those terms.

    note (4 bytes) | labelled rows so far, plus one (4) | classes (2) | predictions | derived inputs

Predictions are log-odds against the first of a few entries: each base model's, and then each speed's of the stacker.
With up to five classes each has an entry. With more, the likeliest four do, and the fifth stands for all the others.
"""

import math

import numpy as np

from ..core.actions import NOTE_BYTES, read_number, write_number
from ..core.arrays import U8
from ..core.jit import inlined, subroutine
from ..core.simd import WIDTH, load, store
from .quantising import dequantised, quantised
from .softmax import softmax
from .stacker import SPEEDS, StackerScratch, logarithms_of

MAX_ENTRIES = 5
_POSITION, _CLASSES, _PREDICTIONS = NOTE_BYTES, NOTE_BYTES + 4, NOTE_BYTES + 6
_ENTRY_BYTES = WIDTH + SPEEDS
_LISTED = MAX_ENTRIES - 1


def memo_bytes(classes: int, inputs: int) -> int:
    return _derived_at.py_func(classes) + inputs  # type: ignore


@inlined
def _derived_at(classes: int) -> int:
    return _PREDICTIONS + _ENTRY_BYTES * max(min(classes, MAX_ENTRIES) - 1, 0) + 2 * _LISTED * (classes > MAX_ENTRIES)


@inlined
def _read_pair(memo: U8, first: int) -> int:
    return np.int64(memo[first]) + 256 * np.int64(memo[first + 1])  # type: ignore


@inlined
def _write_pair(memo: U8, first: int, number: int) -> None:
    memo[first], memo[first + 1] = number & 255, number >> 8


@inlined
def rows_since(memo: U8, n: int) -> int:
    """How many rows have been learnt since the memo's row arrived, or -1 if it holds no more than a note."""
    position = read_number(memo, _POSITION)
    return (n + 1 - position) % 2**32 if position else -1


@subroutine
def write(memo: U8, n: int, stacking: StackerScratch, derived: U8) -> None:
    classes, logarithms, by_speed = len(stacking.base_predictions), stacking.logarithms, stacking.by_speed
    write_number(memo, _POSITION, n + 1)
    _write_pair(memo, _CLASSES, classes)
    end = _derived_at(classes)
    for index in range(len(derived)):
        memo[end + index] = derived[index]
    entries = stacking.entries
    for entry in range(min(classes, MAX_ENTRIES)):
        entries[entry] = entry
    if classes > MAX_ENTRIES:
        _choose_entries(stacking)
        for entry in range(_LISTED):
            _write_pair(memo, end - 2 * (entry + 1), entries[entry])
    for entry in range(1, min(classes, MAX_ENTRIES)):
        first, own = _PREDICTIONS + _ENTRY_BYTES * (entry - 1), entries[entry]
        for lane in range(WIDTH):
            memo[first + lane] = quantised(logarithms[own, lane] - logarithms[entries[0], lane])
        for speed in range(SPEEDS):
            memo[first + WIDTH + speed] = quantised(math.log(by_speed[speed, own] / by_speed[speed, entries[0]]))


@inlined
def _choose_entries(stacking: StackerScratch) -> None:
    """List the likeliest classes. The next takes the sum of all that are not listed, which spoils the scratch."""
    entries, classes = stacking.entries, len(stacking.base_predictions)
    for entry in range(MAX_ENTRIES):
        best = 0
        for label in range(classes):
            best = label if stacking.probabilities[label] > stacking.probabilities[best] else best
        entries[entry], stacking.probabilities[best] = best, -1.0
    rest = entries[_LISTED]
    sums = load(stacking.base_predictions, rest * WIDTH)
    for label in range(classes):
        if stacking.probabilities[label] >= 0:
            sums += load(stacking.base_predictions, label * WIDTH)
            for speed in range(SPEEDS):
                stacking.by_speed[speed, rest] += stacking.by_speed[speed, label]
    store(stacking.logarithms, rest * WIDTH, logarithms_of(sums))


@subroutine
def read_predictions(memo: U8, label: int, out: StackerScratch) -> tuple[int, int]:
    """Fill `logarithms` and `published`. Returns the number of entries, or 0 if none is the label's, and its own."""
    classes = _read_pair(memo, _CLASSES)
    end, entries = _derived_at(classes), min(classes, MAX_ENTRIES)
    if label >= classes or classes > len(out.probabilities) or end > len(memo):
        return 0, 0
    for lane in range(WIDTH):
        out.logarithms[0, lane] = 0.0
    for entry in range(1, entries):
        for lane in range(WIDTH):
            out.logarithms[entry, lane] = dequantised(memo[_PREDICTIONS + _ENTRY_BYTES * (entry - 1) + lane])
    for speed in range(SPEEDS):
        out.published[speed, 0] = 0.0
        for entry in range(1, entries):
            out.published[speed, entry] = dequantised(memo[_PREDICTIONS + _ENTRY_BYTES * (entry - 1) + WIDTH + speed])
        softmax(out.published[speed], entries)
    own = label if classes <= MAX_ENTRIES else _LISTED
    for entry in range(_LISTED * (classes > MAX_ENTRIES)):
        own = entry if _read_pair(memo, end - 2 * (entry + 1)) == label else own
    return entries, own


@inlined
def first_derived(memo: U8) -> int:
    """Where its derived inputs begin. They may be fewer or more than a row has now."""
    return _derived_at(_read_pair(memo, _CLASSES))
