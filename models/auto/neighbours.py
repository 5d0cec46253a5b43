"""Nearest-neighbour predictions from one pass over the recent rows, newest first.

Each SIMD lane keeps the nearest of the rows that pass through it. The sixteen that remain include the very nearest,
vote about as well as the true sixteen nearest, and cost no sorting.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import F32, I16, I64, Array, is_power_of_two
from ..core.jit import inlined, kernel
from ..core.rows import Rows
from ..core.simd import (
    WIDTH,
    Vector,
    broadcast,
    lane_numbers,
    load,
    reinterpreted,
    rotated,
    smallest,
    store,
    total,
    where,
)
from ..core.snapshot import stored
from .scaling import Scale, standardised

MAX_ROWS = 1024
_AGE_BANDS = 32, 128, 384, MAX_ROWS  # the ages at which they end
_ALL = len(_AGE_BANDS)
# How many bands each variant looks at, and how often it squares a neighbour's nearness for the weight of its vote.
_VARIANTS = (1, 3), (1, 1), (2, 2), (4, 3), (4, 1)
BASE_MODELS = len(_VARIANTS) + 1  # the last is a broad one, of each band's nearest
_CLIP = 4.0  # in one feature, in units of its spread; also between two categories
_MIN_DISTANCE = 0.03  # added to every distance
_FEW_CLASSES = 8
_EMPTY = 0x7F000000
_MIN_IMPORTANCE = 0.1  # of the mean
_RATE, _MAX_CORRECTION, _CORRECTION_FADING = 0.16, 10.0, 0.9995


@stored("Neighbours")
class Neighbours(NamedTuple):
    """A ring buffer of standardised rows, each before the next older. Its first vector is repeated after its end."""

    positions: Annotated[F32, "feature padded"]
    labels: Annotated[I16, "row"]
    weights: Annotated[F32, "feature"]
    corrections: Annotated[F32, "feature"]  # the factor in its weight that was learnt from the neighbours
    last_moved: Annotated[I64, "feature"]  # how many rows had been added when it last differed from the row before
    added: Annotated[I64, "1"]
    streak: Annotated[I64, "1"]  # how many of the newest rows have the same label

    @classmethod
    def of(cls, rows: Rows, scale: Scale, places: int, earlier: Neighbours | None = None) -> Neighbours:
        """Hold these rows. `places` is a power of two, and at least WIDTH. `earlier` ones hand on their weights."""
        features = rows.numbers.shape[1] + rows.codes.shape[1]
        new = cls(
            np.zeros((features, places + WIDTH), np.float32),
            np.zeros(places, np.int16),
            earlier.weights if earlier else np.ones(features, np.float32),
            earlier.corrections if earlier else np.ones(features, np.float32),
            np.zeros(features, np.int64),
            np.zeros(1, np.int64),
            np.zeros(1, np.int64),
        )
        _add_all(new, rows, scale, np.empty(features, np.float32))
        return new

    def set_weights(self, importance: Array, numeric: int, rows_since: int) -> None:
        """Weigh the features by their importance to the trees."""
        if len(importance):
            self.corrections[:] **= _CORRECTION_FADING**rows_since
            weights = (importance * (len(importance) / (importance.sum() + 1e-30)) + _MIN_IMPORTANCE) * self.corrections
            self.weights[:] = weights * (len(weights) / weights.sum())
            self.weights[numeric:] /= _CLIP

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    def is_valid(self) -> bool:
        rows = len(self.labels)
        return is_power_of_two(rows) and WIDTH <= rows == self.positions.shape[1] - WIDTH <= MAX_ROWS


class NeighbourScratch(NamedTuple):
    """Buffers for one search."""

    point: Array  # [feature]
    starts: Array  # these three have only the features that tell rows apart
    values: Array
    weights: Array
    nearest: Array  # [band, lane]: distances, with the row's age in the lowest bits. The last is of all
    labels: Array  # theirs

    @classmethod
    def of(cls, features: int) -> NeighbourScratch:
        point, values, weights = np.empty((3, features), np.float32)
        return cls(point, np.empty(features, np.int64), values, weights, *np.empty((2, _ALL + 1, WIDTH), np.int32))


@inlined
def locate(rows: Rows, row: int, scale: Scale, point: Array) -> None:
    """Put a row's standardised numbers and its category codes in `point`."""
    numeric = rows.numbers.shape[1]
    for column in range(numeric):
        point[column] = standardised(scale, column, rows.numbers[row, column], 1e30)
    for column in range(rows.codes.shape[1]):
        point[np.uint64(numeric + column)] = rows.codes[row, column] * _CLIP


@inlined
def vote(neighbours: Neighbours, query: NeighbourScratch, base_predictions: Array, first_model: int) -> None:
    """Add each variant's prediction to `base_predictions[class, model]`. There must be a neighbour."""
    if _all_agree(neighbours):
        for model_index in range(first_model, first_model + BASE_MODELS):
            base_predictions[neighbours.labels[_place(neighbours, 0)], model_index] = 1.0
        return
    _search(neighbours, query)
    nearest, labels, looked, model_index = load(query.nearest, 0), load(query.labels, 0), 1, first_model
    for bands, squarings in _VARIANTS:
        for band in range(looked, bands):
            older = load(query.nearest, band * WIDTH)
            labels, nearest = where(older < nearest, load(query.labels, band * WIDTH), labels), min(older, nearest)
        weights = max(reinterpreted(broadcast(smallest(nearest))) / reinterpreted(nearest), 1e-4)
        for _ in range(squarings):
            weights *= weights
        weights = where(nearest < _EMPTY, weights, 0.0)
        _add_votes(labels, weights / total(weights), base_predictions, model_index)
        looked, model_index = bands, model_index + 1
    store(query.nearest, _ALL * WIDTH, nearest)
    store(query.labels, _ALL * WIDTH, labels)

    reach = total(where(nearest < _EMPTY, reinterpreted(nearest), 0.0)) / np.float32(2 * WIDTH)
    sums = broadcast(np.float32(0))
    for band in range(_ALL):
        sums += _closeness(load(query.nearest, band * WIDTH), reach)
    for band in range(_ALL):
        weights = _closeness(load(query.nearest, band * WIDTH), reach) / total(sums)
        _add_votes(load(query.labels, band * WIDTH), weights, base_predictions, model_index)


@inlined
def _all_agree(neighbours: Neighbours) -> bool:
    return neighbours.streak[0] >= min(neighbours.added[0], len(neighbours.labels))


@inlined
def _search(neighbours: Neighbours, query: NeighbourScratch) -> None:
    mask, added, active = len(neighbours.labels) - 1, neighbours.added[0], np.uint64(0)
    held, newest, offset = min(added, mask + 1), np.uint64(-added & mask), np.float32(_MIN_DISTANCE)
    for feature in range(len(query.point)):
        value, weight = query.point[feature], neighbours.weights[feature]
        if neighbours.last_moved[feature] > added - held + 1:
            query.starts[active], query.values[active] = feature * neighbours.positions.shape[1], value
            query.weights[active], active = weight, active + np.uint64(1)
        else:
            offset += weight * min(abs(neighbours.positions[feature, newest] - value), np.float32(_CLIP))

    age = 0
    for band, end in enumerate(_AGE_BANDS):
        nearest = broadcast(np.int32(_EMPTY))
        while age < min(end, held):
            newer, older = (age - added) & mask, (age + WIDTH - added) & mask
            to_newer = to_older = broadcast(offset)
            for index in range(active):
                start, value, weight = query.starts[index], query.values[index], query.weights[index]
                to_newer += min(abs(load(neighbours.positions, start + newer) - value), _CLIP) * weight
                to_older += min(abs(load(neighbours.positions, start + older) - value), _CLIP) * weight
            for distances in to_newer, to_older:
                ages = lane_numbers() + age
                keys = where(ages < held, reinterpreted(distances) & -MAX_ROWS | ages, _EMPTY)
                # Rotated, or on a periodic stream each lane would only ever meet one class.
                nearest, age = min(rotated(nearest), keys), age + WIDTH
        store(query.nearest, band * WIDTH, nearest)
        for lane in range(WIDTH):
            query.labels[band, lane] = neighbours.labels[_place(neighbours, nearest[lane])]


@inlined
def _closeness(keys: Vector, reach: float) -> Vector:
    relative = min(reinterpreted(keys) / reach, 1e4)
    return where(keys < _EMPTY, 1.0 / (1.0 + relative * relative), 0.0)


@inlined
def _place(neighbours: Neighbours, key: int) -> int:
    return np.uint64((key - neighbours.added[0]) & (len(neighbours.labels) - 1))  # type: ignore


@inlined
def _add_votes(labels: Vector, weights: Vector, base_predictions: Array, model_index: int) -> None:
    if len(base_predictions) <= _FEW_CLASSES:  # lane by lane, each addition would wait for the last
        for label in range(len(base_predictions)):
            base_predictions[label, np.uint64(model_index)] += total(where(labels == label, weights, 0.0))
    else:
        for lane in range(WIDTH):
            base_predictions[np.uint64(labels[lane]), np.uint64(model_index)] += weights[lane]


@inlined
def correct_weights(neighbours: Neighbours, query: NeighbourScratch, label: int) -> None:
    """Learn the feature weights after `vote`: favour those in which the nearest of the right class is the nearer."""
    nearest, agrees = load(query.nearest, _ALL * WIDTH), load(query.labels, _ALL * WIDTH) == label
    right, wrong = smallest(where(agrees, nearest, _EMPTY)), smallest(where(agrees, _EMPTY, nearest))
    if _all_agree(neighbours) or max(right, wrong) == _EMPTY:
        return
    to_right, to_wrong = reinterpreted(broadcast(np.int32(right)))[0], reinterpreted(broadcast(np.int32(wrong)))[0]
    odds = (np.float64(to_right) / to_wrong) ** 4
    step = _RATE * math.sqrt(len(query.point)) * odds / (1 + odds) ** 2  # largest when the two are as near
    for feature in range(len(query.point)):
        right_gap = min(abs(neighbours.positions[feature, _place(neighbours, right)] - query.point[feature]), _CLIP)
        wrong_gap = min(abs(neighbours.positions[feature, _place(neighbours, wrong)] - query.point[feature]), _CLIP)
        old, weight = neighbours.corrections[feature], neighbours.weights[feature]
        new = old * (1 + step * weight * (wrong_gap / to_wrong - right_gap / to_right))
        new = min(max(new, 1 / _MAX_CORRECTION), _MAX_CORRECTION)
        neighbours.corrections[feature], neighbours.weights[feature] = new, weight * new / old


@inlined
def add(neighbours: Neighbours, point: Array, label: int) -> None:
    places, added = len(neighbours.labels), neighbours.added[0] + 1
    place, older = np.uint64(-added & (places - 1)), np.uint64((1 - added) & (places - 1))
    twin = place + np.uint64(places if place < WIDTH else 0)
    for feature in range(len(point)):
        if added > 1 and point[feature] != neighbours.positions[feature, older]:
            neighbours.last_moved[feature] = added
        neighbours.positions[feature, place] = neighbours.positions[feature, twin] = point[feature]
    neighbours.streak[0] = 1 + neighbours.streak[0] * (neighbours.labels[older] == label)
    neighbours.labels[place], neighbours.added[0] = label, added


@kernel
def _add_all(neighbours: Neighbours, rows: Rows, scale: Scale, point: Array) -> None:
    for row in range(len(rows.labels)):
        locate(rows, row, scale, point)
        add(neighbours, point, rows.labels[row])
