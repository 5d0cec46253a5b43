"""The scale of each feature, and the default radius, estimated from rows."""

import math

import numpy as np

from ..core.arrays import Array
from ..core.jit import kernel
from ..core.rows import Rows
from .metric import Metric, measure
from .spheres import Spheres

VOLUME_AXES = 8  # the most relevant numbers; with many more, the radius alone would decide a ranking
_MIN_SPREAD = 1e-305  # its inverse must be finite
_INFINITY_BITS = 0x7FF << 52
_BINS = 8  # of equal counts, into which a number is cut to judge its relevance
_DEVIATIONS = 3.0  # by which relevance must pass what chance would give
_SPARE_WEIGHT = 0.002  # shared by all features, since those that matter only together show no relevance alone
_RIVAL_SHARES = 0.5, 0.8  # of the median distance to another class
_NEIGHBOUR_MULTIPLE = 4.5  # of the median distance to the nearest neighbour
_REACHED = 0.98  # the share of rows whose nearest neighbour a radius should reach


def unit_range(rows: Rows, fixed: Metric, most_axes: int) -> Metric:
    """The paper's metric, with every feature in unit range. Features that have a scale in `fixed` keep it."""
    low, span, _ = _ranges(rows.numbers)
    kept = fixed.scales > 0
    scales = np.where(kept, fixed.scales, _ratio(1.0, span))
    imputed = np.where(kept, fixed.imputed, low + span / 2)
    return Metric(scales, imputed, np.ones(rows.codes.shape[1]), np.flatnonzero(scales)[:most_axes].copy())


def by_relevance(rows: Rows) -> Metric:
    """Give each feature the same spread, and then weigh it by how much it tells of the class."""
    low, span, units = _ranges(rows.numbers)
    known = ~np.isnan(units)
    means = _ratio(np.nansum(units, axis=0), known.sum(axis=0))
    variances = (np.where(known, units - means, 0.0) ** 2).mean(axis=0)

    groupings = np.concatenate([_binned(np.where(known, units, means).T), rows.codes.T])
    relevance, diversity = np.empty((2, len(groupings)))
    for feature, groups in enumerate(groupings):
        relevance[feature], diversity[feature] = _relevance(groups, rows.labels), _impurity(np.bincount(groups))
    weights = relevance + _SPARE_WEIGHT / max(len(relevance), 1)
    weights, category_weights = np.split(weights, [len(span)])
    scales = _ratio(np.sqrt(_ratio(weights, variances)), span)
    # Two rows then differ by twice a feature's weight on average, whether it is a number or a category.
    mismatches = _ratio(2 * category_weights, diversity[len(span) :])

    varying = np.flatnonzero(scales)
    axes = varying[np.argsort(-weights[varying], kind="stable")[:VOLUME_AXES]]
    return Metric(scales, low + means * span, mismatches, axes)


def default_radius(rows: Rows, metric: Metric, queries: Rows) -> float | None:
    """A radius that reaches a row's neighbours, but not the other classes. None if the rows are all alike."""
    spheres = Spheres.around(rows, words=0)
    spheres.used[0] = len(rows.labels)
    squares, nearest = np.empty(len(rows.labels)), np.empty((2, len(queries.labels)))
    _find_nearest(spheres, metric, queries, squares, squares.view(np.int64), nearest.view(np.int64))
    neighbours, rivals = (np.sqrt(found[np.isfinite(found)]) for found in nearest)
    if not len(neighbours):
        return None
    radius = _NEIGHBOUR_MULTIPLE * np.median(neighbours)
    if len(rivals):
        # Past half-way to a rival, spheres wear each other down. Go there only as far as the neighbours require.
        narrow, wide = np.multiply(_RIVAL_SHARES, np.median(rivals))
        radius = min(radius, np.clip(np.quantile(neighbours, _REACHED), narrow, wide))
    return float(radius)


@kernel
def _find_nearest(spheres: Spheres, metric: Metric, queries: Rows, squares: Array, bits: Array, nearest: Array) -> None:
    """Each query's squared distance to the nearest centre that is not itself, and to the nearest of another class.

    `bits` is `squares` read as integers, which have the same order and can be searched with SIMD. So is `nearest`.
    """
    for row in range(len(queries.labels)):
        measure(spheres, metric, queries.numbers[row], queries.codes[row], squares)
        neighbour = rival = _INFINITY_BITS
        label = queries.labels[row]
        for slot in range(spheres.used[0]):
            square = bits[slot] if bits[slot] > 0 else _INFINITY_BITS
            neighbour = min(neighbour, square)
            rival = min(rival, square if spheres.labels[slot] != label else _INFINITY_BITS)
        nearest[0, row], nearest[1, row] = neighbour, rival


def _ranges(numbers: Array) -> tuple[Array, Array, Array]:
    """Each column's lowest value and span, and the columns in unit range, where squares cannot overflow."""
    low, high = np.nan_to_num(np.fmin.reduce(numbers)), np.nan_to_num(np.fmax.reduce(numbers))
    return low, high - low, (numbers - low) * _ratio(1.0, high - low)


def _binned(columns: Array) -> Array:
    edges = np.sort(columns)[:, np.arange(1, _BINS) * columns.shape[1] // _BINS]
    # Both comparisons, so that a value which fills a bin, as a flag's does, has one to itself.
    return np.asarray(sum((columns > edge).astype(np.uint16) + (columns >= edge) for edge in edges.T[:, :, None]))


def _impurity(counts: Array) -> float:
    """The Gini impurity: the probability that two draws differ."""
    return 1.0 - float(counts @ counts) / float(counts.sum()) ** 2


def _relevance(groups: Array, labels: Array) -> float:
    """The share of the labels' impurity that the groups explain (Goodman and Kruskal's tau), beyond chance."""
    class_sizes, sizes = np.bincount(labels), np.bincount(groups)
    impurity, rows, freedom = _impurity(class_sizes), len(labels), np.count_nonzero(sizes) - 1
    if impurity == 0 or freedom == 0:
        return 0.0
    cells, counts = np.unique(groups.astype(np.int64) * len(class_sizes) + labels, return_counts=True)
    left = 1.0 - (counts**2 / sizes[cells // len(class_sizes)]).sum() / rows
    # By chance it is a scaled chi-square. An id explains everything, but so would chance.
    by_chance = freedom + _DEVIATIONS * math.sqrt(2 * freedom * (1 - impurity) / impurity)
    return max(1.0 - left / impurity - by_chance / (rows - 1), 0.0)


def _ratio(top: Array | float, bottom: Array) -> Array:
    """`top / bottom`, or zero where there is nothing to divide by."""
    return np.divide(top, bottom, out=np.zeros(len(bottom)), where=bottom > _MIN_SPREAD)
