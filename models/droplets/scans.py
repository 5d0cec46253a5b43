"""Searches over all the spheres' slots. They have no branches, so that the compiler vectorises them."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.jit import inlined, subroutine
from .spheres import Spheres


class Matches(NamedTuple):
    """Buffers for a search that finds a few slots among many."""

    marks: Array  # a byte for each slot
    eights: Array  # the same memory, to pass over eight unmarked slots at once
    slots: Array  # what was found, in order

    @classmethod
    def of(cls, capacity: int) -> Matches:
        eights = np.empty(capacity // 8 + 1, np.uint64)
        return cls(eights.view(np.uint8), eights, np.empty(capacity, np.int64))


@inlined
def _list_marked(matches: Matches, count: int) -> int:
    found = 0
    for eight in range((count + 7) >> 3):
        if matches.eights[eight]:
            for slot in range(8 * eight, min(8 * eight + 8, count)):
                matches.slots[found] = slot
                found += int(matches.marks[slot])
    return found


@subroutine
def find_least(keys: Array, count: int, matches: Matches) -> int:
    """List the slots that share the least of these integer keys, and say how many they are."""
    least = keys[0]
    for slot in range(count):
        least = min(least, keys[slot])
    for slot in range(count):
        matches.marks[slot] = keys[slot] == least
    return _list_marked(matches, count)


@inlined
def first_least(keys: Array, count: int, matches: Matches) -> int:
    find_least(keys, count, matches)
    return matches.slots[0]


@subroutine
def find_overlapping(spheres: Spheres, squares: Array, radius: float, label: int, alike: bool, matches: Matches) -> int:
    """List the spheres that overlap a given one, of its class or else of the others, and say how many they are."""
    count = spheres.used[0]
    for slot in range(count):
        reach = radius + spheres.radii[slot]
        matches.marks[slot] = (squares[slot] < reach * reach) & ((spheres.labels[slot] == label) == alike)
    return _list_marked(matches, count)
