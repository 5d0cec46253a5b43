"""The Droplets rule: how spheres answer a row, and how a labelled row changes them."""

import math
from typing import NamedTuple

from ..core.arrays import Array
from ..core.jit import inlined, kernel, subroutine
from ..core.rows import NO_CLASS, Rows
from .metric import Metric, measure
from .ranking import Ball, Scratch, cover_neighbours, least_useful
from .scans import find_overlapping, first_least
from .spheres import Spheres, append, remove, set_radius

_MIN_RADIUS = 1e-9  # of R0. A smaller radius is what rounding left of none.


class Rule(NamedTuple):
    """The spheres, and the settings by which a row changes them."""

    spheres: Spheres
    metric: Metric
    ball: Ball
    radius: float  # R0
    limit: int
    preserving: bool  # or else a full memory drops its oldest


@inlined
def classify(spheres: Spheres, scratch: Scratch) -> tuple[int, bool]:
    """The class of a sphere that strictly contains the point and True, or else the nearest centre's and False."""
    count, label = spheres.used[0], NO_CLASS
    for slot in range(count):
        own = spheres.labels[slot]
        label = max(label, own if scratch.squares[slot] < spheres.radii[slot] ** 2 else NO_CLASS)
    if label != NO_CLASS or count == 0:
        return label, count > 0
    return spheres.labels[first_least(scratch.square_bits, count, scratch.matches)], False


@subroutine
def learn(rule: Rule, rows: Rows, row: int, birth: int, scratch: Scratch) -> None:
    """Add the row's sphere. `scratch.squares` must hold its squared distances."""
    spheres, squares, label = rule.spheres, scratch.squares, rows.labels[row]
    if spheres.used[0] == rule.limit:
        if rule.preserving:
            remove(spheres, least_useful(spheres, rule.metric, rule.ball, scratch), squares)
        else:
            remove(spheres, first_least(spheres.births, rule.limit, scratch.matches), squares)

    rivals = scratch.matches.slots[: find_overlapping(spheres, squares, rule.radius, label, False, scratch.matches)]
    loss = 0.0
    for slot in rivals:
        loss = max(loss, (rule.radius + float(spheres.radii[slot]) - math.sqrt(squares[slot])) / 2.0)
    for slot in rivals[::-1]:  # backwards, since a removal moves the last sphere
        set_radius(spheres, slot, float(spheres.radii[slot]) - loss)
        if spheres.radii[slot] <= _MIN_RADIUS * rule.radius:
            remove(spheres, slot, squares)

    if rule.radius - loss > _MIN_RADIUS * rule.radius:
        newcomer = append(spheres, rows, row, rule.radius - loss, birth)
        if rule.preserving:
            cover_neighbours(spheres, rule.metric, rule.ball, newcomer, scratch)


@kernel
def replay(rule: Rule, rows: Rows, births: Array, scratch: Scratch) -> None:
    for row in range(len(births)):
        measure(rule.spheres, rule.metric, rows.numbers[row], rows.codes[row], scratch.squares)
        learn(rule, rows, row, births[row], scratch)
