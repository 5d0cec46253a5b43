"""Hashes of the tokens of features and values, for tables that are indexed without a vocabulary."""

import numpy as np

from ..core.jit import inlined


@inlined
def combined(first: int, second: int) -> int:
    """A well-mixed 62-bit hash of an ordered pair. It is positive, so zero can mark a free place."""
    mixed = np.uint64(first) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(second)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return np.int64(mixed >> np.uint64(2)) + 1  # type: ignore
