"""Schilling's nearest-neighbour test of whether two samples of labelled rows share a distribution."""

import math

import numpy as np

from ..core.arrays import Array
from ..core.rows import Rows

_UNEQUAL_CATEGORIES = np.float32(0.25)  # as far apart as numbers that have half of the rows between them


def p_value(first: Rows, second: Rows, neighbours: int) -> float:
    """Small if rows have more of their nearest neighbours in their own sample than chance allows."""
    size, other_size = len(first.labels), len(second.labels)
    total = size + other_size
    neighbours = min(neighbours, total - 1)
    distances = squared_distances(Rows.concatenate([first, second]))
    chance = (size * (size - 1) + other_size * (other_size - 1)) / (total * (total - 1))
    balance = size * other_size / total**2
    deviation = math.sqrt((balance + 4 * balance**2) / (total * neighbours))
    return 0.5 * math.erfc((own_share(distances, size, neighbours) - chance) / (deviation * math.sqrt(2)))


def squared_distances(rows: Rows) -> Array:
    """Numbers count by their rank, so units mean nothing. A row of another class is farther than any of its own."""
    count = len(rows.labels)
    distances = np.not_equal.outer(rows.labels, rows.labels) * np.float32(rows.numbers.shape[1] + rows.codes.shape[1])
    for column in rows.numbers.T:
        known = np.sort(column[~np.isnan(column)])
        ranks = (known.searchsorted(column) + known.searchsorted(column, "right")) / max(2 * len(known), 1)
        ranks = np.where(np.isnan(column), 0.5, ranks).astype(np.float32)
        distances += np.subtract.outer(ranks, ranks) ** 2
    for column in rows.codes.T:
        distances += np.not_equal.outer(column, column) * _UNEQUAL_CATEGORIES
    distances[range(count), range(count)] = np.inf
    return distances


def own_share(distances: Array, first_size: int, neighbours: int) -> float:
    """The share of nearest neighbours that are in a row's own sample. Rows that tie share the last places."""
    in_first = np.arange(len(distances)) < first_size
    own = np.equal.outer(in_first, in_first)
    reach = np.partition(distances, neighbours - 1)[:, neighbours - 1, None]
    nearer, tied = distances < reach, distances == reach
    places_left = neighbours - nearer.sum(axis=1)
    counts = (nearer & own).sum(axis=1) + places_left * (tied & own).sum(axis=1) / tied.sum(axis=1)
    return counts.mean() / neighbours
