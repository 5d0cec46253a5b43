"""Logarithms in one byte, which is how inputs and predictions are kept while a row waits for its label."""

import numpy as np

from ..core.jit import inlined

MISSING = 0
_STEPS, _ZERO = 12, 128  # to a unit, and the byte that stands for zero


@inlined
def quantised(value: float) -> int:
    """A byte other than MISSING. It covers -10.5 to 10.5."""
    return np.uint8(min(max(value * _STEPS + _ZERO + 0.5, 1.0), 255.0))  # type: ignore


@inlined
def dequantised(byte: int) -> float:
    return (np.float32(byte) - np.float32(_ZERO)) * np.float32(1 / _STEPS)  # type: ignore
