"""Softmax regression on hashed categories, words, word pairs and binned numbers, by AdaGrad at three rates.

There is no vocabulary. A term's hash picks a place in one table, where its classes lie side by side, each with a
weight for every rate and the sum of its squared gradients. Terms may overlap, and a hashed sign makes that noise.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import F32, F64, I64, U32, Array, is_power_of_two, within
from ..core.batch import CATEGORICAL, WORD, Cells
from ..core.jit import fill, inlined, kernel, subroutine
from ..core.simd import WIDTH, broadcast, load, padded, store
from ..core.snapshot import stored
from .hashing import combined
from .softmax import ZERO, softmax

LEARNING_RATES = 0.03, 0.12, 0.48
RATES = len(LEARNING_RATES)
_STRIDE = RATES + 1
_SQUARES = RATES  # the index of the sum of squared gradients
_FIRST_SQUARES = 0.02
_TEXT_NORM, _PAIR_VALUE = 4.0, 0.5  # the greatest length of one text's vector of terms, and a pair's value to a word's
_FEW_CLASSES, _NEGLIGIBLE = 4, 0.01  # with more classes, a class with so small an error is left as it is
_FIRST_PLACES, _MAX_PLACES, _FEW_WEIGHTS = 128, 2**22, 512
_CLASS_BITS = 10


@stored("SparseLinear")
class SparseLinear(NamedTuple):
    """The table of weights. It starts empty, and doubles up to a budget."""

    table: Annotated[F32, "place 4"]  # a power of two of places, and then room for the last one's classes
    owners: Annotated[
        U32, "place"
    ]  # one more than the hash and class of its first user, which it follows in a doubling
    class_rows: Annotated[F64, "class"]  # how many it has learnt. Their shares are its intercept
    written: Annotated[I64, "1"]  # how many places have been used

    @classmethod
    def blank(cls) -> SparseLinear:
        return cls(np.zeros((0, _STRIDE), np.float32), np.zeros(0, np.uint32), np.zeros(0), np.zeros(1, np.int64))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def with_room(self, classes: int, most: int) -> SparseLinear:
        """The same with so many classes, and with a larger table if it `is_crowded`."""
        places = max(len(self.owners) - _tail.py_func(len(self.class_rows)), _FIRST_PLACES)  # type: ignore
        while places < min(_wanted_places.py_func(self.written.item()), most):  # type: ignore
            places *= 2
        wide = self._replace(class_rows=np.append(self.class_rows, np.zeros(classes - len(self.class_rows))))
        if (size := places + _tail.py_func(classes)) > len(self.owners):  # type: ignore
            wide = wide._replace(table=np.zeros((size, _STRIDE), np.float32), owners=np.zeros(size, np.uint32))
            _move_weights(self, wide)
        return wide

    def is_valid(self) -> bool:
        classes, owners = len(self.class_rows), self.owners[self.owners > 0] - 1
        places = len(self.owners) - _tail.py_func(classes)  # type: ignore
        has_table = min(places, classes) > 0 and is_power_of_two(places)
        return (has_table or len(self.owners) == classes == 0) and within(owners % 2**_CLASS_BITS, 0, classes)


def max_places(max_bytes: int) -> int:
    return min(1 << (int(max_bytes) // (4 * _STRIDE + 4)).bit_length() >> 1, _MAX_PLACES)


@inlined
def _wanted_places(weights: int) -> int:
    """Enough to make collisions rare, but fewer for a young model, of which there may be thousands."""
    return weights * (3 if weights < _FEW_WEIGHTS else 8)


@inlined
def _tail(classes: int) -> int:
    """The places after the last that a hash can pick. It grows seldom, since that copies the table."""
    return 16 if classes <= 16 else 128 if classes <= 128 else 2**_CLASS_BITS


@kernel
def _move_weights(old: SparseLinear, new: SparseLinear) -> None:
    places = _places(new)
    for place in range(len(old.owners)):
        if old.owners[place]:
            owner = np.int64(old.owners[place]) - 1
            moved = (owner >> _CLASS_BITS & places - 1) + owner % 2**_CLASS_BITS
            new.owners[moved] = old.owners[place]
            for column in range(_STRIDE):
                new.table[moved, column] = old.table[place, column]


class SparseRow(NamedTuple):
    """One row's terms, and the prediction for it."""

    sizes: Array  # how many terms there are, and how many cells in `order`
    hashes: Array  # [term]
    values: Array  # [term]
    cells: Array  # [term]: the cell that it comes from
    order: Array  # of the cells by name, so that the order of a record's fields means nothing
    seen: Array  # a hash set of a text's terms
    scores: Array  # [class, rate], flat and padded to whole lanes
    probabilities: Array  # [rate, class], padded to whole lanes

    @classmethod
    def empty(cls, cells: int, classes: int) -> SparseRow:
        return cls(
            np.zeros(2, np.int64),
            np.empty(2 * cells, np.int64),
            np.empty(2 * cells, np.float32),
            np.empty(2 * cells, np.int64),
            np.empty(cells, np.int64),
            np.empty(8 * cells, np.int64),
            np.empty(padded(_STRIDE * classes), np.float32),
            np.empty((RATES, padded(classes)), np.float32),
        )


@inlined
def _places(model: SparseLinear) -> int:
    return len(model.owners) - _tail(len(model.class_rows))


@inlined
def is_crowded(model: SparseLinear, most: int) -> bool:
    """Whether the table should grow. `most` is from `max_places`."""
    return 0 < _places(model) < min(_wanted_places(model.written[0]), most)


@subroutine
def read_terms(cells: Cells, source: int, by_presence: bool, row: SparseRow) -> None:
    """With `by_presence`, that a number is there at all is a term too, as in a bag of words."""
    first = words = cells.starts[source]
    last, count = cells.starts[source + 1], 0
    while words < last and not cells.features[words] & WORD:
        words += 1
    _sort_cells(cells.features[first:words], row)
    for cell in row.order[: words - first]:
        token, value = int(cells.features[first + cell]), float(cells.values[first + cell])
        if np.isnan(value):
            continue
        row.cells[count] = row.cells[count + 1] = first + cell
        row.hashes[count] = combined(token, int(value) if token & CATEGORICAL else _bin_of(value))
        row.values[count], count = 1.0, count + 1
        if by_presence and value != 0 and not token & CATEGORICAL:
            row.hashes[count], row.values[count], count = combined(token, 1), 1.0, count + 1
    for term in range(count if last - words > count else 0):  # beside a text, the other features count for less
        row.values[term] = _PAIR_VALUE
    while words < last:
        end = words
        while end < last and cells.features[end] == cells.features[words]:
            end += 1
        count, words = _read_text(cells, words, end, row, count), end
    row.sizes[0] = count


@inlined
def _bin_of(value: float) -> int:
    """Two bins to each doubling: the sign, the exponent and the first bit of the mantissa."""
    return np.float64(value + 0.0).view(np.int64) >> 51 << 1  # type: ignore


@inlined
def _sort_cells(features: Array, row: SparseRow) -> None:
    """Shellsort, since NumPy's sorts allocate. It starts from the last row's order, which is usually right."""
    size, gap, order = len(features), len(features), row.order
    for index in range(size if size != row.sizes[1] else 0):
        order[index] = index
    row.sizes[1] = size
    while gap > 1:
        gap = max(gap // 3, 1) if gap > 16 else 1
        for index in range(gap, size):
            cell, place = order[index], index
            while place >= gap and (features[order[place - gap]], order[place - gap]) > (features[cell], cell):
                order[place], place = order[place - gap], place - gap
            order[place] = cell


@inlined
def _read_text(cells: Cells, first: int, last: int, row: SparseRow, count: int) -> int:
    """Add each distinct word and pair once. It is the same term in any feature. Returns the new count of terms."""
    size, start, previous, squares = 4, count, 0, 0.0
    while size < 4 * (last - first):
        size *= 2
    fill(row.seen[:size], 0)
    for cell in range(first, last):
        word = combined(0, int(cells.values[cell]))
        for term, value in (word, 1.0), (combined(previous + 1, word), _PAIR_VALUE):
            place = term & (size - 1)
            while row.seen[place] != 0 and row.seen[place] != term:
                place = (place + 1) & (size - 1)
            row.cells[count] = cell
            if row.seen[place] == 0:
                row.seen[place], row.hashes[count], row.values[count] = term, term, value
                count, squares = count + 1, squares + value * value
        previous = word
    for term in range(start, count):
        row.values[term] *= min(1.0, _TEXT_NORM / math.sqrt(squares))
    return count


@inlined
def _locate(row: SparseRow, term: int, places: int) -> tuple[int, float]:
    """The place of a term's first class, and its signed value."""
    hashed = row.hashes[term]
    return hashed >> 1 & places - 1, row.values[term] * np.float32(2 * (hashed & 1) - 1)


@subroutine
def predict(model: SparseLinear, row: SparseRow) -> None:
    """Fill the probabilities of the classes that it has room for."""
    classes, places = len(model.class_rows), _places(model)
    for first in range(0, _STRIDE * classes, WIDTH):
        store(row.scores, first, broadcast(ZERO))
    for term in range(row.sizes[0]):
        place, value = _locate(row, term, places)
        for first in range(0, _STRIDE * classes, WIDTH):
            store(row.scores, first, load(row.scores, first) + load(model.table, _STRIDE * place + first) * value)
    for label in range(classes):
        intercept = math.log(np.float32(model.class_rows[label] + 0.5))
        for rate in range(RATES):
            row.probabilities[rate, label] = row.scores[_STRIDE * label + rate] + intercept
    for rate in range(RATES):
        softmax(row.probabilities[rate], classes)


@subroutine
def fill_effects(model: SparseLinear, row: SparseRow, effects: F32) -> None:
    """After `predict`: add to each cell what its terms give the likeliest class over the next, at the middle rate."""
    probabilities, top, second = row.probabilities[RATES // 2], 0, 0
    for label in range(1, len(model.class_rows)):
        if probabilities[label] > probabilities[top]:
            top, second = label, top
        elif second == top or probabilities[label] > probabilities[second]:
            second = label
    for term in range(row.sizes[0]):
        place, value = _locate(row, term, _places(model))
        effects[row.cells[term]] += value * (
            model.table[place + top, RATES // 2] - model.table[place + second, RATES // 2]
        )


@subroutine
def learn(model: SparseLinear, row: SparseRow, label: int) -> None:
    """After `predict`."""
    classes, places, table = len(model.class_rows), _places(model), model.table
    model.class_rows[label] += 1
    # Of two classes only the second needs weights, which then take both steps.
    for other in range(1 if classes <= 2 else 0, classes):
        truth = np.float32(other == label)
        errors = (
            row.probabilities[0, other] - truth,
            row.probabilities[1, other] - truth,
            row.probabilities[2, other] - truth,
        )
        largest = max(abs(errors[0]), abs(errors[1]), abs(errors[2]))
        if classes > _FEW_CLASSES and largest < _NEGLIGIBLE:
            continue
        written = 0
        for term in range(row.sizes[0]):
            first, value = _locate(row, term, places)
            place = np.uint64(first + other)
            if table[place, _SQUARES] == 0:
                model.owners[place] = ((row.hashes[term] >> 1 & _MAX_PLACES - 1) << _CLASS_BITS | other) + 1
                written += 1
            table[place, _SQUARES] += (largest * value) ** 2
            step = (
                np.float32(1 + (classes == 2)) * value / math.sqrt(table[place, _SQUARES] + np.float32(_FIRST_SQUARES))
            )
            for rate in range(RATES):
                table[place, rate] -= np.float32(LEARNING_RATES[rate]) * errors[rate] * step
        model.written[0] += written
