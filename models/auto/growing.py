"""Grows one histogram tree, best leaf first, on a sample of rows. Each SIMD lane holds one input."""

from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.jit import inlined, subroutine
from ..core.simd import WIDTH, add_pair, broadcast, lane_numbers, largest, load, reinterpreted, store, unzipped, where
from .binning import Binned
from .softmax import ZERO

LEAVES = 16
# The rows of `leaf` whose bin is above `low` and at most `high` move to a new leaf. A tree's nth split makes leaf n.
SPLIT = np.dtype([("leaf", "i8"), ("input", "i8"), ("low", "i8"), ("high", "i8"), ("gain", "f8")])
_LEAF = np.dtype([("start", "i8"), ("stop", "i8"), ("histogram", "i8"), ("gradient", "f4"), ("hessian", "f4")])
_BIN = 2 * WIDTH  # the gradients, then the hessians
_BIN_BITS = 255


class Regularisation(NamedTuple):
    ridge: float
    min_hessian: float


class Grower(NamedTuple):
    """Buffers for growing a tree. The caller fills `rows`, their `derivatives` and `inputs`."""

    rows: Array
    derivatives: Array  # [row, gradient or hessian]
    inputs: Array  # the first are those that the tree may use
    spare_rows: Array
    cumulative: Array  # [lane]: 1 if bins add up from the lowest, 0 if each stands alone against the rest
    min_gains: Array  # [input]: the gain that a split on it must make
    lane_min_gains: Array
    histograms: Array  # [histogram, bin, gradient or hessian, lane]
    leaves: Array
    best_splits: Array  # of each leaf

    @classmethod
    def of(cls, binned: Binned, bins: int, min_gains: Array) -> Grower:
        size = len(binned.by_row)
        return cls(
            np.empty(size + 1, np.uint32),
            np.empty((size, 2), np.float32),
            np.flatnonzero(binned.sizes > 1).astype(np.uint32),
            np.empty(size, np.uint32),
            np.zeros(WIDTH, np.float32),
            min_gains,
            np.zeros(WIDTH, np.float32),
            aligned(LEAVES * bins * _BIN).reshape(LEAVES, bins, 2, WIDTH),
            np.empty(LEAVES, _LEAF),
            np.empty(LEAVES, SPLIT),
        )


def aligned(size: int) -> Array:
    """An uninitialised float32 array whose vectors never straddle two cache lines."""
    room = np.empty(size + WIDTH, np.float32)
    first = -room.__array_interface__["data"][0] // 4 % WIDTH
    return room[first : first + size]


@subroutine
def grow(grower: Grower, binned: Binned, sampled: int, regularisation: Regularisation, splits: Array) -> int:
    """Fill `splits` from index 1 on, and return the number of leaves."""
    lanes, bins, leaves = min(len(grower.inputs), WIDTH), 0, grower.leaves
    for lane in range(lanes):
        grower.cumulative[lane] = binned.ordered[grower.inputs[lane]]
        grower.lane_min_gains[lane] = grower.min_gains[grower.inputs[lane]]
        bins = max(bins, int(binned.sizes[grower.inputs[lane]]))
    leaves[0]["start"], leaves[0]["stop"], leaves[0]["histogram"] = 0, sampled, 0
    small, large, made = 0, -1, 1
    while True:
        _build_histogram(grower, binned, lanes, bins, small, large)
        for leaf in small, large:
            if leaf >= 0:
                _find_split(grower, binned, bins, regularisation, leaf)
        chosen = 0
        for leaf in range(made):
            chosen = leaf if grower.best_splits[leaf]["gain"] > grower.best_splits[chosen]["gain"] else chosen
        if grower.best_splits[chosen]["gain"] <= 0:
            return made
        splits[made] = grower.best_splits[chosen]
        if made + 1 == LEAVES:
            return LEAVES
        old, new = leaves[chosen], leaves[made]
        new["stop"] = old["stop"]
        new["start"] = old["stop"] = _partition(grower, binned, old["start"], old["stop"], splits[made])
        # Only the smaller part is counted; the larger is what remains of its parent.
        small, large = (made, chosen) if new["stop"] - new["start"] < old["stop"] - old["start"] else (chosen, made)
        leaves[large]["gradient"], leaves[large]["hessian"] = old["gradient"], old["hessian"]
        leaves[large]["histogram"], leaves[small]["histogram"] = old["histogram"], made
        made += 1


@inlined
def _build_histogram(grower: Grower, binned: Binned, lanes: int, bins: int, small: int, large: int) -> None:
    leaf = grower.leaves[small]
    histogram = grower.histograms[leaf["histogram"]]
    for half in range(2 * bins):
        store(histogram, half * WIDTH, 0.0)
    gradients, hessians = ZERO, ZERO
    for place in range(np.uint64(leaf["start"]), np.uint64(leaf["stop"])):
        row = grower.rows[place]
        gradient, hessian = grower.derivatives[row, 0], grower.derivatives[row, 1]
        gradients, hessians = gradients + gradient, hessians + hessian
        for lane in range(np.uint64(lanes)):
            # Until they are added up below, a lane's two numbers lie side by side.
            add_pair(
                histogram, binned.by_row[row, grower.inputs[lane]] * _BIN + 2 * np.int64(lane), (gradient, hessian)
            )
    leaf["gradient"], leaf["hessian"] = gradients, hessians

    cumulative, gradient_sums, hessian_sums = load(grower.cumulative, 0), broadcast(ZERO), broadcast(ZERO)
    for place in range(0, bins * _BIN, _BIN):
        own = unzipped(load(histogram, place), load(histogram, place + WIDTH))
        gradient_sums, hessian_sums = gradient_sums * cumulative + own[0], hessian_sums * cumulative + own[1]
        store(histogram, place, gradient_sums)
        store(histogram, place + WIDTH, hessian_sums)
    if large >= 0:
        rest = grower.leaves[large]
        rest["gradient"], rest["hessian"] = rest["gradient"] - gradients, rest["hessian"] - hessians
        parent = grower.histograms[rest["histogram"]]
        for half in range(2 * bins):
            store(parent, half * WIDTH, load(parent, half * WIDTH) - load(histogram, half * WIDTH))


@inlined
def _find_split(grower: Grower, binned: Binned, bins: int, regularisation: Regularisation, index: int) -> None:
    leaf, split = grower.leaves[index], grower.best_splits[index]
    histogram, gradient, hessian = grower.histograms[leaf["histogram"]], leaf["gradient"], leaf["hessian"]
    split["leaf"], split["gain"] = index, 0.0
    if hessian < 2 * regularisation.min_hessian:
        return
    to_beat = gradient * gradient / (hessian + regularisation.ridge) + load(grower.lane_min_gains, 0)
    best = broadcast(np.int32(0))  # a gain, with its bin in the lowest bits
    for found in range(bins):
        left, left_weight = load(histogram, found * _BIN), load(histogram, found * _BIN + WIDTH)
        right, right_weight = gradient - left, hessian - left_weight
        allowed = min(left_weight, right_weight) > regularisation.min_hessian
        left_weight, right_weight = left_weight + regularisation.ridge, right_weight + regularisation.ridge
        gain = (left * left * right_weight + right * right * left_weight) / (left_weight * right_weight) - to_beat
        best = max(best, where(allowed, reinterpreted(gain) & ~_BIN_BITS | found, 0))
    winner = largest(best)
    if winner <= _BIN_BITS:
        return
    lane, found = largest(where(best == winner, lane_numbers(), 0)), winner & _BIN_BITS
    split["input"], split["gain"] = grower.inputs[lane], reinterpreted(broadcast(winner))[0]
    if grower.cumulative[lane]:
        lowest = found  # cut in the middle of a run of empty bins
        while lowest and histogram[found, 1, lane] - histogram[lowest - 1, 1, lane] < 1e-6 * hessian:
            lowest -= 1
        split["low"], split["high"] = (lowest + found) // 2, binned.sizes[split["input"]] - 1
    else:
        split["low"], split["high"] = found - 1, found


@inlined
def _partition(grower: Grower, binned: Binned, start: int, stop: int, split: Array) -> int:
    """Put a leaf's rows that a split moves after those that stay, and return where they begin."""
    column, low, high = binned.by_input[split["input"]], split["low"], split["high"]
    staying, moving = np.uint64(start), np.uint64(0)
    for place in range(np.uint64(start), np.uint64(stop)):
        row = grower.rows[place]
        moves = (low < column[row]) & (column[row] <= high)
        grower.rows[staying] = grower.spare_rows[moving] = row
        staying, moving = staying + np.uint64(not moves), moving + np.uint64(moves)
    for place in range(moving):
        grower.rows[staying + place] = grower.spare_rows[place]
    return np.int64(staying)  # type: ignore
