"""Which sphere to drop: the one with the least volume not overlapped (VNO), found lazily.

Every sphere is sampled at the same points of the unit ball, and keeps the set of those that it knows to be exposed.
A new sphere removes the points that it covers. A sphere that shrinks or goes can only expose more, so nothing is
updated: the sets stay lower bounds. Only the sphere with the lowest bound is then measured afresh, until the lowest is
exact. That picks the same sphere as measuring them all.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.jit import inlined, subroutine
from .metric import Metric, measure, scaled_gap
from .scans import Matches, find_least, find_overlapping
from .spheres import NO_VOLUME, Spheres

_WORD_BITS = 64
_AXES_AT_ONCE = 8
_LINE_BYTES = 64
_LANES = 16  # about how many points are tested together in the time that one takes alone
_LOG_UNITS = 2.0**40  # integers, unlike floats, can be searched with SIMD


class Ball(NamedTuple):
    """Points drawn evenly from the unit ball, padded to whole words and to whole groups of axes."""

    points: Array  # [axis, point]
    squares: Array  # each point's squared length
    drawn: Array  # [word]: a bit for each point that is not padding


class Scratch(NamedTuple):
    """Buffers for the kernel's intermediate results."""

    squares: Array  # from the row to each sphere
    square_bits: Array  # the same memory as integers, which have the same order
    neighbours: Array  # the squared distances from the sphere that is being ranked
    offsets: Array  # for each axis
    reaches: Array  # for each sample point
    outside: Array  # a byte for each sample point
    outside_eights: Array  # the same memory
    matches: Matches

    @classmethod
    def of(cls, capacity: int, ball: Ball) -> Scratch:
        squares, outside = np.empty(capacity), np.empty(len(ball.squares), np.uint8)
        distances = squares, squares.view(np.int64), np.empty(capacity)
        offsets = np.zeros(len(ball.points), np.float32)
        return cls(
            *distances, offsets, np.empty_like(ball.squares), outside, outside.view(np.uint64), Matches.of(capacity)
        )


def words_for(samples: int) -> int:
    return -(-samples // _WORD_BITS)


@lru_cache(maxsize=16)
def unit_ball(samples: int, axes: int, seed: int) -> Ball:
    """The sample points. They are not stored, so they come from the generator whose stream NumPy has frozen."""
    random, padded = np.random.RandomState(seed), words_for(samples) * _WORD_BITS
    # Dropping two coordinates of an even draw from a sphere's surface leaves an even draw from a ball.
    surface = random.standard_normal((axes + 2, padded))
    points = _aligned_zeros(max(axes + -axes % _AXES_AT_ONCE, _AXES_AT_ONCE), padded)
    points[:axes] = (surface / np.linalg.norm(surface, axis=0))[:axes]
    # In the order in which `_cover_vectorised` packs them: a word's point 8 i + j is bit i of its byte j.
    drawn = np.packbits((np.arange(padded) < samples).reshape(-1, 8, 8), axis=1, bitorder="little")
    squares = (points * points).sum(axis=0, out=_aligned_zeros(1, padded)[0])
    return Ball(points, squares, drawn.reshape(-1).view(np.uint64))


def _aligned_zeros(rows: int, columns: int) -> Array:
    """Zeros that start on a cache line, so that no vector load touches two."""
    capacity = np.zeros(rows * columns + _LINE_BYTES, np.float32)
    first = -capacity.ctypes.data % _LINE_BYTES // capacity.itemsize
    return capacity[first : first + rows * columns].reshape(rows, columns)


@inlined
def _count_bits(word: Any) -> int:
    """The number of set bits. The compiler knows this loop, and makes one instruction of it."""
    bits = 0
    while word:
        word &= word - np.uint64(1)
        bits += 1
    return bits


@inlined
def _count_points(exposed: Array) -> int:
    points = 0
    for word in range(len(exposed)):
        points += _count_bits(exposed[word])
    return points


@inlined
def _set_volume(spheres: Spheres, slot: int, axes: int, points: int) -> None:
    if points:
        spheres.log_volumes[slot] = int((axes * math.log(spheres.radii[slot]) + math.log(points)) * _LOG_UNITS)
    else:
        spheres.log_volumes[slot] = NO_VOLUME


@inlined
def _find_neighbours(spheres: Spheres, slot: int, squares: Array, matches: Matches) -> int:
    """List the spheres that overlap this one, itself among them. Only those of its class can."""
    return find_overlapping(spheres, squares, spheres.radii[slot], spheres.labels[slot], True, matches)


@inlined
def _offset(spheres: Spheres, metric: Metric, slot: int, other: int, axis: int) -> float:
    feature = metric.axes[axis]
    centres = spheres.numbers[feature]
    return scaled_gap(centres[other], centres[slot], float(metric.imputed[feature]), float(metric.scales[feature]))


@inlined
def _dot(scratch: Scratch, ball: Ball, first_axis: int, point: Any) -> Any:
    """A dot product over one group of axes. Its fixed length unrolls, so the loop over the points is vectorised."""
    total = np.float32(0.0)
    for axis in range(_AXES_AT_ONCE):
        total += scratch.offsets[np.uint64(first_axis + axis)] * ball.points[np.uint64(first_axis + axis), point]
    return total


@subroutine
def _mark_covered(
    spheres: Spheres, metric: Metric, ball: Ball, slot: int, other: int, square: float, scratch: Scratch
) -> int:
    """Mark the sphere's sample points that lie in the other as covered, and return how many they are."""
    radius, exposed = spheres.radii[slot], spheres.exposed[slot]
    along = 0.0
    for axis in range(len(metric.axes)):
        offset = _offset(spheres, metric, slot, other, axis)
        scratch.offsets[axis] = 2.0 * offset / radius
        along += offset * offset
    # The point u is covered if |u|^2 - 2 u.offset / radius < bound.
    bound = (spheres.radii[other] ** 2 - square) / (radius * radius)
    distance = math.sqrt(along) / radius
    nearest = min(distance, 1.0)
    if bound <= nearest * (nearest - 2.0 * distance):
        return 0
    before = _count_points(exposed)
    if before * _LANES <= len(ball.squares):
        return _cover_one_by_one(exposed, ball, np.float32(bound), scratch)
    _cover_vectorised(exposed, ball, np.float32(bound), scratch)
    return before - _count_points(exposed)


@inlined
def _cover_one_by_one(exposed: Array, ball: Ball, threshold: Any, scratch: Scratch) -> int:
    """Test only the points that are still exposed, which among close neighbours are few."""
    newly_covered, one = 0, np.uint64(1)
    for word in range(len(exposed)):
        waiting = kept = exposed[word]
        while waiting:
            bit = np.uint64(_count_bits(~waiting & (waiting - one)))
            waiting &= waiting - one
            point = np.uint64(_WORD_BITS * word) + ((bit & np.uint64(7)) << np.uint64(3)) + (bit >> np.uint64(3))
            reach = ball.squares[point]
            for axis in range(_AXES_AT_ONCE, len(ball.points), _AXES_AT_ONCE):
                reach -= _dot(scratch, ball, axis, point)
            covered = reach - _dot(scratch, ball, 0, point) < threshold
            kept ^= np.uint64(covered) << bit
            newly_covered += int(covered)
        exposed[word] = kept
    return newly_covered


@inlined
def _cover_vectorised(exposed: Array, ball: Ball, threshold: Any, scratch: Scratch) -> None:
    reaches = ball.squares
    if len(ball.points) > _AXES_AT_ONCE:
        reaches = scratch.reaches
        for point in range(len(reaches)):
            reaches[point] = ball.squares[point]
        for axis in range(_AXES_AT_ONCE, len(ball.points), _AXES_AT_ONCE):
            for point in range(len(reaches)):
                reaches[point] -= _dot(scratch, ball, axis, point)
    for point in range(len(reaches)):
        scratch.outside[point] = reaches[point] - _dot(scratch, ball, 0, point) >= threshold
    for word in range(len(exposed)):
        outside = np.uint64(0)
        for bit in range(8):
            outside |= scratch.outside_eights[8 * word + bit] << np.uint64(bit)
        exposed[word] &= outside


@inlined
def cover_neighbours(spheres: Spheres, metric: Metric, ball: Ball, newcomer: int, scratch: Scratch) -> None:
    """Keep the bounds true when a sphere has been added."""
    for slot in scratch.matches.slots[: _find_neighbours(spheres, newcomer, scratch.squares, scratch.matches)]:
        is_exposed = spheres.log_volumes[slot] != NO_VOLUME
        if is_exposed and _mark_covered(spheres, metric, ball, slot, newcomer, float(scratch.squares[slot]), scratch):
            _set_volume(spheres, slot, len(metric.axes), _count_points(spheres.exposed[slot]))


@subroutine
def rank(spheres: Spheres, metric: Metric, ball: Ball, slot: int, scratch: Scratch) -> None:
    """Make a sphere's bound exact."""
    measure(spheres, metric, spheres.numbers[:, slot], spheres.codes[:, slot], scratch.neighbours)
    for word in range(len(ball.drawn)):
        spheres.exposed[slot, word] = ball.drawn[word]
    points = _count_points(ball.drawn)
    for other in scratch.matches.slots[: _find_neighbours(spheres, slot, scratch.neighbours, scratch.matches)]:
        if other != slot and points:
            points -= _mark_covered(spheres, metric, ball, slot, other, float(scratch.neighbours[other]), scratch)
    _set_volume(spheres, slot, len(metric.axes), points)


@inlined
def _precedes(spheres: Spheres, slot: int, other: int) -> bool:
    if spheres.log_volumes[slot] != spheres.log_volumes[other]:
        return spheres.log_volumes[slot] < spheres.log_volumes[other]
    if spheres.radii[slot] != spheres.radii[other]:
        return spheres.radii[slot] < spheres.radii[other]
    return spheres.births[slot] < spheres.births[other]


@inlined
def least_useful(spheres: Spheres, metric: Metric, ball: Ball, scratch: Scratch) -> int:
    """The slot with the least VNO. Ties go to the smallest radius, and then to the oldest."""
    exact = -1  # the lowest of those that have been measured afresh
    while True:
        ties = find_least(spheres.log_volumes, spheres.used[0], scratch.matches)
        lowest = scratch.matches.slots[0]
        for slot in scratch.matches.slots[:ties]:
            if _precedes(spheres, slot, lowest):
                lowest = slot
        if lowest == exact:
            return lowest
        rank(spheres, metric, ball, lowest, scratch)
        if exact < 0 or _precedes(spheres, lowest, exact):
            exact = lowest
