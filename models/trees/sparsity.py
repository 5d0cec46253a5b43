"""Sparse rows, in which a number that is left out is a zero and not a missing value.

That holds for every numeric feature while rows have under half of them on average, as with counts of words. It also
holds for a feature that has only ever been 1, as a one-hot column has.
"""

from typing import Annotated, NamedTuple

import numpy as np

from ..core.arrays import F64, Bools
from ..core.jit import inlined
from ..core.rows import NO_CLASS, Rows
from ..core.snapshot import stored

_FADING = 0.999  # a row


@stored("Sparsity")
class Sparsity(NamedTuple):
    """What the labelled rows have shown about the numbers that they leave out."""

    only_ones: Annotated[Bools, "numeric"]
    surplus: Annotated[F64, "1"]  # of the numbers that were present over those that were not, faded

    @classmethod
    def new(cls) -> Sparsity:
        return cls(np.ones(0, bool), np.zeros(1))

    def resized(self, numeric: int) -> Sparsity:
        return self._replace(only_ones=np.append(self.only_ones, np.ones(numeric - len(self.only_ones), bool)))


@inlined
def fill_zeros(sparsity: Sparsity, rows: Rows, row: int) -> None:
    """Write out a row's zeros, in place."""
    numbers, labelled, are_sparse = rows.numbers[row], rows.labels[row] != NO_CLASS, sparsity.surplus[0] < 0.0
    absent = 0
    for feature in range(len(numbers)):
        if np.isnan(numbers[feature]):
            absent += 1
            if are_sparse or sparsity.only_ones[feature]:
                numbers[feature] = 0.0
        elif labelled and sparsity.only_ones[feature]:
            sparsity.only_ones[feature] = numbers[feature] == 1.0
    if labelled:
        sparsity.surplus[0] = _FADING * sparsity.surplus[0] + (len(numbers) - 2 * absent)
