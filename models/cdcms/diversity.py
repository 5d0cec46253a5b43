"""Yule's Q between models, from bits that say which rows each one gets right (Eq. 4)."""

import numpy as np

from ..core.arrays import Array
from ..core.jit import inlined, kernel


@inlined
def _ones(word: np.uint64) -> int:
    # The compiler knows this idiom and makes one instruction of it.
    word = word - ((word >> np.uint64(1)) & np.uint64(0x5555555555555555))
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56))  # type: ignore


@inlined
def yules_q(first: Array, second: Array, rows: int) -> tuple[float, int]:
    """Two models' Q, and the number of rows that only one of them gets right."""
    both = only_first = only_second = 0
    for word in range(len(first)):
        both += _ones(first[word] & second[word])
        only_first += _ones(first[word] & ~second[word])
        only_second += _ones(~first[word] & second[word])
    alike, unlike = both * (rows - both - only_first - only_second), only_first * only_second
    differences = only_first + only_second
    if alike + unlike == 0:
        return (0.0 if differences else 1.0), differences
    return (alike - unlike) / (alike + unlike), differences


@kernel
def most_similar(bits: Array, first_new: int, rows: int) -> tuple[int, int, float]:
    """The pair with the highest Q, of those whose later member is at `first_new` or after, and that Q."""
    pair, highest, fewest = (0, 0), -2.0, 0
    for later in range(first_new, len(bits)):
        for earlier in range(later):
            q, differences = yules_q(bits[earlier], bits[later], rows)
            if q > highest or (q == highest and differences < fewest):
                pair, highest, fewest = (earlier, later), q, differences
    return pair[0], pair[1], highest
