"""A Hoeffding tree's work on one row: find the leaf, predict by naive Bayes, and learn."""

import math
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.jit import inlined, kernel, subroutine
from ..core.rows import MISSING_CODE, Layout, Rows
from ..core.voting import top_class
from .forest import (
    BELOW,
    EQUALS,
    HIGHEST,
    LEAF,
    LOWEST,
    MEAN,
    ORIGIN,
    PRECISION,
    SCALE,
    SQUARES,
    STEP,
    WEIGHT,
    Forest,
)

# A class that has not varied yet must veto nothing. So every variance, in a scaler's units, is raised by this
# and by the rounding error of the feature's step, which is large for a feature such as a 0/1 flag.
VARIANCE_FLOOR = 1e-4
_FEW_ROWS = 50.0  # of a class, after which its own variance may lower the floor
_MIN_VARIANCE = 1e-8  # keeps a product of precisions finite
_CLIP = 1e6  # scaler widths; keeps squares finite
_SMALLEST_SPREAD = 1e-307
_FACTORS_AT_ONCE = 16  # as many as can be multiplied with no risk of leaving a float's range
_MAX_COUNTED = 4_000_000_000  # a count has 32 bits


class Scratch(NamedTuple):
    """Buffers for the intermediate results of several pairs of a tree and a row.

    Each step of a prediction waits for the one before, so kernels take a step for all their pairs before the next,
    which lets the processor overlap them.
    """

    leaves: Array  # [pair]
    positions: Array  # [pair, numeric feature]: the row's numbers in the units of the leaf's scaler
    likelihoods: Array  # [pair, class]
    exponents: Array  # the same
    classes: Array  # [one of the names below, class]

    @classmethod
    def of(cls, layout: Layout, pairs: int = 1, own_votes: int = 0) -> Scratch:
        """Make the buffers. `own_votes` more rows of `classes`, from `FIRST_OWN` on, are the caller's."""
        return cls(
            np.empty(pairs, np.uint32),
            np.empty((pairs, layout.numeric)),
            np.zeros((pairs, layout.classes)),
            np.zeros((pairs, layout.classes)),
            np.empty((FIRST_OWN + own_votes, layout.classes)),
        )


PRESENT, PART, FIRST_OWN = range(3)


@inlined
def _find_leaf(forest: Forest, root: int, rows: Rows, row: int) -> int:
    index = np.uint32(root)
    node = forest.nodes[index]
    while node["test"] != LEAF:
        if node["test"] == BELOW:
            number = rows.numbers[row, node["feature"]]
            branch = node["default_branch"] if np.isnan(number) else np.uint16(number > node["threshold"])
        else:
            code = rows.codes[row, node["feature"]]
            if node["test"] == EQUALS:
                branch = node["default_branch"] if code == MISSING_CODE else np.uint16(code != node["threshold"])
            else:
                branch = code if code < node["branches"] else node["default_branch"]
        index = np.uint32(node["first_child"] + branch)
        node = forest.nodes[index]
    return index  # type: ignore


@inlined
def predict_leaf(forest: Forest, root: int, rows: Rows, row: int, scratch: Scratch, pair: int) -> None:
    """The first step of a prediction: find the leaf, and each class's likelihood as factor * exp(exponent).

    That form needs no logarithm for narrow rows.
    """
    scratch.leaves[pair] = leaf = _find_leaf(forest, root, rows, row)
    scaler, position = forest.nodes[leaf]["scaler"], scratch.positions[pair]
    numeric, classes = forest.scalers.shape[2], forest.weights.shape[1]
    for feature in range(numeric):
        offset = rows.numbers[row, feature] - forest.scalers[scaler, ORIGIN, feature]
        position[feature] = offset * forest.scalers[scaler, SCALE, feature]

    largest = -np.inf
    for label in range(classes):
        factor, exponent = forest.weights[leaf, label], 0.0
        if factor > 0.0:
            block = forest.blocks[leaf, label]
            if numeric:
                factor, exponent = _gaussian_likelihood(forest.gaussians[block], position, factor)
            if forest.cardinality.shape[1]:
                factor, exponent = _category_likelihood(forest, scaler, block, rows.codes[row], factor, exponent)
            largest = max(largest, exponent)
        scratch.likelihoods[pair, label], scratch.exponents[pair, label] = factor, exponent
    for label in range(classes):
        scratch.exponents[pair, label] -= largest


@inlined
def exponentiate(scratch: Scratch, pairs: int) -> None:
    """The second step, for the first `pairs` at once. The likelihoods are then right but for a common factor."""
    for place in range(pairs * scratch.classes.shape[1]):
        scratch.likelihoods.flat[place] *= _exp(min(scratch.exponents.flat[place], 0.0))


@inlined
def _exp(x: float) -> float:
    """exp of a negative number with no call and no branch: a short series for exp(x / 256), squared 8 times."""
    small = max(x, -300.0) * (1 / 256)
    power = 1.0 + small * (1.0 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24))))
    for _ in range(8):
        power *= power
    return power


@inlined
def _gaussian_likelihood(gaussians: Array, position: Array, factor: float) -> tuple[float, float]:
    numeric, distance, precision = np.uint64(gaussians.shape[1]), 0.0, 1.0
    first = np.uint64(0)
    while True:
        last = min(first + np.uint64(2 * _FACTORS_AT_ONCE), numeric)
        for feature in range(first, last):
            known = not np.isnan(position[feature])
            deviation = min(abs(position[feature] - gaussians[MEAN, feature]), _CLIP)
            distance += deviation * deviation * gaussians[PRECISION, feature] if known else 0.0
            precision *= gaussians[PRECISION, feature] if known else 1.0
        if last == numeric:
            return factor * math.sqrt(precision), -0.5 * distance
        first, distance, precision = last, distance - math.log(precision), 1.0


@inlined
def _category_likelihood(
    forest: Forest, scaler: int, block: int, codes: Array, factor: float, exponent: float
) -> tuple[float, float]:
    matches, totals = 1.0, 1.0
    for feature in range(forest.cardinality.shape[1]):
        if feature and feature % _FACTORS_AT_ONCE == 0:
            exponent, matches, totals = exponent + math.log(matches / totals), 1.0, 1.0
        cardinality = forest.cardinality[scaler, feature]
        if codes[feature] < cardinality:
            total_at = forest.totals_at[feature]
            matches *= forest.counts[block, total_at + 1 + codes[feature]] + 1.0
            totals *= forest.counts[block, total_at] + np.float64(cardinality)
    return factor * (matches / totals), exponent


@inlined
def learn(forest: Forest, slot: int, rows: Rows, row: int, weight: int, scratch: Scratch, pair: int) -> None:
    """Add a row to the leaf that `predict_leaf` has found for it. Call `finish_row` once all trees have learnt it."""
    leaf, position = scratch.leaves[pair], scratch.positions[pair]
    header, node, label = forest.header[0], forest.nodes[leaf], np.uint32(rows.labels[row])
    forest.trees[slot]["trained"] += weight
    forest.weights[leaf, label] += weight
    node["pending_weight"] += weight
    if node["pending_weight"] >= header["grace_period"]:
        node["pending_weight"] = 0
        forest.trees[slot]["due_leaf"], header["split_due"] = leaf, True

    if forest.blocks[leaf, label] == 0:
        if header["blocks"] == len(forest.counts) or (node["scaler"] == 0 and header["scalers"] == len(forest.scalers)):
            return
        forest.blocks[leaf, label] = header["blocks"]
        header["blocks"] += 1
        if node["scaler"] == 0:
            node["scaler"] = header["scalers"]
            header["scalers"] += 1
    scaler, block, numbers = node["scaler"], forest.blocks[leaf, label], rows.numbers[row]

    outside = False
    for feature in range(len(numbers)):
        stays = (abs(position[feature]) <= 1.0) | (numbers[feature] == forest.scalers[scaler, ORIGIN, feature])
        outside |= not (stays | np.isnan(numbers[feature]))
    if outside:
        _extend_scaler(forest.scalers[scaler], forest.gaussians, forest.blocks[leaf], numbers, position)
    _update_gaussians(forest.gaussians[block], forest.scalers[scaler, STEP], numbers, position, weight)

    for feature in range(rows.codes.shape[1]):
        code, total_at = rows.codes[row, feature], forest.totals_at[feature]
        if code != MISSING_CODE and forest.counts[block, total_at] < _MAX_COUNTED:
            forest.counts[block, total_at] += weight
            forest.counts[block, total_at + 1 + code] += weight
            forest.cardinality[scaler, feature] = max(forest.cardinality[scaler, feature], code + 1)


@inlined
def _update_gaussians(gaussians: Array, steps: Array, numbers: Array, position: Array, weight: int) -> None:
    for feature in range(len(numbers)):
        if not np.isnan(numbers[feature]):
            value = 0.0 if np.isnan(position[feature]) else position[feature]  # a constant sits at the origin
            before = gaussians[WEIGHT, feature]
            after, deviation = before + weight, value - gaussians[MEAN, feature]
            shift = deviation * (weight / after)
            steps[feature] = min(steps[feature], abs(value) if value else 1.0)
            gaussians[WEIGHT, feature] = after
            gaussians[MEAN, feature] += shift
            gaussians[SQUARES, feature] += before * deviation * shift
            gaussians[PRECISION, feature] = _precision(gaussians[SQUARES, feature], after, steps[feature])
            gaussians[LOWEST, feature] = min(gaussians[LOWEST, feature], value) if before else value
            gaussians[HIGHEST, feature] = max(gaussians[HIGHEST, feature], value) if before else value


@inlined
def _precision(squares: float, weight: float, step: float) -> float:
    freedom, floor = max(weight - 1.0, 1.0), VARIANCE_FLOOR
    if 0.0 < squares < VARIANCE_FLOOR * freedom:  # a narrow class beside a heavy tail, which the floor would hide
        faded = VARIANCE_FLOOR * (_FEW_ROWS / freedom) ** 2
        floor = min(max(squares / freedom + faded, _MIN_VARIANCE), VARIANCE_FLOOR)
    return freedom / (squares + (floor + step * step * (1 / 12)) * freedom)


@subroutine
def _extend_scaler(scaler: Array, gaussians: Array, blocks: Array, numbers: Array, position: Array) -> None:
    """Widen a leaf's scaler to hold a row, and restate the leaf's Gaussians in the new units."""
    for feature in range(len(numbers)):
        if np.isnan(scaler[ORIGIN, feature]):
            scaler[ORIGIN, feature] = numbers[feature]
        offset = numbers[feature] - scaler[ORIGIN, feature]
        if abs(position[feature]) <= 1.0 or not abs(offset) >= _SMALLEST_SPREAD:
            continue
        scale = 0.75 / abs(offset)
        shrink = 0.0 if np.isnan(scaler[SCALE, feature]) else scale / scaler[SCALE, feature]
        scaler[SCALE, feature], position[feature] = scale, offset * scale
        scaler[STEP, feature] = step = scaler[STEP, feature] * shrink if shrink else 0.75
        for label in range(len(blocks)):
            stats = gaussians[blocks[label]]
            if stats[WEIGHT, feature] > 0.0:
                stats[MEAN, feature] *= shrink
                stats[LOWEST, feature] *= shrink
                stats[HIGHEST, feature] *= shrink
                stats[SQUARES, feature] *= shrink * shrink
                stats[PRECISION, feature] = _precision(stats[SQUARES, feature], stats[WEIGHT, feature], step)


@kernel
def mark_correct(forest: Forest, slot: int, rows: Rows, bits: Array, scratch: Scratch) -> None:
    """Set a bit for each row that a tree gets right. It needs scratch for 64 pairs. The rows may be the wider."""
    for place in range(scratch.likelihoods.size):
        scratch.likelihoods.flat[place] = 0.0  # for the classes that came after the tree was stored
    for word in range(len(bits)):
        pairs = min(64, len(rows.labels) - 64 * word)
        for pair in range(pairs):
            predict_leaf(forest, forest.trees[slot]["root"], rows, 64 * word + pair, scratch, pair)
        exponentiate(scratch, pairs)
        marks = np.uint64(0)
        for pair in range(pairs):
            right = top_class(scratch.likelihoods[pair])[0] == rows.labels[64 * word + pair]
            marks |= np.uint64(right) << np.uint64(pair)
        bits[word] = marks
