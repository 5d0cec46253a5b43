"""Decimal digits to the nearest float, inside a kernel.

It multiplies by a power of ten that is cut to 128 bits, as in Lemire's "Number Parsing at a Gigabyte per Second", and
gives up in the rare case that the bits which were cut could decide the rounding.
"""

from typing import Any

import numpy as np

from ....models.core.jit import inlined

_RANGE = 80  # powers of ten on either side of 1
_EXACT = np.array([float(10**power) for power in range(23)])
_ALL_ONES, _LOW_HALF = np.uint64(2**64 - 1), np.uint64(2**32 - 1)


def _power_of_ten(power: int) -> tuple[int, int]:
    """Its first 128 bits, and the power of two by which they are to be multiplied."""
    whole = (10 ** max(power, 0) << 1024) // 10 ** max(-power, 0)
    cut = whole.bit_length() - 128
    return whole >> cut, cut - 1024


_POWERS = [*map(_power_of_ten, range(-_RANGE, _RANGE + 1))]
_HIGH = np.array([bits >> 64 for bits, _ in _POWERS], np.uint64)
_LOW = np.array([bits % 2**64 for bits, _ in _POWERS], np.uint64)
_EXPONENTS = np.array([exponent for _, exponent in _POWERS])


@inlined
def _product(a: Any, b: Any) -> tuple[Any, Any]:
    """The high and the low word."""
    half = np.uint64(32)
    a_high, a_low, b_high, b_low = a >> half, a & _LOW_HALF, b >> half, b & _LOW_HALF
    middle = a_high * b_low + ((a_low * b_low) >> half)
    other = a_low * b_high + (middle & _LOW_HALF)
    return a_high * b_high + (middle >> half) + (other >> half), a * b


@inlined
def nearest_float(digits: Any, power: Any) -> Any:
    """The unsigned integer `digits` times ten to the `power`, or NaN if it gives up."""
    if digits < np.uint64(2**53) and abs(power) < len(_EXACT):  # both are exact, so there is one rounding
        return np.float64(digits) * _EXACT[power] if power >= 0 else np.float64(digits) / _EXACT[-power]
    if abs(power) > _RANGE or not digits:
        return np.nan
    exponent, one = _EXPONENTS[power + _RANGE] + 128, np.uint64(1)
    for shift in (32, 16, 8, 4, 2, 1):
        shift *= not digits >> np.uint64(64 - shift)
        digits, exponent = digits << np.uint64(shift), exponent - shift
    high, low = _product(digits, _HIGH[power + _RANGE])
    carry = _product(digits, _LOW[power + _RANGE])[0]
    low += carry
    high += np.uint64(low < carry)
    # 53 bits of the result, then one that rounds it, then the rest. The true product is less than 2 above these.
    rest_bits = np.uint64(9) + (high >> np.uint64(63))
    kept, rest = high >> rest_bits, high & ((one << rest_bits) - one)
    may_carry = rest == (one << rest_bits) - one and low >= _ALL_ONES - one
    if (may_carry and not kept & one) or (kept & one and not rest and not low):
        return np.nan
    scale = np.int64((exponent + np.int64(rest_bits) + 1 + 1023) << 52).view(np.float64)
    return np.float64((kept + one) >> one) * scale
