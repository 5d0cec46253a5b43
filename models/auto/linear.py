"""Softmax regression on standardised numbers and one-hot categories, by stochastic gradient descent."""

import math
from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import F32, I64, Array, within
from ..core.jit import inlined
from ..core.limits import MAX_CATEGORIES
from ..core.rows import Layout, Rows
from ..core.simd import WIDTH, broadcast, load, padded, store
from ..core.snapshot import stored
from .softmax import ZERO, softmax

_CLIP = 5.0
_PER_SPREAD = 0.8  # a normal distribution's mean absolute deviation
_CONFIDENT = 0.999


@stored("Linear")
class Linear(NamedTuple):
    """A linear model's weights. Its inputs are a constant, each number and each category that fits its budget."""

    weights: Annotated[F32, "weight"]  # [input, class], flat and followed by one vector of padding
    starts: Annotated[I64, "start"]  # each categorical feature's first input, and then the number of inputs
    numeric: int
    classes: int

    @classmethod
    def blank(cls) -> Linear:
        return cls(np.zeros(WIDTH, np.float32), np.ones(1, np.int64), 0, 0)

    def resized(self, layout: Layout, max_bytes: int) -> Linear:
        most = max_bytes // (4 * layout.classes)
        numeric = min(layout.numeric, most - 1)
        starts = np.minimum(np.cumsum([1 + numeric, *layout.categories]), most)
        wide = Linear(np.zeros(starts[-1] * layout.classes + WIDTH, np.float32), starts, numeric, layout.classes)
        old, new = self._table()[: min(self.numeric, numeric) + 1], wide._table()[:, : self.classes]
        new[: len(old)] = old
        kept = np.minimum(np.diff(self.starts), np.diff(starts)[: len(self.starts) - 1])
        codes = np.arange(kept.sum()) - np.repeat(kept.cumsum() - kept, kept)
        new[np.repeat(starts[: len(kept)], kept) + codes] = self._table()[np.repeat(self.starts[:-1], kept) + codes]
        return wide

    def _table(self) -> Array:
        return self.weights[:-WIDTH].reshape(self.starts[-1], self.classes)

    def fits(self, layout: Layout) -> bool:
        """Whether a loaded model is sound, and made for a layout."""
        return (
            (len(self.starts) - 1, self.classes) == (len(layout.categories), layout.classes)
            and 0 <= self.numeric == self.starts[0] - 1 <= layout.numeric
            and within(np.diff(self.starts), 0, MAX_CATEGORIES + 1)
            and len(self.weights) == self.starts[-1] * self.classes + WIDTH
        )


class LinearScratch(NamedTuple):
    """One row's non-zero inputs, and its prediction."""

    places: I64  # of the inputs' weights; the last holds their number
    values: F32
    probabilities: F32

    @classmethod
    def of(cls, features: int, classes: int) -> LinearScratch:
        return cls(np.empty(features + 2, np.int64), np.empty(features + 1, "f4"), np.empty(padded(classes), "f4"))


@inlined
def predict(linear: Linear, rows: Rows, row: int, standardised: Array, inputs: LinearScratch) -> None:
    inputs.places[0], inputs.values[0], count = 0, 1.0, np.uint64(1)
    for column in range(linear.numeric):
        inputs.places[count] = (1 + column) * linear.classes
        inputs.values[count] = min(max(standardised[column], -_CLIP), _CLIP) * _PER_SPREAD
        count += np.uint64(standardised[column] != 0)
    for column in range(rows.codes.shape[1]):
        index = linear.starts[column] + rows.codes[row, column]
        if index < linear.starts[column + 1]:
            inputs.places[count], inputs.values[count] = index * linear.classes, 1.0
            count += np.uint64(1)
    for first in range(0, linear.classes, WIDTH):
        scores = broadcast(ZERO)
        for term in range(count):
            scores += load(linear.weights, inputs.places[term] + first) * inputs.values[term]
        store(inputs.probabilities, first, scores)
    softmax(inputs.probabilities, linear.classes)
    inputs.places[-1] = count


@inlined
def learn(linear: Linear, inputs: LinearScratch, label: int, rate: float) -> None:
    if inputs.probabilities[label] > _CONFIDENT:
        return
    inputs.probabilities[label] -= 1
    squares, count = ZERO, inputs.places[-1]
    for term in range(count):
        squares += inputs.values[term] * inputs.values[term]
    for term in range(count):
        step, place = np.float32(rate / math.sqrt(squares)) * inputs.values[term], np.uint64(inputs.places[term])
        for column in range(np.uint64(linear.classes)):
            linear.weights[place + column] -= step * inputs.probabilities[column]
