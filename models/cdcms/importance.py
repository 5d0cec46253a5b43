"""Permutation importance for Hoeffding trees. Their leaves use features too, so their splits alone would not tell."""

import numpy as np

from ..core.arrays import Array
from ..core.rows import Layout, Rows
from ..trees.forest import Forest
from ..trees.pool import correctness

Tree = tuple[Forest, int]
_SHUFFLED_ROWS = 2048  # over all features


def importances(trees: list[Tree], rows: Rows, layout: Layout) -> Array:
    """For each tree and feature, on how many rows the tree's success changes when the feature is shuffled."""
    features = sum(layout.columns)
    size = min(len(rows.labels), max(32, _SHUFFLED_ROWS // (features + 1)))
    rows = rows.last(size)
    found = np.zeros((len(trees), features))
    plain, others = _right(trees, rows, layout), np.random.default_rng(0).permutation(size)
    for feature in range(features):
        table, column = (rows.numbers, feature) if feature < layout.numeric else (rows.codes, feature - layout.numeric)
        own = table[:, column].copy()
        table[:, column] = own[others]
        found[:, feature] = (_right(trees, rows, layout) != plain).sum(axis=1)
        table[:, column] = own
    return found


def _right(trees: list[Tree], rows: Rows, layout: Layout) -> Array:
    bits = correctness(trees, rows, layout).view(np.uint8)
    return np.unpackbits(bits, axis=1, count=len(rows.labels), bitorder="little")
