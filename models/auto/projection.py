"""Oblique features for the trees: ridge logistic regressions of the commonest classes against the rest."""

from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import F32, I64, Array
from ..core.jit import inlined, kernel
from ..core.simd import WIDTH, broadcast, lane_numbers, load, store, total, where
from ..core.snapshot import stored
from .scaling import Scale, standardised
from .softmax import ONE, ZERO, exp

_MAX_INPUTS = WIDTH - 1  # the last lane is the intercept's
_MAX_DIRECTIONS = 3
_MIN_ROWS, _MAX_ROWS = 32, 4096
_NEWTON_STEPS = 4
_CLIP = 8.0
_MAX_STEP = 1e3


@stored("Projection")
class Projection(NamedTuple):
    """Linear combinations of standardised numeric features."""

    features: Annotated[I64, "feature"]  # the numeric features that it reads
    scale: Scale  # theirs
    directions: Annotated[F32, "direction 16"]

    @classmethod
    def fit(cls, numbers: Array, labels: Array, sizes: Array, scale: Scale, importance: Array) -> Projection:
        """Fit the directions. `sizes` are the classes' counts. Of many features, the most important so far are used."""
        features = np.argsort(-importance, kind="stable")
        features = features[scale.spreads[features] > 0][:_MAX_INPUTS]
        worthwhile = len(features) > 1 and len(labels) >= _MIN_ROWS
        targets = np.argsort(-sizes, kind="stable")[: min(len(sizes) - 1, _MAX_DIRECTIONS) * worthwhile]
        directions = np.zeros((len(targets), WIDTH), np.float32)
        projection = cls(features, Scale(*(column[features] for column in scale)), directions)
        if len(targets):
            numbers, labels = numbers[-_MAX_ROWS:], labels[-_MAX_ROWS:]
            inputs, margins = np.zeros((len(labels), WIDTH), np.float32), np.zeros(len(labels) + WIDTH, np.float32)
            _fit(projection, numbers, labels, targets, inputs, margins, np.empty((WIDTH + 1, WIDTH), np.float32))
        return projection

    @classmethod
    def none(cls) -> Projection:
        return cls(np.zeros(0, np.int64), Scale.unknown(0), np.zeros((0, WIDTH), np.float32))

    def share_gains(self, gains: Array, importance: Array) -> None:
        """Share the directions' gains out among the features that they are made of."""
        squares = self.directions[:, : len(self.features)].astype(float) ** 2 + 1e-30
        importance[self.features] += (squares * (gains / squares.sum(axis=1))[:, None]).sum(axis=0)

    def is_valid(self) -> bool:
        return len(self.features) == len(self.scale.centres) <= _MAX_INPUTS and len(self.directions) <= _MAX_DIRECTIONS


@inlined
def project(projection: Projection, numbers: Array, row: int, values: Array, first: int) -> None:
    for direction in range(len(projection.directions)):
        along = 0.0
        for lane in range(len(projection.features)):
            along += projection.directions[direction, lane] * _input(projection, numbers, row, lane)
        values[first + direction] = along


@inlined
def _input(projection: Projection, numbers: Array, row: int, lane: int) -> float:
    return standardised(projection.scale, lane, numbers[row, np.uint64(projection.features[lane])], _CLIP)


@kernel
def _fit(
    projection: Projection,
    numbers: Array,
    labels: Array,
    targets: Array,
    inputs: Array,
    probabilities: Array,
    system: Array,
) -> None:
    used = len(projection.features)
    for row in range(len(labels)):
        for lane in range(used):
            inputs[row, lane] = _input(projection, numbers, row, lane)
        inputs[row, used] = 1.0
    for direction in range(len(targets)):
        weights = broadcast(ZERO)
        for _ in range(_NEWTON_STEPS):
            for row in range(len(labels)):
                probabilities[row] = total(weights * load(inputs, row * WIDTH))
            for first in range(0, len(labels), WIDTH):
                store(probabilities, first, 1.0 / (1.0 + exp(min(0.0 - load(probabilities, first), 30.0))))
            gradient = 0.0 - weights
            for row in range(len(labels)):
                gradient += load(inputs, row * WIDTH) * (
                    np.float32(labels[row] == targets[direction]) - probabilities[row]
                )
            store(system, WIDTH * WIDTH, gradient)
            for lane in range(used + 1):
                store(system, lane * WIDTH, where(lane_numbers() == lane, broadcast(ONE), 0.0))
            for row in range(len(labels)):
                weighted = load(inputs, row * WIDTH) * (probabilities[row] * (ONE - probabilities[row]))
                for lane in range(used + 1):
                    store(system, lane * WIDTH, load(system, lane * WIDTH) + weighted * inputs[row, lane])
            _solve(system, used + 1)
            weights += max(min(load(system, WIDTH * WIDTH), _MAX_STEP), -_MAX_STEP)
        store(projection.directions, direction * WIDTH, weights)


@inlined
def _solve(system: Array, size: int) -> None:
    """Gauss-Jordan elimination. The last row is the right-hand side, and becomes the solution."""
    for pivot in range(size):
        divisor = max(system[pivot, pivot], ONE)  # the ridge makes it at least 1, but for rounding
        scaled, right = load(system, pivot * WIDTH) / divisor, system[WIDTH, pivot] / divisor
        for other in range(size):
            factor = system[other, pivot]
            store(system, other * WIDTH, load(system, other * WIDTH) - scaled * factor)
            system[WIDTH, other] -= factor * right
        store(system, pivot * WIDTH, scaled)
        system[WIDTH, pivot] = right
