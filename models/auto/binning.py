"""Binning for the histogram trees. Their inputs are a row's numbers, category codes, derived inputs and projections."""

from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import F64, I64, U8, U16, Array, Bools, within
from ..core.jit import fill, inlined, kernel
from ..core.rows import Rows
from ..core.simd import WIDTH, count, load, padded
from ..core.snapshot import stored
from .projection import Projection, project

_SAMPLE_ROWS, _BLOCK_ROWS = 1024, 64
_SPREAD_OUT = np.arange(_SAMPLE_ROWS) * 0.6180339887498949 % 1.0


@stored("Cuts")
class Cuts(NamedTuple):
    """The edges of each input's bins. A value's bin is the number of cuts that lie below it."""

    values: Annotated[F64, "cut"]  # each input's, rising, and padded with infinity to whole vectors
    starts: Annotated[I64, "start"]  # input i has values[starts[i] : starts[i + 1]]
    imputed: Annotated[F64, "input"]  # for a missing number. NaN, which falls in bin 0, if the trees saw any

    def is_valid(self) -> bool:
        in_order = within(np.diff(self.starts), 0, len(self.values) + 1) and within(
            self.starts, 0, len(self.values) + 1
        )
        return len(self.starts) == len(self.imputed) + 1 and in_order and not (self.starts % WIDTH).any()


class Binned(NamedTuple):
    """The bin of every input of the training rows."""

    by_row: U8  # [row, input]
    by_input: U8  # [input, row], padded to whole vectors
    sizes: I64  # each input's number of bins
    ordered: Bools  # false for a category


@inlined
def read_inputs(
    rows: Rows, derived: U8, row: int, counts: tuple[int, int, int], projection: Projection, inputs: Array
) -> None:
    """Fill `inputs` from a row. `counts` are the trees' numeric, categorical and derived ones; the row's may differ."""
    numeric, categorical, known = counts[0], counts[1], min(counts[2], derived.shape[1])
    for column in range(numeric):
        inputs[column] = rows.numbers[row, column]
    for column in range(categorical):
        inputs[np.uint64(numeric + column)] = rows.codes[row, column]
    for column in range(known):
        inputs[np.uint64(numeric + categorical + column)] = derived[row, column]
    for column in range(known, counts[2]):
        inputs[np.uint64(numeric + categorical + column)] = 0
    project(projection, rows.numbers, row, inputs, numeric + categorical + counts[2])


@inlined
def bin_of(cuts: Cuts, index: int, value: float) -> int:
    value = cuts.imputed[index] if np.isnan(value) else value
    below, place = 0, cuts.starts[index]
    while place < cuts.starts[index + 1]:
        below += count(load(cuts.values, place) < value)
        place += WIDTH
    return below


def bin_rows(rows: Rows, derived: U8, projection: Projection, bins: int, by_class: bool) -> tuple[Cuts, Binned]:
    """Cut each input into bins of about equal size. A frequent value, such as a common category, gets its own.

    With `by_class` each class counts the same, so that the bins are fine where a rare one lies.
    """
    size, (numeric, categorical) = len(rows.labels), rows.columns
    assert size, "only a damaged model has no rows to fit on"
    width = numeric + categorical + derived.shape[1] + len(projection.directions)
    # Not every nth row, which on a periodic stream would be all alike.
    chosen = np.arange(size) if size <= _SAMPLE_ROWS else (_SPREAD_OUT * size).astype(np.int64)
    if by_class:
        shares = np.cumsum(1 / np.bincount(rows.labels)[rows.labels])
        chosen = np.searchsorted(shares, _SPREAD_OUT[:size] * shares[-1])
    inputs, sample = np.empty(width - derived.shape[1]), np.empty((width - derived.shape[1], len(chosen)))
    _sample(rows, derived, chosen, projection, inputs, sample)
    sample.sort()
    cuts = Cuts(np.full(width * padded(bins), np.inf), np.zeros(width + 1, np.int64), np.zeros(width))
    by_row, by_input = np.empty((size, width), np.uint8), np.zeros((width, padded(size)), np.uint8)
    binned = Binned(by_row, by_input, np.empty(width, np.int64), np.ones(width, bool))
    binned.ordered[numeric : numeric + categorical] = False
    scratch = np.zeros((derived.shape[1], 256), np.uint16), np.empty(len(chosen))
    _cut_all(sample, derived, chosen, numeric + categorical, bins, cuts, binned, scratch)
    _bin(rows, derived, projection, inputs, cuts, binned, scratch[0])
    return cuts, binned


@inlined
def _read_plain_inputs(rows: Rows, derived: U8, row: int, projection: Projection, inputs: Array) -> None:
    read_inputs(rows, derived, row, (rows.numbers.shape[1], rows.codes.shape[1], 0), projection, inputs)


@kernel
def _sample(rows: Rows, derived: U8, chosen: I64, projection: Projection, inputs: Array, sample: Array) -> None:
    for taken, row in enumerate(chosen):
        _read_plain_inputs(rows, derived, row, projection, inputs)
        for index in range(len(inputs)):
            sample[index, taken] = inputs[index]


@kernel
def _cut_all(
    sample: Array, derived: U8, chosen: I64, features: int, bins: int, cuts: Cuts, out: Binned, scratch: tuple[U16, F64]
) -> None:
    """`sample` is sorted, and lacks the derived inputs. Those are bytes, so they are sorted by counting."""
    counts, in_order = scratch
    for row in chosen:
        for column in range(derived.shape[1]):
            counts[column, derived[row, column]] += 1
    for index in range(len(out.sizes)):
        column, place, values = index - features, 0, in_order
        if 0 <= column < derived.shape[1]:
            for byte in range(256):
                fill(in_order[place : place + counts[column, byte]], byte)
                place += counts[column, byte]
        else:
            values = sample[index if column < 0 else index - derived.shape[1]]
        made = _cut(values, out.ordered[index], bins, cuts, index) if values[0] != values[-1] else 0
        out.sizes[index] = made + 1
        cuts.starts[index + 1] = cuts.starts[index] + (made + WIDTH - 1) // WIDTH * WIDTH


@kernel
def _bin(rows: Rows, derived: U8, projection: Projection, inputs: Array, cuts: Cuts, out: Binned, table: U16) -> None:
    """`table` is room for the bin of each byte of each derived input."""
    size, features = len(rows.labels), rows.numbers.shape[1] + rows.codes.shape[1]
    for row in range(size):
        _read_plain_inputs(rows, derived, row, projection, inputs)
        for place in range(len(inputs)):
            index = place if place < features else place + derived.shape[1]
            out.by_row[row, index] = out.by_input[index, row] = bin_of(cuts, index, inputs[place])
    for first in range(0, size, _BLOCK_ROWS):
        for column in range(np.uint64(derived.shape[1])):
            index = np.uint64(features) + column
            if out.sizes[index] > 1:  # or else no tree reads it
                for byte in range(256 if first == 0 else 0):
                    table[column, byte] = bin_of(cuts, int(index), float(byte))
                for row in range(np.uint64(first), np.uint64(min(first + _BLOCK_ROWS, size))):
                    out.by_row[row, index] = out.by_input[index, row] = table[column, derived[row, column]]


@inlined
def _cut(values: Array, ordered: bool, bins: int, cuts: Cuts, index: int) -> int:
    """Place one input's cuts among its sorted values, and return how many there are."""
    first, made, last_cut, present = cuts.starts[index], 0, 0, len(values)
    while present and np.isnan(values[present - 1]):
        present -= 1
    cuts.imputed[index] = values[present // 2] if present == len(values) else np.nan
    if 0 < present < len(values):
        cuts.values[first], made = -np.inf, 1
    step = (present + bins - 3) // (bins - 2)
    for place in range(1, present):
        low, high = values[place - 1], values[place]
        if low < high and (place - last_cut >= step or values[min(place + step, present) - 1] == high):
            if made == bins - 2:
                break
            middle = 0.5 * low + 0.5 * high
            cuts.values[first + made] = middle if ordered and middle < high else low
            made, last_cut = made + 1, place
    if made and not ordered:  # so that a new category is not taken for the last one
        cuts.values[first + made], made = values[present - 1], made + 1
    return made
