"""Fast approximations of exp, log and softmax on single-precision SIMD vectors."""

import math

import numpy as np

from ..core.arrays import Array
from ..core.jit import inlined
from ..core.simd import (
    WIDTH,
    Vector,
    as_floats,
    broadcast,
    lane_numbers,
    largest,
    load,
    reinterpreted,
    store,
    total,
    where,
)

ZERO, ONE = np.float32(0), np.float32(1)
_LOWEST_SCORE = -30.0  # keeps products of probabilities clear of the slow subnormal numbers
_MANTISSA = 2**23


@inlined
def exp(x: Vector) -> Vector:
    """exp(x), as a short series for exp(x / 64) that is squared six times."""
    small = max(x, _LOWEST_SCORE) * (1 / 64)
    power = 1.0 + small * (1.0 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24))))
    for _ in range(6):
        power *= power
    return power


@inlined
def log(x: Vector) -> Vector:
    """log(x), from the float's exponent and a series for its mantissa."""
    bits = reinterpreted(x)
    mantissa = reinterpreted(bits & (_MANTISSA - 1) | 127 * _MANTISSA)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    exponent = as_floats(bits & -_MANTISSA) * (1 / _MANTISSA) - 127.0
    return exponent * math.log(2) + ratio * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@inlined
def softmax(scores: Array, classes: int) -> None:
    """Turn scores into probabilities in place. The array is padded to whole vectors, and the padding becomes zero."""
    highest, sums = broadcast(np.float32(-np.inf)), broadcast(ZERO)
    for first in range(0, classes, WIDTH):
        highest = where(lane_numbers() < classes - first, max(load(scores, first), highest), highest)
    top = largest(highest)
    for first in range(0, classes, WIDTH):
        odds = where(lane_numbers() < classes - first, exp(load(scores, first) - top), 0.0)
        store(scores, first, odds)
        sums += odds
    share = ONE / total(sums)
    for first in range(0, classes, WIDTH):
        store(scores, first, load(scores, first) * share)
