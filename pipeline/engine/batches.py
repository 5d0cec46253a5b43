"""Choosing and grouping the rows of a learner's batch."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np

from ...models.core.arrays import Array
from ...models.core.batch import Batch, Cells
from .keys import Key


def take(batch: Batch, rows: Array, blank: Array | None = None) -> Batch:
    """These valid rows, in this order. Those that `blank` marks lose their cells."""
    starts, features, values, labels = batch.cells
    firsts = starts[rows]
    counts = starts[rows + 1] - firsts
    if blank is not None:
        counts[blank] = 0
    new_starts = np.zeros(len(rows) + 1, np.int64)
    counts.cumsum(out=new_starts[1:])
    cells = np.repeat(firsts - new_starts[:-1], counts)
    cells += np.arange(len(cells))
    invalid = {}
    if batch.invalid:
        invalid = {new: batch.invalid[old] for new, old in enumerate(rows.tolist()) if old in batch.invalid}
    return Batch(Cells(new_starts, features[cells], values[cells], labels[rows]), batch.names, batch.labels, invalid)


def factorize(keys: Sequence[Key]) -> tuple[list[Key], Array]:
    """The distinct keys in the order of their first appearance, and each item's index among them."""
    if len(keys) and keys[0] == keys[-1] and keys.count(keys[0]) == len(keys):
        return [keys[0]], np.zeros(len(keys), np.int64)
    numbers: dict[Key, int] = defaultdict(count().__next__)
    indices = np.fromiter(map(numbers.__getitem__, keys), np.int64, len(keys))
    return list(numbers), indices


def group_rows[Name](rows: Array, indices: Array, keys: Sequence[Name]) -> dict[Name, Array]:
    """Each key's share of `rows`, in order. `indices` has every row's index in `keys`."""
    if len(keys) == 1 or not len(rows):
        return {keys[0]: rows} if len(rows) else {}
    chosen = indices[rows].astype(np.min_scalar_type(len(keys)))  # NumPy sorts small integers by radix
    order = np.argsort(chosen, kind="stable")
    rows, chosen = rows[order], chosen[order]
    starts = [0, *(np.flatnonzero(chosen[1:] != chosen[:-1]) + 1).tolist()]
    spans = zip(chosen[starts].tolist(), starts, [*starts[1:], len(rows)], strict=True)
    return {keys[index]: rows[start:end] for index, start, end in spans}
