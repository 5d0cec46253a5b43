"""When and how a leaf splits: information gain under the Hoeffding bound."""

import math

from ..core.arrays import Array
from ..core.jit import inlined, kernel, subroutine
from .forest import (
    BELOW,
    EQUALS,
    HIGHEST,
    LEAF,
    LOWEST,
    MEAN,
    MULTIWAY,
    ORIGIN,
    SCALE,
    SQUARES,
    WEIGHT,
    Forest,
)
from .leaves import PART, PRESENT, Scratch

THRESHOLDS = 10
SMALLEST_BRANCH = 0.01  # at least two branches must have more than this share of the weight
_SLACK = 1e-3  # of a class's range, so that rounding leaves its ends inside
_NO_GAIN = 1e-10  # rounding alone gives less


@inlined
def finish_row(forest: Forest, scratch: Scratch) -> bool:
    """Split the leaves that are due. A kernel calls this after each row that it has learnt.

    False means that the kernel must return, so that `TreePool.reserve` can be called.
    """
    header = forest.header[0]
    if header["split_due"] and split_due_leaves(forest, scratch):
        return False
    short = (header["blocks"] + header["spare"] > len(forest.counts)) | (
        header["scalers"] + header["spare"] > len(forest.scalers)
    )
    return header["capped"] or not short


@kernel
def split_due_leaves(forest: Forest, scratch: Scratch) -> int:
    """Try to split the leaves that are due. Returns 0, or the number of nodes that a split is waiting for."""
    header = forest.header[0]
    for slot in range(len(forest.trees)):
        leaf = forest.trees[slot]["due_leaf"]
        if leaf and not header["capped"]:
            test, feature, threshold = _choose_split(forest, leaf, scratch)
            if test != LEAF:
                branches = forest.cardinality[forest.nodes[leaf]["scaler"], feature] if test == MULTIWAY else 2
                if header["nodes"] + branches > len(forest.nodes):
                    return branches
                _split(forest, leaf, test, feature, threshold, branches, scratch)
        forest.trees[slot]["due_leaf"] = 0
    header["split_due"] = False
    return 0


@inlined
def _choose_split(forest: Forest, leaf: int, scratch: Scratch) -> tuple[int, int, float]:
    """The test, feature and threshold of a leaf's best split, or LEAF if the Hoeffding bound is not met."""
    header, numeric = forest.header[0], forest.scalers.shape[2]
    weight, classes, observed = 0.0, 0, 0
    for label in range(forest.weights.shape[1]):
        weight += forest.weights[leaf, label]
        classes += forest.weights[leaf, label] > 0.0
        observed += forest.blocks[leaf, label] != 0
    choice, best, second, most_present = (LEAF, 0, 0.0), 0.0, 0.0, 1.0
    if observed < 2:
        return choice

    # Gains are summed over rows until the end, so a feature that is often missing counts for less.
    for column in range(numeric + forest.cardinality.shape[1]):
        if column < numeric:
            test, feature = BELOW, column
            gain, threshold, present = _best_threshold(forest, leaf, feature, scratch)
        else:
            feature = column - numeric
            gain, test, threshold, present = _best_category_test(forest, leaf, feature, scratch)
        most_present = max(most_present, present)
        if gain > best:
            choice, best, second = (test, feature, threshold), gain, best
        else:
            second = max(second, gain)

    to_bits = 1.0 / (most_present * math.log(2.0))
    bound = math.log2(classes) * math.sqrt(math.log(1.0 / header["split_confidence"]) / (2.0 * weight))
    if best * to_bits > _NO_GAIN and ((best - second) * to_bits > bound or bound < header["tie_threshold"]):
        return choice
    return LEAF, 0, 0.0


@inlined
def _best_threshold(forest: Forest, leaf: int, feature: int, scratch: Scratch) -> tuple[float, float, float]:
    """A numeric feature's best gain, its threshold, and the weight of the rows that had the feature."""
    lowest, highest = 1.0, -1.0
    for label in range(forest.weights.shape[1]):
        stats = forest.gaussians[forest.blocks[leaf, label]]
        if stats[WEIGHT, feature] > 0.0:
            lowest, highest = min(lowest, stats[LOWEST, feature]), max(highest, stats[HIGHEST, feature])
    present, before = _count_present(forest, leaf, BELOW, feature, scratch)
    best, choice = 0.0, 0.0
    # Beside a heavy tail a whole class can lie between two of the even thresholds, so its own ends are tried too.
    narrow = forest.gaussians[_heaviest_narrower_than(forest, leaf, feature, (highest - lowest) / (THRESHOLDS + 1))]
    for step in range(THRESHOLDS + 2 * (narrow[WEIGHT, feature] > 0.0) if lowest < highest else 0):
        threshold = lowest + (highest - lowest) * (step + 1) / (THRESHOLDS + 1)
        if step >= THRESHOLDS:
            slack = _SLACK * (narrow[HIGHEST, feature] - narrow[LOWEST, feature])
            threshold = float(
                narrow[HIGHEST, feature] + slack if step > THRESHOLDS else narrow[LOWEST, feature] - slack
            )
        share = _count_part(forest, leaf, BELOW, feature, threshold, scratch) / present
        if SMALLEST_BRANCH < share < 1.0 - SMALLEST_BRANCH:
            gain = before - _entropy_of_halves(scratch.classes[PART], scratch.classes[PRESENT])
            if gain > best:
                best, choice = gain, threshold
    return best, choice, present


@inlined
def _heaviest_narrower_than(forest: Forest, leaf: int, feature: int, width: float) -> int:
    """The block of the heaviest class whose values vary, but within a width; or else the blank block."""
    found = 0
    for label in range(forest.weights.shape[1]):
        stats = forest.gaussians[forest.blocks[leaf, label]]
        is_narrow = 0.0 < stats[HIGHEST, feature] - stats[LOWEST, feature] < width
        if is_narrow and stats[WEIGHT, feature] > forest.gaussians[found, WEIGHT, feature]:
            found = int(forest.blocks[leaf, label])
    return found


@inlined
def _best_category_test(forest: Forest, leaf: int, feature: int, scratch: Scratch) -> tuple[float, int, float, float]:
    """A categorical feature's best gain, its test and code, and the weight of the rows that had the feature."""
    present, before = _count_present(forest, leaf, EQUALS, feature, scratch)
    after, large, largest_code = 0.0, 0, 0
    for code in range(forest.cardinality[forest.nodes[leaf]["scaler"], feature]):
        weight = _count_part(forest, leaf, EQUALS, feature, float(code), scratch)
        if weight > 0.0:
            after += _entropy(scratch.classes[PART])
        if weight > SMALLEST_BRANCH * present:
            large, largest_code = large + 1, code
    # One against the rest never gains more than a multiway split, so it matters only where that is barred.
    if large >= 2:
        return before - after, MULTIWAY, 0.0, present
    if large == 1:
        rest = present - _count_part(forest, leaf, EQUALS, feature, float(largest_code), scratch)
        if rest > SMALLEST_BRANCH * present:
            gain = before - _entropy_of_halves(scratch.classes[PART], scratch.classes[PRESENT])
            return gain, EQUALS, float(largest_code), present
    return 0.0, LEAF, 0.0, present


@inlined
def _count_present(forest: Forest, leaf: int, test: int, feature: int, scratch: Scratch) -> tuple[float, float]:
    """Put each class's rows that had the feature in PRESENT; return their sum and their entropy."""
    total = 0.0
    for label in range(forest.weights.shape[1]):
        block = forest.blocks[leaf, label]
        if test == BELOW:
            scratch.classes[PRESENT, label] = forest.gaussians[block, WEIGHT, feature]
        else:
            scratch.classes[PRESENT, label] = forest.counts[block, forest.totals_at[feature]]
        total += scratch.classes[PRESENT, label]
    return total, _entropy(scratch.classes[PRESENT])


@inlined
def _count_part(forest: Forest, leaf: int, test: int, feature: int, threshold: float, scratch: Scratch) -> float:
    """Put each class's rows below the threshold, or with that code, in PART; return their sum."""
    total = 0.0
    for label in range(forest.weights.shape[1]):
        block = forest.blocks[leaf, label]
        if test == BELOW:
            scratch.classes[PART, label] = _weight_below(forest.gaussians[block], feature, threshold)
        else:
            scratch.classes[PART, label] = forest.counts[block, forest.totals_at[feature] + 1 + int(threshold)]
        total += scratch.classes[PART, label]
    return total


@inlined
def _weight_below(stats: Array, feature: int, threshold: float) -> float:
    weight = stats[WEIGHT, feature]
    if threshold >= stats[HIGHEST, feature]:
        return weight
    if threshold < stats[LOWEST, feature] or stats[SQUARES, feature] <= 0.0:
        return 0.0
    width = math.sqrt(2.0 * stats[SQUARES, feature] / (weight - 1.0))
    return 0.5 * weight * (1.0 + math.erf((threshold - stats[MEAN, feature]) / width))


@inlined
def _x_log_x(weight: float) -> float:
    return weight * math.log(weight) if weight > 0.0 else 0.0


@subroutine
def _entropy(weights: Array) -> float:
    """The entropy of class weights in nats, times their total."""
    total, terms = 0.0, 0.0
    for label in range(len(weights)):
        total += weights[label]
        terms += _x_log_x(weights[label])
    return _x_log_x(total) - terms


@inlined
def _entropy_of_halves(part: Array, whole: Array) -> float:
    """The entropy of a part and of the rest, which it leaves in place of the part."""
    entropy = _entropy(part)
    _complement(part, whole)
    return entropy + _entropy(part)


@inlined
def _complement(part: Array, whole: Array) -> None:
    for label in range(len(part)):
        part[label] = max(whole[label] - part[label], 0.0)


@inlined
def _split(
    forest: Forest, leaf: int, test: int, feature: int, threshold: float, branches: int, scratch: Scratch
) -> None:
    header, node, part = forest.header[0], forest.nodes[leaf], scratch.classes[PART]
    present, _ = _count_present(forest, leaf, test, feature, scratch)
    most, weight = 0.0, 0.0
    for branch in range(branches):
        if test == MULTIWAY or branch == 0:
            weight = _count_part(forest, leaf, test, feature, float(branch) if test == MULTIWAY else threshold, scratch)
        else:
            weight = present - weight
            _complement(part, scratch.classes[PRESENT])
        if weight > most:
            most, node["default_branch"] = weight, branch
        for label in range(len(part)):
            # A branch that nothing has reached yet answers as its parent did, with the weight of one row.
            inherited = part[label] if weight > 0.0 else scratch.classes[PRESENT, label] / present
            forest.weights[header["nodes"] + branch, label] = inherited

    if test == BELOW:
        scaler = forest.scalers[node["scaler"]]
        threshold = scaler[ORIGIN, feature] + threshold / scaler[SCALE, feature]
    node["test"], node["feature"], node["threshold"] = test, feature, threshold
    node["first_child"], node["branches"], node["scaler"] = header["nodes"], branches, 0
    header["nodes"] += branches
    for label in range(len(part)):
        forest.blocks[leaf, label] = 0
